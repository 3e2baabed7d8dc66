import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

import rvae_mri
from rvae_mri.model_card import ModelCard
from tests.workflows.support import TINY, TINY_OPTIONS, cli, contents, maps, read_map, statuses, table, voxels


def test_maps_overlay_on_the_input_flair(finished):
    flair = nib.load(finished / "study/a/flair.nii")
    kinds = {"heatmap": "float32", "mask": "uint8", "reconstruction": "float32", "region": "uint8"}
    for name, dtype in kinds.items():
        image = nib.load(finished / f"out/subjects/a/a_{name}.nii.gz")
        assert (image.shape, image.get_data_dtype()) == (flair.shape, dtype)
        assert np.array_equal(image.get_sform(), flair.get_sform())
        assert not np.asarray(image.dataobj)[flair.get_fdata() == 0].any()


def test_metrics_are_scikit_learns_on_the_exported_maps(finished):
    out = finished / "out"
    regions = {name: read_map(out, name, "region") > 0 for name in "abc"}
    truths = {name: voxels(finished / f"study/{name}/lesion_mask.nii")[regions[name]] > 0.5 for name in "abc"}
    truth = np.concatenate(list(truths.values()))
    scores = np.concatenate([read_map(out, name, "heatmap")[regions[name]] for name in "abc"])
    dice = [f1_score(truths[name], read_map(out, name, "mask")[regions[name]] > 0) for name in "abc"]
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["voxel_auroc"] == pytest.approx(roc_auc_score(truth, scores), abs=0.001)
    assert metrics["voxel_auprc"] == pytest.approx(average_precision_score(truth, scores), abs=0.001)
    assert metrics["subject_dice"] == pytest.approx(np.mean(dice), abs=0.001)


def test_without_masks_the_model_and_the_maps_are_the_same(finished, study, out):
    for mask in study.glob("*/lesion_mask.nii"):
        mask.unlink()
    outcome = rvae_mri.run(study, out, rvae_mri.Recipe(overrides=TINY))
    assert (outcome.done, outcome.metrics) == (("a", "b", "c"), None)
    assert maps(out) == maps(finished / "out")
    assert contents(out / "model") == contents(finished / "out/model")


def test_a_rerun_neither_trains_nor_detects(finished, study, out, network_runs):
    shutil.copytree(finished / "out", out)
    assert "not trained again" in cli("run", study, out, *TINY_OPTIONS)
    assert network_runs == []
    assert contents(out, "*.*") == contents(finished / "out", "*.*")


def test_metrics_do_not_outlive_the_masks(finished, study, out):
    shutil.copytree(finished / "out", out)
    for mask in study.glob("*/lesion_mask.nii"):
        mask.unlink()
    cli("run", study, out, *TINY_OPTIONS)
    assert not (out / "metrics.json").exists() and not (out / "roc.png").exists()


def test_a_changed_setting_leaves_nothing_of_the_earlier_model(finished, study, out):
    shutil.copytree(finished / "out", out)
    shutil.rmtree(study / "c")
    cli("run", study, out, *TINY_OPTIONS, "--seed", 1, "--overwrite")
    assert statuses(out) == {"a": "ok", "b": "ok"}
    assert not (out / "subjects/c").exists()
    assert not np.array_equal(read_map(out, "a", "heatmap"), read_map(finished / "out", "a", "heatmap"))


def test_a_few_subjects_or_another_study_never_wipe_a_finished_run(finished, study, out):
    before = contents(shutil.copytree(finished / "out", out))
    assert "results of a, c" in cli("run", study, out, *TINY_OPTIONS, "--subjects", "b", status=2)
    for name in "abc":
        (study / name).rename(study / f"new_{name}")
    assert "results of a, b, c" in cli("run", study, out, *TINY_OPTIONS, status=2)
    assert contents(out) == before


def test_a_truncated_scan_fails_alone(study, out):
    scan = study / "b/t1.nii"
    scan.write_bytes(scan.read_bytes()[:5000])
    assert "b/t1.nii" in cli("run", study, out, *TINY_OPTIONS, status=1)
    assert statuses(out) == {"a": "ok", "b": "failed", "c": "ok"}
    assert not list(out.glob("subjects/b/*.nii.gz"))


def test_a_broken_lesion_mask_costs_only_its_score(finished, study, out):
    shutil.copytree(finished / "out", out)
    (study / "b/lesion_mask.nii").write_bytes(b"")
    assert "Not scored: b" in cli("run", study, out, *TINY_OPTIONS, status=1)
    assert maps(out) == maps(finished / "out")
    assert list(json.loads((out / "metrics.json").read_text())["subjects"]) == ["a", "c"]


def test_held_out_people_are_detected_and_marked(study, out):
    cli("run", study, out, *TINY_OPTIONS, "--holdout", 0.34)
    (held_out,) = [row["subject"] for row in table(out / "subjects.csv") if row["trained_on"] == "false"]
    trained_on = json.loads((out / "metrics.json").read_text())["trained_on"]
    assert sorted([held_out, *trained_on]) == ["a", "b", "c"]


def test_hostile_ids_stay_text_and_stay_inside_the_folder(study, model, tmp_path):
    ids = {"a": "../../x", "b": "=1+1", "c": "<b>[red]x\x1b"}
    rows = [f'"{name}",{old}/flair.nii,{old}/t1.nii,{old}/t2.nii' for old, name in ids.items()]
    (study / "list.csv").write_text("\n".join(["subject,flair,t1,t2", *rows]))
    (study / "c/t2.nii").unlink()
    before, out = contents(tmp_path), tmp_path / "a résumé" / "out"
    printed = cli("detect", study / "list.csv", out, "--model", model, status=1)
    assert "Failed: <b>[red]x" in printed and "\x1b" not in printed
    assert all(path in before or (tmp_path / path).is_relative_to(out) for path in contents(tmp_path))
    assert "'=1+1" in [row["subject"] for row in table(out / "subjects.csv")]
    assert "<b>[red]" not in (out / "report.html").read_text()


def test_train_gives_the_model_of_run_and_keeps_no_scans_in_it(model, study, out):
    cli("train", study, out, *TINY_OPTIONS)
    assert contents(out) == contents(model)


def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(model, study, out):
    before = contents(model)
    cli("train", study, out, "--from", model, "--steps", 2)
    assert ModelCard.read(out).training.started_from == ModelCard.read(model).fingerprint
    assert "starting model" in cli("train", study, model, "--from", model, status=2)
    assert contents(model) == before
