"""Corrections and decisions, from the files that a user saves to every output."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from rvae_mri.inference.places import ZONES
from rvae_mri.scoring.overlap import dice
from tests.workflows.support import (
    TINY_OPTIONS,
    cli,
    contents,
    mask_file,
    paint,
    plain_copy,
    read_map,
    rewrite,
    table,
    volumes,
    voxels,
)

VOXEL_ML = 0.064


def rows(out, name="subjects.csv"):
    return {row["subject"]: row for row in table(out / name)}


def total(found, column):
    return sum(float(row[column]) for row in found)


def on_page(out):
    text = (out / "report.html").read_text()
    data = json.JSONDecoder().raw_decode(text, text.index('{"study":'))[0]
    return {subject["id"]: subject for subject in data["subjects"]}, data["reviews"]


def block(data):
    """A correction that shares nothing but chance with the automatic mask: 125 voxels in the middle."""
    data[:] = 0
    data[tuple(slice(n // 2 + 1, n // 2 + 6) for n in data.shape)] = 1
    return data


def check_every_output(study, out):
    edited_ml, subjects = 125 * VOXEL_ML, rows(out)
    a, automatic = subjects["a"], read_map(out, "a", "heatmap") > float(subjects["a"]["threshold"])
    assert (a["edited"], subjects["c"]["edited"], subjects["b"]["review"]) == ("true", "false", "reject")
    assert float(a["automatic_volume_ml"]) == pytest.approx(automatic.sum() * VOXEL_ML) != edited_ml
    for parts in (["lesion"], ["bright", "dark"], ZONES.values()):
        assert sum(float(a[f"{part}_volume_ml"]) for part in parts) == pytest.approx(edited_ml)
    for name, column in (("lesions.csv", "volume_ml"), ("regions.csv", "lesion_volume_ml")):
        found = table(out / name)
        assert total([row for row in found if row["subject"] == "a"], column) == pytest.approx(edited_ml)
        assert {row["subject"] for row in found if row["review"] == "reject"} == {"b"}
    page, reviews = on_page(out)
    assert page["a"]["numbers"]["lesion_volume_ml"] == edited_ml and reviews[0][:2] == ["b", "reject"]
    assert '"voxels": [25, 25, 25, 25, 25]' in (out / page["a"]["files"]["correction_layer"]).read_text()

    correction = read_map(out, "a", "mask_edited") > 0
    assert np.array_equal(read_map(out, "a", "space-t1_mask"), correction)
    changed = read_map(out, "a", "space-t1_filled") != voxels(study / "a/t1.nii").astype(np.float32)
    assert np.array_equal(changed, correction)
    lesion = next(row for row in table(out / "lesions.csv") if row["subject"] == "a")
    in_template = nib.load(out / "subjects/a/a_space-mni_mask.nii.gz")
    centre_mm = nib.affines.apply_affine(in_template.affine, np.argwhere(in_template.dataobj).mean(0))
    assert centre_mm == pytest.approx([float(lesion[f"mni_{axis}_mm"]) for axis in "xyz"], abs=1.5)
    kept = sum(read_map(out, name, "space-mni_mask") for name in subjects if name != "b")
    coverage = voxels(out / "lesion_coverage_mni.nii.gz")
    assert coverage.max() == len(subjects) - 1
    assert np.allclose(voxels(out / "lesion_frequency_mni.nii.gz") * coverage, kept)
    truth = voxels(study / "a/lesion_mask.nii") > 0
    assert float(a["dice"]) == pytest.approx(dice(automatic, truth))


def test_a_correction_and_a_rejection_reach_every_output_and_stay(cohort, study, done):
    cli("run", study, done, *TINY_OPTIONS, "--space", "mni,t1")
    rewrite(mask_file(done, "a"), block)
    (done / "review.csv").write_text("Subject;Decision;Comment\nb;Reject;motion\n")
    away = study.rename(study.with_name("away"))
    shutil.rmtree(done / "cache")
    cli("report", done)
    check_every_output(away.rename(study), done)
    cli("run", plain_copy(cohort, study, "d", start=3), done, *TINY_OPTIONS, "--threshold", 0.6)
    assert list(rows(done)) == list("abcd") and rows(done)["a"]["threshold"] == "0.6"
    check_every_output(study, done)


def test_the_last_correction_counts_until_it_is_deleted(done):
    before = contents(done, "subjects/**/*") | contents(done, "*.csv")
    rewrite(mask_file(done, "a"), block)
    cli("report", done)
    rewrite(mask_file(done, "a"), lambda data: data * 0)
    cli("report", done)
    assert volumes(done)["a"] == "0" and "a_mask_edited_2.nii.gz" in rows(done)["a"]["notes"]
    paint(mask_file(done, "a", "_edited"))  # outside the brain
    cli("report", done)
    assert float(volumes(done)["a"]) == pytest.approx((125 + 8) * VOXEL_ML)
    for path in done.glob("**/*edited*"):
        path.unlink()
    cli("report", done)
    assert contents(done, "subjects/**/*") | contents(done, "*.csv") == before


def test_a_correction_may_have_its_axes_in_another_order_and_any_labels(done):
    image = nib.load(mask_file(done, "a"))
    labelled = nib.Nifti1Image(block(voxels(mask_file(done, "a"))) * 255, image.affine)
    labelled.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(mask_file(done, "a", "_edited"))
    labelled.to_filename(mask_file(done, "b", "_edited"))
    cli("report", done)
    lesions = rows(done, "lesions.csv")
    assert lesions["a"]["volume_ml"] == "8" and all(
        lesions["a"][f"{n}_mm"] == lesions["b"][f"{n}_mm"] for n in "xyz"
    )


WRONG = {
    "voxels, and the flair scan has": lambda image: image.slicer[1:].to_bytes(),
    "places it elsewhere": lambda image: nib.Nifti1Image(image.dataobj, np.eye(4)).to_bytes(),
    "truncated": lambda image: image.to_bytes()[:999],
}


@pytest.mark.parametrize("message", WRONG)
def test_a_correction_that_does_not_fit_gets_a_message(done, message):
    before = volumes(done)
    (done / "subjects/a/a_mask_edited.nii").write_bytes(WRONG[message](nib.load(mask_file(done, "a"))))
    for _ in range(2):
        assert message in cli("report", done)
    a = rows(done)["a"]
    assert message in a["message"] and str(done) not in a["message"]
    assert (a["edited"], volumes(done)) == ("false", before)


def test_a_correction_of_a_scan_that_has_changed_gets_a_message_even_after_its_results_are_gone(study, done):
    detect = ["detect", study, done, "--model", done / "model"]
    rewrite(mask_file(done, "a"), block)
    shutil.rmtree(study / "a")
    cli(*detect, "--overwrite")
    shutil.copytree(study / "b", study / "a")
    assert "a scan that has since changed" in cli(*detect)
    assert volumes(done)["a"] == volumes(done)["b"] and rows(done)["a"]["edited"] == "false"


@pytest.mark.parametrize("command", ["report", "detect", "evaluate"])
def test_a_faulty_review_file_changes_nothing(study, done, command):
    (done / "review.csv").write_text("subject,decision\na,maybe")
    before = contents(done)
    words = {"report": [done], "detect": [study, done, "--model", done / "model", "--threshold", 0.6]}
    assert "'maybe'" in cli(command, *words.get(command, [study, done]), status=2)
    assert contents(done) == before


def test_itk_gives_the_mask_on_a_t1_that_was_moved(study, out, model):
    t1 = nib.load(study / "a/t1.nii", mmap=False).as_reoriented([[1, -1], [0, 1], [2, 1]])
    moved = from_matvec(euler2mat(z=0.1, x=0.05), [7, -5, 3]) @ t1.affine
    nib.Nifti1Image(t1.get_fdata(dtype=np.float32), moved).to_filename(study / "a/t1.nii")
    (study / "b/t1.nii").unlink()
    cli("detect", study, out, "--model", model, "--subjects", "a,b", "--space", "t1")
    home = out / "subjects/a"
    mask, t1, exported = map(
        sitk.ReadImage, (mask_file(out, "a"), study / "a/t1.nii", home / "a_space-t1_mask.nii.gz")
    )
    rigid = sitk.ReadTransform(home / "a_from-flair_to-t1_rigid.tfm")
    theirs, unmoved = (
        sitk.GetArrayFromImage(sitk.Resample(mask, t1, transform, sitk.sitkNearestNeighbor)) > 0
        for transform in (rigid, sitk.Transform())
    )
    ours = sitk.GetArrayFromImage(exported) > 0
    assert ours.any() and dice(theirs, ours) > 0.995 and dice(unmoved, ours) < 0.8
    assert dice(read_map(out, "a", "mask").transpose(1, 0, 2)[:, ::-1] > 0, ours.T) > 0.9
    assert rows(out)["b"]["contrasts"] == "flair+t2" and "no T1" in rows(out)["b"]["notes"]
