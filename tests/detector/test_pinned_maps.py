import json
import shutil

import numpy as np
import pytest

from rvae_mri import Detector
from tests.detector.pinned import FORMAT_1, FORMAT_2, GIVEN, HEATMAPS, format_1_scans, heatmap, pinned_study


@pytest.mark.parametrize("width", [1, 3])
def test_a_format_1_model_gives_the_heatmap_that_version_0_1_did(tmp_path, width):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    card["settings"]["scoring"]["median_voxels"] = [width] * 3
    (folder / "model.json").write_text(json.dumps(card))
    with np.load(FORMAT_1 / HEATMAPS) as pinned:
        expected = pinned[f"median_{width}"]
    found = Detector.load(folder, "cpu").detect(format_1_scans()).volumes["heatmap"].data
    assert np.count_nonzero(expected > 0.01) > 1000
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.skipif(not FORMAT_2.exists(), reason="make it with python -m tests.detector.pinned")
def test_a_format_2_model_gives_the_heatmaps_that_it_did(tmp_path):
    """Another processor's rounding may take a few voxels across a lesion's edge."""
    detector, subject = Detector.load(FORMAT_2, "cpu"), pinned_study(tmp_path)[0]
    with np.load(FORMAT_2 / HEATMAPS) as pinned:
        for given in GIVEN:
            assert np.count_nonzero(pinned[given] > detector.threshold) > 100
            assert np.count_nonzero(abs(heatmap(detector, subject, given) - pinned[given]) > 0.01) < 10, given
