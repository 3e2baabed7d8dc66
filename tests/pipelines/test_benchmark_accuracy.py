import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pipelines import benchmark_accuracy
from pipelines.accuracy.methods import with_and_without_head
from pipelines.accuracy.scores import _reconstruction
from rvae_mri import Detector, load_study
from rvae_mri.config import override
from rvae_mri.geometry import Volume
from rvae_mri.prepare import prepare

SHORT = ["--seeds=0", "--set=steps=2", "--set=width=8", "--set=batch_size=2", "--device=cpu"]


def rows_in(out):
    with (out / "accuracy.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def data(cohort, tmp_path_factory):
    """Two cohorts under their usual names, the second with no masks."""
    folder = tmp_path_factory.mktemp("data")
    for name in "12":
        shutil.copytree(cohort / name, folder / "glioma" / name)
    shutil.copytree(cohort / "3", folder / "healthy_t1/3", ignore=shutil.ignore_patterns("*.OT.*"))
    return folder


@pytest.fixture(scope="module")
def out(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    benchmark_accuracy.main([str(data), str(folder), *SHORT])
    return folder


def test_one_command_scores_every_cohort(out):
    glioma, unmasked = rows_in(out)[:2]
    assert all(glioma[name] for name in benchmark_accuracy.FIGURES)
    assert float(glioma["evidence_dice"]) > 0.5 and float(glioma["baseline_dice"]) > 0.3
    assert float(glioma["healthy_r2"]) < 0.2  # two steps have learnt no anatomy
    assert (unmasked["cohort"], unmasked["dice"]) == ("healthy_t1", "") and unmasked["flagged_ml"]


def test_a_kept_model_is_scored_with_fewer_contrasts(data, out):
    options = ["--cohorts=glioma", "--reuse", "--given=t1", "--given=flair,t1,t2"]
    benchmark_accuracy.main([str(data), str(out), *SHORT, *options])
    first, *_, t1, whole = rows_in(out)
    assert t1["variant"].endswith("given=t1") and not t1["train_s"]
    assert t1["auprc"] != whole["auprc"] == first["auprc"]


def test_the_evidence_alone_is_the_model_with_no_gain_for_its_head(data, out):
    detector = Detector.load(next(out.glob("models/glioma_cpu*")), "cpu")
    prepared = prepare(load_study(data / "glioma")[0], detector.settings.preparation, out / "cache")
    plain = type(detector.method)(override(detector.settings, {"head_gain": (0, 0)}), detector.device)
    plain.network.load_state_dict(detector.method.network.state_dict())
    both = (*with_and_without_head(detector), detector, replace(detector, method=plain))
    whole, alone, *expected = (each.method.maps(prepared).heat for each in both)
    assert whole.equal(expected[0]) and alone.equal(expected[1]) and not alone.equal(whole)


def test_variants_train_on_several_cohorts_and_score_those_held_out(data, out, tmp_path, capsys):
    methods = ["true-masks", "monai-autoencoder", "no-anatomy"]
    options = [f"--methods={','.join(methods)}", "--together", "--holdout=0.6", f"--cache={out / 'cache'}"]
    benchmark_accuracy.main([str(data), str(tmp_path), *SHORT, *options])
    rows = [row for row in rows_in(tmp_path) if row["cohort"] == "glioma"]
    assert [row["method"] for row in rows] == methods
    assert [bool(row["evidence_dice"]) for row in rows] == [True, False, False]
    assert capsys.readouterr().out.count("holdout=0.6 trained=glioma+healthy_t1") == len(rows_in(tmp_path))


def test_the_change_removed_counts_dark_and_bright_lesions_alike():
    scan = 100 + np.random.default_rng(0).normal(0, 1, (24, 12, 12))
    change = np.zeros_like(scan)
    change[2:8, 2:8, 2:8], change[14:20, 2:8, 2:8] = 50, -50
    maps = {"region": np.ones_like(scan), "reconstruction": scan + change / 4}
    volumes = {name: Volume(data, np.eye(4)) for name, data in maps.items()}
    figures = _reconstruction(Volume(scan + change, np.eye(4)), volumes, change != 0)
    assert figures == pytest.approx({"healthy_r2": 1, "removed": 0.75}, abs=0.01)
