import numpy as np
import pytest

from rvae_mri.prepare.intensity import SAMPLED_EVERY, find_scales, median


@pytest.mark.parametrize("count", [1, 2, 3, 60, 62, 1001, 40_000])
@pytest.mark.parametrize("kind", ["spread", "tied", "sorted", "unlike its sample"])
def test_ranks_are_exact(count, kind):
    values = np.random.default_rng(count).uniform(1, 9, count).astype(np.float32)
    values = {"tied": values.round(), "sorted": np.sort(values)}.get(kind, values)
    if kind == "unlike its sample":
        values[::SAMPLED_EVERY] += 100
    assert median(values) == np.median(values)
    assert find_scales({"t1": values}, "p95")["t1"] == np.sort(values)[int(0.95 * (count - 1))]
