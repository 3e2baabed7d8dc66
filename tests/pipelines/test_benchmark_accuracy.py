import csv
import sys

from pipelines import benchmark_accuracy


def test_every_kind_of_method_is_scored_and_tabled(cohort, tmp_path, monkeypatch, capsys):
    methods = ["threshold", "cpu", "true-masks", "monai-autoencoder"]
    options = ["--holdout=0.5", "--set=steps=2", "--set=width=8", "--set=batch_size=2", "--device=cpu"]
    monkeypatch.setattr(
        sys, "argv", ["", str(cohort), str(tmp_path), f"--methods={','.join(methods)}", *options]
    )
    benchmark_accuracy.main()
    with (tmp_path / "accuracy.csv").open() as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert list(rows) == methods
    assert float(rows["threshold"]["auprc"]) > 0.3
    assert float(rows["cpu"]["healthy_r2"]) < 0.2  # two steps have learnt no anatomy
    assert capsys.readouterr().out.count(" | 0.5 | ") == len(methods)
