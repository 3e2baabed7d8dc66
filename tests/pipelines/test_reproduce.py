"""The experiments' bookkeeping, on made-up data and a few steps. Their findings need the real data."""

import csv
from collections import Counter

import numpy as np
import pytest

from pipelines.experiments import brain, images
from pipelines.reproduce import main
from rvae_mri import arrays

HEADER = "experiment,dataset,model,likelihood,beta,outlier_fraction,metric,seed,value"


def reproduce(folder, *arguments):
    assert main([*arguments, "--data", str(folder), "--out", str(folder / "out"), "--device", "cpu"]) == 0
    lines = (folder / "out/results.csv").read_text().splitlines()
    assert lines[0] == HEADER
    return list(csv.DictReader(lines))


def models(rows, metric):
    return Counter(
        row["model"] for row in rows if row["metric"] == metric and np.isfinite(float(row["value"]))
    )


@pytest.fixture
def data(tmp_path, monkeypatch):
    fit, random = arrays.fit, np.random.default_rng(0)
    monkeypatch.setattr(arrays, "fit", lambda x, **options: fit(x, **options | {"steps": 2, "hidden": [4]}))
    for name in ("digits", "tabular"):
        (tmp_path / name).mkdir()
    pictures, digits = random.integers(256, size=(120, 28, 28)), np.arange(120) % 10
    np.savez(tmp_path / "digits/mnist.npz", x_train=pictures, y_train=digits, x_test=pictures, y_test=digits)
    np.savez(tmp_path / "digits/emnist_letters.npz", x=pictures)
    for name in ("smtp", "aloi"):
        np.savez(tmp_path / f"tabular/{name}.npz", X=random.normal(size=(50, 3)))
    for name in ("thyroid", "cancer", "satellite"):
        np.savetxt(tmp_path / f"tabular/{name}.csv", random.normal(size=(50, 2)), '%f,%f,"n"')
    return tmp_path


def test_beta_fits_the_tall_mode_and_kl_the_whole_mixture(tmp_path):
    fits = {
        (row["model"], row["metric"]): float(row["value"]) for row in reproduce(tmp_path, "toy", "--quick")
    }
    assert (fits["beta", "mean"], fits["beta", "deviation"]) == pytest.approx((0, 1), abs=0.1)
    assert (fits["kl", "mean"], fits["kl", "deviation"]) == pytest.approx((0.8, 2.6), abs=0.1)


def test_experiments_share_a_folder_and_replace_only_their_own_rows(data):
    noise = reproduce(data, "mnist-noise", "--quick")
    assert models(noise, "neighbour_accuracy") == {"vae": 2, "rvae": 2}
    both = reproduce(data, "mnist-emnist", "--quick")
    assert both[: len(noise)] == noise
    assert models(both, "auroc") == {"vae": 1, "rvae": 1, "vae_equal_kl": 1}
    assert reproduce(data, "mnist-emnist", "--quick") == both


def test_student_t_compares_four_models_on_five_tables(data):
    rows = reproduce(data, "student-t", "--quick", "--seeds", "2")
    assert models(rows, "test_log_likelihood") == dict.fromkeys(
        ["gaussian", "map_1", "map_0.001", "student_t"], 10
    )
    with (data / "out/student-t_paired_tests.csv").open() as file:
        assert sum(0 <= float(row["p_against_best"] or -1) <= 1 for row in csv.DictReader(file)) == 15


def test_smtp_is_two_models_on_one_table(data):
    rows = reproduce(data, "smtp", "--quick", "--seeds", "2")
    assert models(rows, "test_log_likelihood") == {"gaussian": 2, "student_t": 2}


def test_the_brain_control_has_the_kl_weight_of_the_literal_loss(tmp_path, monkeypatch):
    train = brain.train
    monkeypatch.setattr(brain, "PAPER_SUBJECTS", 2)
    monkeypatch.setattr(
        brain, "train", lambda *given, **options: train(*given, overrides={"steps": 2}, **options)
    )
    rows = reproduce(tmp_path, "brain", "--quick")
    weights = {row["model"]: float(row["value"]) for row in rows if row["metric"] == "relative_kl_weight"}
    assert weights["vae_equal_kl"] == pytest.approx(weights["rvae_literal"])
    assert weights["rvae_literal"] > 1.1 * weights["vae"]
    assert len(models(rows, "auroc")) == 7


def test_missing_data_is_named(tmp_path, capsys):
    assert main(["student-t", "--data", str(tmp_path), "--out", str(tmp_path)]) == 2
    assert "smtp.npz is missing" in capsys.readouterr().err


@pytest.mark.parametrize("fraction", [0.02, 0.3])
def test_contamination_has_the_fraction_asked_for_and_no_test_image(fraction):
    split = images.contaminate(np.arange(1, 6001), -np.arange(1, 601), fraction, seed=0)
    assert (split.train < 0).mean() == pytest.approx(fraction, abs=1e-3)
    assert not set(split.train) & set(split.test)
    np.testing.assert_array_equal(split.is_outlier, split.test < 0)
