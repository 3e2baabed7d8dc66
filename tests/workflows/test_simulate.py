import nibabel as nib
import numpy as np
import pytest

from rvae_mri.study import load_study
from tests.workflows.support import cli, contents, voxels


def test_the_copy_loads_and_its_masks_say_what_changed(study, out):
    cli("simulate", study, out, "--set", "fraction=0.5")
    for copy in (load_study(out), load_study(out / "manifest.csv")):
        assert [(s.id, len(s.images), s.lesion_mask.path.name) for s in copy] == [
            (name, 3, "lesion_mask.nii.gz") for name in "abc"
        ]
    labels, real = voxels(out / "a/outliers.nii.gz"), voxels(study / "a/lesion_mask.nii") > 0
    assert np.array_equal(voxels(out / "a/lesion_mask.nii.gz"), (labels > 0) | real)
    assert set(np.unique(labels)) == {0, 1, 2}
    touched = labels.any((0, 1))
    for contrast in ("flair", "t1", "t2"):
        old, new = voxels(study / f"a/{contrast}.nii"), voxels(out / f"a/{contrast}.nii.gz")
        assert touched.sum() == pytest.approx(old.any((0, 1)).sum() / 2, abs=1)
        assert (new > old)[labels == 1].all() and (new < old / 2)[labels == 2].all()
        assert np.array_equal(new[..., ~touched], old[..., ~touched])
        assert np.array_equal(new == 0, old == 0)


def test_a_contrast_on_its_own_grid_gets_the_same_outliers_there(study, out, tmp_path):
    cli("simulate", study, tmp_path / "clean", "--subjects", "a")
    turned = nib.load(study / "a/t2.nii", mmap=False).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(turned, study / "a/t2.nii")
    cli("simulate", study, out, "--subjects", "a")
    copy = nib.load(out / "a/t2.nii.gz")
    assert np.array_equal(copy.affine, turned.affine)
    assert np.allclose(nib.as_closest_canonical(copy).get_fdata(), voxels(tmp_path / "clean/a/t2.nii.gz"))


def test_outliers_depend_on_the_seed_and_the_subject_only(study, out, tmp_path):
    cli("simulate", study, out)
    cli("simulate", study, tmp_path / "one", "--subjects", "b")
    cli("simulate", study, tmp_path / "other", "--subjects", "b", "--seed", 1)
    assert contents(out / "b") == contents(tmp_path / "one/b") != contents(tmp_path / "other/b")


def test_a_second_copy_needs_overwrite_and_then_replaces_the_first_whole(study, out):
    cli("simulate", study, out)
    before = contents(out)
    assert "of a, b, c, that would be lost" in cli("simulate", study, out, "--seed", 1, status=2)
    assert contents(out) == before
    (study / "b/flair.nii").write_bytes(b"")
    cli(
        "simulate",
        study,
        out,
        "--subjects",
        "a,b",
        "--contrasts",
        "flair",
        "--set",
        "kinds=dropout",
        "--overwrite",
        status=1,
    )
    assert [(subject.id, list(subject.images)) for subject in load_study(out)] == [("a", ["flair"])]
    assert set(np.unique(voxels(out / "a/outliers.nii.gz"))) == {0, 2}
