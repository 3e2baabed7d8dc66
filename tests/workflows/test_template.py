import nibabel as nib
import numpy as np
import SimpleITK as sitk

from rvae_mri.prepare.template import load_template
from rvae_mri.scoring.overlap import dice
from tests.workflows.support import cli, mask_file, read_map, table, voxels, write_list


def check_transforms(out):
    """ITK takes the mask to the template as we do, and back."""
    start = out / "subjects/a/a_from-flair_to-mni"
    affine = sitk.ReadTransform(f"{start}_affine.tfm")
    warp, inverse = (
        sitk.DisplacementFieldTransform(sitk.ReadImage(f"{start}_{name}.nii.gz", sitk.sitkVectorFloat64))
        for name in ("warp", "inversewarp")
    )
    native, ours = map(sitk.ReadImage, (mask_file(out, "a"), out / "subjects/a/a_space-mni_mask.nii.gz"))
    for source, target, chain in (
        (native, ours, [affine, warp]),
        (ours, native, [inverse, affine.GetInverse()]),
    ):
        theirs = sitk.Resample(source, target, sitk.CompositeTransform(chain), sitk.sitkNearestNeighbor)
        assert dice(*(sitk.GetArrayFromImage(image) > 0 for image in (theirs, target))) > 0.995


def test_frequency_counts_people_and_splits_by_a_column(study, out, model):
    manifest = write_list(study / "list.csv", study, person="ppq", arm=["../A", "../a", "b"])
    cli("detect", manifest, out, "--model", model, "--space", "mni")
    a, b, c = (read_map(out, name, "space-mni_mask") for name in "abc")
    assert "Choose from arm, person" in cli("report", out, "--split", "age", status=2)
    cli("report", out, "--split", "arm")
    for start, people in (("", [a | b, c]), ("group_maps/arm-..%2Fa_", [a | b]), ("group_maps/arm-b_", [c])):
        coverage = voxels(out / f"{start}lesion_coverage_mni.nii.gz")
        assert coverage.max() == len(people)
        assert np.array_equal(voxels(out / f"{start}lesion_frequency_mni.nii.gz") * coverage, sum(people))
    (out / "review.csv").write_text("subject,decision\nc,reject")
    cli("detect", manifest, out, "--model", model)
    assert len(list(out.glob("group_maps/*"))) == len(list(out.glob("group_maps/arm-..*"))) == 2
    (out / "review.csv").write_text("subject,decision\na,reject\nb,reject\nc,reject")
    cli("report", out)
    assert not list(out.glob("**/*lesion_frequency*"))


def test_template_maps_frequency_and_regions(study, out, model, network_runs, tmp_path):
    # World coordinates far from the template's, as a scanner's are.
    for path in study.glob("a/*.nii"):
        image = nib.load(path, mmap=False)
        nib.save(
            nib.Nifti1Image(image.get_fdata(), image.affine + np.outer([300, 0, 0, 0], [0, 0, 0, 1])), path
        )
    halves = np.array([1, 2], np.uint8).reshape(2, 1, 1).repeat(2, 1).repeat(2, 2)
    affine = nib.affines.from_matvec(200 * np.eye(3), [-100] * 3)
    nib.save(nib.Nifti1Image(halves, affine), tmp_path / "atlas.nii.gz")
    (tmp_path / "atlas.tsv").write_text("index\tname\n1\tleft\n2\tright\n")
    words = ["detect", study, out, "--model", model, "--subjects", "a,b"]
    cli(*words)
    heatmap = read_map(out, "a", "heatmap")
    cut = np.quantile(heatmap[heatmap > 0], 0.98)
    cli(*words, "--threshold", cut, "--space", "mni", "--atlas", tmp_path / "atlas.nii.gz")
    assert sorted(network_runs) == ["a", "b"]

    masks, regions = (sum(read_map(out, s, f"space-mni_{name}") for s in "ab") for name in ("mask", "region"))
    brain = load_template("t1").data > 0
    assert masks.any() and dice(read_map(out, "a", "space-mni_region") > 0, brain) > 0.9
    assert np.array_equal(voxels(out / "lesion_coverage_mni.nii.gz"), regions)
    assert np.allclose(voxels(out / "lesion_frequency_mni.nii.gz") * regions, masks)
    largest = next(
        row for row in table(out / "lesions.csv") if row["subject"] == "a" and row["side"] != "both"
    )
    assert largest["region"] == largest["side"]

    halves = [row for row in table(out / "regions.csv") if row["source"] == "atlas" and row["subject"] == "a"]
    assert [row["region"] for row in halves] == ["left", "right", "(no label)"]
    volume_ml = sum(float(row["lesion_volume_ml"]) for row in halves)
    assert np.isclose(volume_ml, read_map(out, "a", "mask").sum() * 0.064)
    check_transforms(out)

    cli("evaluate", study, out, "--subjects", "a,b")
    assert (out / "lesion_frequency_mni.nii.gz").exists()

    (tmp_path / "atlas.nii.gz").unlink()
    cli("detect", study, out, "--model", model, "--subjects", "a,b", "--threshold", cut * 0.9)
    assert (voxels(out / "lesion_frequency_mni.nii.gz") * regions).sum() > masks.sum()
    assert {row["region"] for row in table(out / "lesions.csv")} == {"left", "right"}
    cli(*words, "--space", "native", "--atlas", "none")
    assert not list(out.glob("**/*mni*")) and {row["region"] for row in table(out / "lesions.csv")} == {""}
