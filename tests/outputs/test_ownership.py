"""Nothing is deleted or replaced on a guess."""

import gzip
import json
import shutil

import pytest

import rvae_mri
from tests.workflows.support import (
    TINY_OPTIONS,
    cli,
    contents,
    maps,
    plain_copy,
    rewrite,
    statuses,
    table,
    write_list,
)


def again(command, study, out):
    if command == "run":
        return ["run", study, out, *TINY_OPTIONS]
    return ["detect", study, out, "--model", out / "model"] if command == "detect" else [command, study, out]


def empty(folder):
    for path in folder.iterdir():
        path.unlink()


def dead_link(folder):
    shutil.rmtree(folder)
    folder.symlink_to("unmounted")


def truncate(folder):
    (folder / "t1.nii").write_bytes((folder / "t1.nii").read_bytes()[:5000])


@pytest.mark.parametrize("command", ["run", "detect", "evaluate"])
def test_a_disk_that_is_not_mounted_leaves_the_folder_untouched(study, done, command):
    manifest = write_list(study.with_name("list.csv"), study)
    cli(*again("run", manifest, done))
    before = contents(done)
    study.rename(study.with_name("unmounted"))
    cli(*again(command, manifest, done), status=2)
    assert contents(done) == before


@pytest.mark.parametrize("command", ["run", "detect"])
@pytest.mark.parametrize("harm", [empty, dead_link, truncate, shutil.rmtree])
def test_a_subject_out_of_reach_fails_and_keeps_its_maps(finished, study, done, network_runs, command, harm):
    before = maps(done) | contents(done, "model/*")
    harm(study / "b")
    assert "Failed: b" in cli(*again(command, study, done), status=1)
    assert statuses(done) == {"a": "ok", "b": "failed", "c": "ok"}
    assert "b" not in {row["subject"] for row in table(done / "lesions.csv")}
    assert maps(done) | contents(done, "model/*") == before
    if harm is dead_link:
        (study / "b").unlink()
    shutil.copytree(finished / "study/b", study / "b", dirs_exist_ok=True)
    cli(*again(command, study, done))
    assert (statuses(done)["b"], network_runs) == ("ok", [])


def test_a_new_subject_does_not_cost_a_missing_one_its_results(cohort, study, done):
    before = contents(done, "model/*")
    shutil.rmtree(study / "b")
    plain_copy(cohort, study, "d", start=3)
    assert "results of b would be lost" in cli(*again("run", study, done), status=1)
    assert (statuses(done)["d"], contents(done, "model/*")) == ("ok", before)


def test_overwrite_deletes_a_withdrawn_subject_but_not_the_users_files(study, done):
    shutil.rmtree(study / "b")
    (done / "subjects/b/mine.txt").write_text("notes")
    rvae_mri.detect_cohort(study, done, done / "model", overwrite=True)
    assert list(statuses(done)) == ["a", "c"]
    assert [path.name for path in (done / "subjects/b").iterdir()] == ["mine.txt"]


def test_a_withdrawn_subjects_scans_leave_the_cache(study, done):
    assert len(contents(done, "cache/*")) == 3
    shutil.rmtree(study / "b")
    cli(*again("run", study, done), status=1)
    assert len(contents(done, "cache/*")) == 2


def test_a_training_that_fails_leaves_no_scans_in_the_model_folder(study, out):
    cli("train", study, out, *TINY_OPTIONS, "--set", "likelihood=bernoulli", status=2)
    assert not list(out.glob("**/*.npz"))


@pytest.mark.parametrize("command", ["run", "detect"])
@pytest.mark.parametrize("same_path", [False, True])
def test_another_study_with_the_same_ids_needs_overwrite(study, second, done, command, same_path):
    if same_path:
        shutil.rmtree(study)
        second = second.rename(study)
    before = contents(done)
    printed = cli(*again(command, second, done), status=2)
    assert all(text in printed for text in ("study study", second.name, "a, b, c", "--overwrite"))
    assert contents(done) == before
    cli(*again(command, second, done), "--overwrite")
    assert statuses(done) == {"a": "ok", "b": "ok"}
    assert maps(done)["subjects/a/a_region.nii.gz"] == before["subjects/c/c_region.nii.gz"]
    cli(*again(command, second, done))


def test_evaluating_against_another_study_keeps_the_scores(second, done):
    before = contents(done)
    cli("evaluate", second, done, status=2)
    assert contents(done) == before and "metrics.json" in before


def test_a_study_that_moved_and_changed_is_the_same_study(study, done, network_runs):
    moved = study.rename(study.with_name("renamed"))
    rewrite(moved / "b/flair.nii", lambda data: data * 2)
    shutil.rmtree(moved / "c")
    cli(*again("detect", moved, done), status=1)
    assert (statuses(done), network_runs) == ({"a": "ok", "b": "ok", "c": "failed"}, ["b"])


