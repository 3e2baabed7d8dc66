import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch

import rvae_mri
from rvae_mri.detector import Detector
from rvae_mri.outputs import updating
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.parallel import parallel_map
from tests.workflows.support import TINY_OPTIONS, cli, contents, maps, plain_copy, read_map, statuses, table


@pytest.fixture
def detected(study, out, model, network_runs):
    cli("detect", study, out, "--model", model)
    network_runs.clear()
    return out


def brighten_a_voxel(path):
    image = nib.load(path, mmap=False)
    data = image.get_fdata(dtype=np.float32)
    data[tuple(np.array(data.shape) // 2)] *= 2
    nib.save(nib.Nifti1Image(data, image.affine), path)


def test_two_shards_at_once_equal_one_process(finished, study, detected, model, tmp_path):
    out = tmp_path / "shards"
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(rvae_mri.detect_cohort, study, out, model, shard=s) for s in ("0/2", "1/2")]
    assert [job.result().done for job in jobs] == [("a", "c"), ("b",)]
    assert maps(out) == maps(detected) == maps(finished / "out")
    assert contents(out, "*.csv") == contents(detected, "*.csv")


def test_a_shard_with_no_subjects_is_done(study, out, model):
    assert "0 of 0" in cli("detect", study, out, "--model", model, "--shard", "3/4")


def test_report_restores_the_tables(detected):
    before = contents(detected)
    for name in ("subjects.csv", "lesions.csv", "regions.csv", "report.html"):
        (detected / name).unlink()
    cli("report", detected)
    assert contents(detected) == before


def test_only_a_changed_or_incomplete_subject_is_detected_again(study, detected, model, network_runs):
    before = maps(detected)
    brighten_a_voxel(study / "b/flair.nii")
    (detected / "subjects/c/c_heatmap.nii.gz").unlink()
    cli("detect", study, detected, "--model", model)
    assert sorted(network_runs) == ["b", "c"]
    assert {path.split("/")[1] for path, _ in set(maps(detected).items()) ^ set(before.items())} == {"b"}


def test_a_new_threshold_needs_no_network(study, detected, model, network_runs, tmp_path):
    heatmap = read_map(detected, "a", "heatmap")
    cut = float(np.quantile(heatmap[heatmap > 0], 0.99))
    cli("detect", study, detected, "--model", model, "--threshold", cut)
    assert network_runs == []
    assert np.array_equal(read_map(detected, "a", "mask"), heatmap > cut) and (heatmap > cut).any()
    cli("detect", study, tmp_path / "fresh", "--model", model, "--threshold", cut)
    assert contents(detected) == contents(tmp_path / "fresh")


def test_subjects_detected_one_folder_at_a_time_add_up(study, out, model):
    for name in "ab":
        cli("detect", study / name, out, "--model", model)
    assert statuses(out) == {"a": "ok", "b": "ok"}


def test_another_study_at_the_same_path_deletes_nothing(study, detected, model):
    for name in "ab":
        shutil.rmtree(study / name)
    (study / "c").rename(study / "d")
    cli("detect", study, detected, "--model", model)
    cli("detect", study, detected, "--model", model, "--overwrite")
    assert statuses(detected) == dict.fromkeys("abcd", "ok")


def test_results_of_an_earlier_model_are_not_shown(study, detected, tmp_path):
    cli("train", study, tmp_path / "other", *TINY_OPTIONS, "--contrasts", "t1,t2")
    cli("detect", study, detected, "--model", tmp_path / "other", "--subjects", "a", "--overwrite")
    assert statuses(detected) == {"a": "ok", "b": "failed", "c": "failed"}
    assert ResultFolder(detected).read_record("a").reference == "t1"


def test_an_edited_manifest_column_needs_no_network(study, out, model, network_runs):
    for age in ("61", "62"):
        (study / "list.csv").write_text(f"subject,flair,t1,t2,age\na,a/flair.nii,a/t1.nii,a/t2.nii,{age}")
        cli("detect", study / "list.csv", out, "--model", model)
        assert table(out / "subjects.csv")[0]["age"] == age
    assert network_runs == ["a"]


def test_a_late_error_fails_one_subject_and_keeps_its_maps(study, out, model, monkeypatch, network_runs):
    original = updating.write_scan

    def fussy(path, *arguments):
        if path.name.startswith("b_"):
            raise MemoryError("no room")
        original(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(updating, "write_scan", fussy)
        assert "Failed: b: MemoryError: no room" in cli("detect", study, out, "--model", model, status=1)
    assert statuses(out) == {"a": "ok", "b": "failed", "c": "ok"}
    before = maps(out)
    cli("detect", study, out, "--model", model)
    assert (maps(out), sorted(network_runs), statuses(out)["b"]) == (before, list("abc"), "ok")


def test_scans_unlike_the_models_get_the_command_that_fine_tunes_it(cohort, out, model, monkeypatch):
    original = Detector.detect_prepared

    def flagged(*arguments, **options):
        return replace(original(*arguments, **options), flags=("unlike the training cohort (noise)",))

    monkeypatch.setattr(Detector, "detect_prepared", flagged)
    site = plain_copy(cohort, out.with_name("new site"), "cd", start=2)
    printed = cli("detect", site, out, "--model", model)
    assert "The scans of d are unlike" in printed  # The model was trained on c.
    assert f"rvae-mri run '{site}' {out}-tuned --from {model}" in printed
    assert all("unlike" in row["flags"] for row in table(out / "subjects.csv"))


def test_no_usable_subject_is_status_2(study, out, model):
    for scan in study.glob("*/flair.nii"):
        scan.write_bytes(b"")
    cli("detect", study, out, "--model", model, status=2)


def test_damaged_weights_cost_no_results(study, detected, model, tmp_path):
    damaged = shutil.copytree(model, tmp_path / "damaged")
    next(damaged.glob("*.safetensors")).write_bytes(b"")
    brighten_a_voxel(study / "b/flair.nii")
    before = contents(detected)
    assert "damaged" in cli("detect", study, detected, "--model", damaged, status=2)
    assert contents(detected) == before


def test_the_cache_goes_where_it_is_told(study, out, model, tmp_path):
    cli("detect", study, out, "--model", model, "--subjects", "a", "--cache", tmp_path / "scratch")
    assert len(contents(tmp_path / "scratch")) == 1 and not (out / "cache").exists()


def test_evaluate_after_detect_gives_the_metrics_of_run(finished, study, detected):
    assert "AUPRC" in cli("evaluate", study, detected)
    ours, theirs = (
        json.loads((folder / "metrics.json").read_text()) for folder in (detected, finished / "out")
    )
    assert ours == theirs


def test_evaluate_names_a_subject_with_a_mask_and_no_maps(study, out, model):
    cli("detect", study, out, "--model", model, "--subjects", "a,b")
    assert "c: No maps" in cli("evaluate", study, out, status=1)
    cli("evaluate", study, out, "--subjects", "a,b")


@pytest.fixture
def threads_seen(monkeypatch):
    """torch's thread count for each subject, on a machine where it is 4."""
    original, seen, before = updating.prepare, [], torch.get_num_threads()

    def watched(*arguments):
        seen.append(torch.get_num_threads())
        torch.set_num_threads(1)  # Only the count is wanted, not a busy machine.
        return original(*arguments)

    monkeypatch.setattr(updating, "prepare", watched)
    torch.set_num_threads(4)
    yield seen
    torch.set_num_threads(before)


@pytest.mark.parametrize(("subjects", "threads"), [("a", [4]), ("a,b", [2, 2])])
def test_the_subjects_at_work_share_torchs_threads(study, out, model, threads_seen, subjects, threads):
    cli("detect", study, out, "--model", model, "--workers", 4, "--subjects", subjects)
    assert (threads_seen, torch.get_num_threads()) == (threads, 4)


def test_overlapping_calls_give_torchs_threads_back(threads_seen):
    first, second = (parallel_map(lambda _: torch.get_num_threads(), [0], 2, torch_items=2) for _ in "12")
    assert (next(first), next(second)) == (2, 1)
    first.close()
    second.close()
    assert torch.get_num_threads() == 4
