import nibabel as nib
import numpy as np

from rvae_mri.prepare.template import load_template
from rvae_mri.scoring.overlap import dice
from tests.workflows.support import cli, read_map, table, voxels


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

    cli("evaluate", study, out, "--subjects", "a,b")
    assert (out / "lesion_frequency_mni.nii.gz").exists()

    (tmp_path / "atlas.nii.gz").unlink()
    cli("detect", study, out, "--model", model, "--subjects", "a,b", "--threshold", cut * 0.9)
    assert (voxels(out / "lesion_frequency_mni.nii.gz") * regions).sum() > masks.sum()
    assert {row["region"] for row in table(out / "lesions.csv")} == {"left", "right"}
    cli(*words, "--space", "native", "--atlas", "none")
    assert not list(out.glob("**/*mni*")) and {row["region"] for row in table(out / "lesions.csv")} == {""}
