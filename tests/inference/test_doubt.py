import numpy as np
import pytest

from rvae_mri.geometry import Volume
from rvae_mri.inference.doubt import doubt


def doubt_of(radius=10, centre=(20, 20, 20), sharpness=5, misfit=0.05, threshold=0.5):
    positions = np.moveaxis(np.indices((41,) * 3), 0, -1)
    region = np.linalg.norm(positions - 20, axis=-1) < 19
    heat = region / (1 + np.exp(sharpness * (np.linalg.norm(positions - centre, axis=-1) - radius)))
    maps = {"heatmap": heat, "mask": heat > threshold, "region": region}
    volumes = {name: Volume(data, np.diag([2.0, 2, 2, 1])) for name, data in maps.items()}
    return doubt(volumes, threshold, {"template_misfit": misfit})


@pytest.mark.parametrize(
    "risk", [{"radius": 3}, {"centre": (20, 20, 36)}, {"sharpness": 0.5}, {"misfit": 0.2}]
)
def test_each_risk_raises_it(risk):
    assert 0 < doubt_of() < doubt_of(**risk) - 0.1 < 0.9


def test_an_empty_mask_is_doubtful_only_after_a_near_miss():
    assert (doubt_of(radius=-0.05), doubt_of(radius=-2)) == (1, 0)


def test_a_high_threshold_alone_is_no_reason():
    assert doubt_of(threshold=0.9) == pytest.approx(doubt_of(), abs=0.05)
