"""The benchmark measures what it says. How long anything takes is never checked."""

import json

import pytest

from pipelines import benchmark_speed
from pipelines.speed.bench import Bench
from rvae_mri.study import load_study

SMALL_PAPER = (
    "--batch 2 --timed 2 --set width=8 --set hidden=16 --set field_of_view=32 --set spacing_mm=[6,6,6]"
)


def rows(tmp_path, line):
    words = ["--synthetic-mm", "6", "--scratch", str(tmp_path), "--json", str(tmp_path / "rows.json")]
    assert benchmark_speed.main([*words, "--device", "cpu", *line.split()]) == 0
    return json.loads((tmp_path / "rows.json").read_text())[line.split()[0]]


@pytest.mark.parametrize("options", [SMALL_PAPER, "--preset cpu --batch 2 --timed 2 --set width=4"])
def test_the_plain_and_the_tuned_loop_learn_alike(tmp_path, options):
    (row,) = rows(tmp_path, f"step {options}")
    assert len(row["losses"]["plain"]) == 4
    assert row["losses"]["tuned"] == pytest.approx(row["losses"]["plain"], rel=0.02)


def test_a_process_reports_its_stages(tmp_path):
    (row,) = rows(tmp_path, "commands --subjects 1 --command inspect")
    assert row["discovery"] > 0 and row["training"] == 0 and row["peak MB"] > 10


def test_copies_of_a_subject_cannot_share_a_cache_entry(tmp_path):
    study = load_study(Bench(tmp_path, None, "cpu", None, 6).study("thick", 5))
    assert len({subject.images["flair"].digest() for subject in study}) == 5


def test_the_plans_parse():
    parts = {
        benchmark_speed._parser().parse_args(line.split()).part
        for p in benchmark_speed.PLANS.values()
        for line in p
    }
    assert parts == {"start-up", "step", "monai", "commands", "busy", "detect", "evaluate", "demo"}