def test_a_study_that_was_compressed_is_the_same_study(study, done):
    for path in list(study.glob("*/*.nii")):
        path.with_suffix(".nii.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
        path.unlink()
    cli(*again("detect", study, done))
    assert {row["trained_on"] for row in table(done / "subjects.csv")} == {"true"}


def test_one_subjects_folder_says_nothing_of_the_others(study, done):
    for _ in range(2):
        cli(*again("detect", study / "a", done), "--overwrite")
    assert statuses(done) == dict.fromkeys("abc", "ok")


def test_another_model_needs_overwrite_unless_its_cohort_only_grew(cohort, study, done, tmp_path):
    before, other = contents(done), tmp_path / "other"
    cli("train", plain_copy(cohort, tmp_path / "site", "x", start=3), other, *TINY_OPTIONS)
    for scans in (study, tmp_path / "site"):
        assert "a, b, c would be lost" in cli("detect", scans, done, "--model", other, status=2)
    assert "none of them" in cli("train", study, other, *TINY_OPTIONS, status=2)
    assert contents(done) == before
    plain_copy(cohort, study, "d", start=3)
    cli("train", study, other, *TINY_OPTIONS)
    cli("detect", study, done, "--model", other, "--subjects", "a", status=2)
    cli("detect", study, done, "--model", other)
    assert statuses(done) == dict.fromkeys("abcd", "ok")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "."], "training.batch_size is 2 there but"),
        (["run", ".", *TINY_OPTIONS, "--contrasts", "flair"], "contrasts"),
        (["train", "model", *TINY_OPTIONS, "--seed", 1], "training.seed is 0 there but 1 here"),
        (["train", "model", *TINY_OPTIONS, "--subjects", "a,b"], "has 2 of them"),
    ],
)
def test_a_model_trained_otherwise_is_not_replaced(study, done, words, cause):
    before = contents(done)
    printed = cli(words[0], study, done / words[1], *words[2:], status=2)
    assert cause in printed and "--overwrite" in printed
    assert contents(done) == before


def test_run_does_not_replace_what_another_model_detected(study, out, model):
    cli("detect", study, out, "--model", model)
    before = contents(out)
    assert "another model" in cli("run", study, out, *TINY_OPTIONS, "--seed", 1, status=2)
    assert contents(out) == before


def test_a_newer_versions_results_are_left_alone(study, done):
    (done / "run.json").write_text('{"format_version": 99}')
    before = contents(done)
    assert "newer version" in cli(*again("detect", study, done), status=2)
    assert contents(done) == before


def test_a_subject_that_is_added_needs_no_option(cohort, study, done):
    plain_copy(cohort, study, "d", start=3)
    cli(*again("run", study, done))
    assert [row["trained_on"] for row in table(done / "subjects.csv")] == ["true"] * 4


@pytest.mark.parametrize("linked", [False, True])
def test_an_exported_map_that_the_study_names_is_left_alone(study, done, linked):
    region = done / "subjects/a/a_region.nii.gz"
    if linked:
        (study / "a/brain_mask.nii.gz").symlink_to(region)
    else:
        study = write_list(study / "list.csv", study, brain_mask=[region, "", ""])
    before = contents(done)
    assert "a_region.nii.gz" in cli(*again("detect", study, done), "--overwrite", status=2)
    assert contents(done) == before


def test_evaluating_some_subjects_says_so(study, done):
    assert "cover 1 of 3 subjects: a" in cli("evaluate", study, done, "--subjects", "a")
    metrics = json.loads((done / "metrics.json").read_text())
    assert (list(metrics["subjects"]), list(metrics["not_scored"])) == (["a"], ["b", "c"])


def test_people_who_trained_the_starting_model_are_not_held_out(study, out, model):
    cli("run", study, out, "--from", model, "--holdout", 0.34)
    assert [row["trained_on"] for row in table(out / "subjects.csv")] == ["true"] * 3


def test_an_undertrained_model_is_marked_on_screen_and_in_every_row(study, done):
    assert "undertrained" in cli(*again("run", study, done))
    assert ["undertrained" in row["flags"] for row in table(done / "subjects.csv")] == [True] * 3


def test_twins_are_named_in_their_rows(study, done, tmp_path):
    shutil.copytree(study / "a", tmp_path / "later/twin")
    cli(*again("detect", tmp_path / "later", done))
    notes = {row["subject"]: row["notes"] for row in table(done / "subjects.csv")}
    assert "same scan as twin" in notes["a"] and "same scan as a" in notes["twin"] and not notes["b"]


@pytest.mark.parametrize("manifest", [False, True])
def test_what_gets_passed_on_holds_no_absolute_path(study, out, tmp_path, manifest):
    home = tmp_path / "Jane Doe"
    home.mkdir()
    study = study.rename(home / "scans")
    (study / "b/t1.nii").write_bytes(b"junk")
    (study / "c/lesion_mask.nii").write_bytes(b"junk")
    (home / "lists").mkdir()
    cli(
        "run", write_list(home / "lists/list.csv", study) if manifest else study, out, *TINY_OPTIONS, status=1
    )
    assert "b/t1.nii" in table(out / "subjects.csv")[1]["message"]
    for name in ("report.html", "subjects.csv", "metrics.json", "run.json", "model/model.json"):
        assert not any(word in (out / name).read_text() for word in (tmp_path.name, "Jane Doe")), name
