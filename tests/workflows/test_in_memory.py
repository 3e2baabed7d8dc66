import nibabel as nib
import numpy as np
import pytest

import rvae_mri
from tests.workflows.support import read_map, table


@pytest.fixture
def detector(model):
    return rvae_mri.Detector.load(model, "cpu")


def test_images_and_paths_give_the_maps_and_tables_of_the_command(finished, detector):
    home, out = finished / "study/a", finished / "out"
    flair = nib.load(home / "flair.nii")
    held = nib.Nifti1Image(flair.get_fdata(), flair.affine, flair.header)
    result = detector.detect({"t2": str(home / "t2.nii"), "FLAIR": held, "t1": nib.load(home / "t1.nii")})
    assert np.array_equal(result.heatmap.dataobj, read_map(out, "a", "heatmap"))
    assert np.array_equal(result.mask.affine, flair.affine)
    rows = [row for row in table(out / "lesions.csv") if row["subject"] == "a"]
    assert rows and [(f"{one.volume_ml:.7g}", one.side, one.kind, one.zone) for one in result.lesions] == [
        (row["volume_ml"], row["side"], row["kind"], row["zone"]) for row in rows
    ]
    assert result.doubt == pytest.approx(float(table(out / "subjects.csv")[0]["doubt"]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"flare": "a.nii"}, "flare is no known image"),
        ({"flair": np.ones((9, 9, 9))}, "flair is of type ndarray"),
        ({"flair": nib.Nifti1Image(np.ones((9, 9, 9, 2)), np.eye(4))}, "The flair image is 4-D"),
        ({"dwi": "a.nii"}, "needs one of flair, t1, t2"),
        ("a.nii", "scans by contrast"),
    ],
)
def test_mistakes_are_named(detector, given, message):
    with pytest.raises(rvae_mri.RvaeError, match=message):
        detector.detect(given)
