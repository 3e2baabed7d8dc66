import shutil

import pytest

from rvae_mri.study import load_study
from tests.workflows.support import TINY_OPTIONS, cli, contents, statuses


@pytest.mark.parametrize("command", ["run", "train", "simulate"])
@pytest.mark.parametrize("place", [".", "a"])
def test_the_study_is_never_written_into(study, command, place):
    before = contents(study)
    assert "study's own files" in cli(command, study, study / place, status=2)
    assert contents(study) == before


def test_a_link_to_the_study_is_the_study(study, out):
    out.symlink_to(study)
    assert "study's own files" in cli("simulate", study, out, status=2)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run", "subjects.csv"),
        ("run", "run.json"),
        ("run", "model/model.json"),
        ("train", "cache/mine.txt"),
        ("simulate", "notes.txt"),
    ],
)
def test_a_users_file_in_the_way_stops_the_command(study, out, command, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    assert "did not write" in cli(command, study, out, status=2)
    assert (out / name).read_text() == "mine"


def test_the_demo_does_not_write_into_a_users_study(study):
    before = contents(study)
    assert "did not write" in cli("demo", study.parent, status=2)
    assert contents(study) == before


def test_a_model_folder_does_not_make_its_other_files_ours(study, model, out):
    shutil.copytree(model, out)
    (out / "subjects.csv").write_text("mine")
    assert "did not write" in cli("detect", study, out, "--model", out, status=2)


def test_results_copied_without_their_hidden_files_are_still_ours(finished, model, out):
    shutil.copytree(finished / "out", out, ignore=shutil.ignore_patterns(".*"))
    assert "Up to date already: 3 of 3" in cli("detect", finished / "study", out, "--model", model)


def test_other_files_may_share_the_folder(study, model, out):
    out.mkdir()
    (out / "slurm-1.out").write_text("log")
    cli("detect", study, out, "--model", model, "--subjects", "a")
    assert (out / "slurm-1.out").read_text() == "log"


def test_output_inside_the_study_never_becomes_part_of_it(study, model):
    cli("detect", study, study / "results", "--model", model)
    cli("simulate", study, study / "simulated", "--subjects", "a")
    assert [subject.id for subject in load_study(study)] == list(statuses(study / "results")) == list("abc")


@pytest.mark.parametrize("option", [(), ("--cache",)])
def test_an_unwritable_folder_is_reported_before_any_scan_is_read(study, out, monkeypatch, option):
    monkeypatch.delattr("rvae_mri.prepare.pipeline.read_volume")
    blocked = out.with_name("file")
    blocked.touch()
    words = [out, *option, blocked] if option else [blocked / "out"]
    assert f"Cannot write to {blocked}" in cli("run", study, *words, *TINY_OPTIONS, status=2)
