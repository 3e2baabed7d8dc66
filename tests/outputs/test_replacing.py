"""What the user changed is kept, what is damaged is made again, and options are remembered."""

import json
import shutil
from dataclasses import replace

import pytest

from rvae_mri.detector import Detector
from rvae_mri.outputs.folder import MAPS, Map
from tests.workflows.support import (
    TINY_OPTIONS,
    cli,
    contents,
    fill_disk,
    maps,
    mask_file,
    paint,
    plain_copy,
    read_map,
    rewrite,
    statuses,
    table,
    volumes,
)


@pytest.fixture
def detect(study, done):
    return lambda *words, **how: cli("detect", study, done, "--model", done / "model", *words, **how)


@pytest.mark.parametrize("then", ["threshold", "subject", "image", "report", "overwrite"])
def test_a_mask_edited_in_place_is_kept(cohort, study, done, detect, then):
    edit = paint(mask_file(done, "a"))
    (done / "review.csv").write_text("subject;decision\na;accept")
    if then == "subject":
        cli("run", plain_copy(cohort, study, "d", start=3), done, *TINY_OPTIONS)
    elif then == "report":
        cli("report", done)
    elif then == "image":
        shutil.copyfile(study / "b/t1.nii", study / "a/localiser.nii")
        detect()
    else:
        detect(*{"threshold": ["--threshold", 0.2], "overwrite": ["--overwrite"]}[then])
    assert mask_file(done, "a", "_edited").read_bytes() == edit
    threshold = json.loads((done / "subjects/a/a_result.json").read_text())["threshold"]
    assert (read_map(done, "a", "mask") == (read_map(done, "a", "heatmap") > threshold)).all()
    assert (done / "review.csv").read_text() == "subject;decision\na;accept"


def test_evaluate_scores_the_automatic_mask(study, done):
    before = json.loads((done / "metrics.json").read_text())
    rewrite(mask_file(done, "a"), lambda data: data * 0)
    cli("evaluate", study, done)
    assert json.loads((done / "metrics.json").read_text()) == before


def test_a_second_edit_never_replaces_the_first_and_both_outlive_their_subject(study, done, detect):
    first = paint(mask_file(done, "a"))
    cli("report", done)
    second = paint(mask_file(done, "a"), corner=4)
    shutil.rmtree(study / "a")
    detect("--overwrite")
    kept = {path.name: path.read_bytes() for path in (done / "subjects/a").iterdir()}
    assert kept == {"a_mask_edited.nii.gz": first, "a_mask_edited_2.nii.gz": second}


def test_a_mask_that_was_only_saved_again_is_no_edit(done):
    before = maps(done)
    rewrite(mask_file(done, "a"), lambda data: data)
    cli("report", done)
    assert maps(done) == before


def test_other_files_that_were_saved_over_are_kept_too(done, detect):
    before, region = maps(done), paint(done / "subjects/b/b_region.nii.gz")
    (done / "subjects.csv").write_text("subject,my score\na,3")
    detect()
    assert (done / "subjects/b/b_region_edited.nii.gz").read_bytes() == region
    assert (done / "subjects_edited.csv").read_text() == "subject,my score\na,3"
    assert before.items() < maps(done).items() and len(statuses(done)) == 3


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("mask.nii.gz", []),
        ("view-scan.js", []),
        ("view-lesions.js", []),
        ("anatomy.npz", []),
        ("heatmap.nii.gz", ["b"]),
    ],
)
def test_a_truncated_file_is_made_again(done, detect, network_runs, name, runs):
    before, path = maps(done), done / f"subjects/b/b_{name}"
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    detect()
    assert (maps(done), path.read_bytes(), network_runs) == (before, whole, runs)


@pytest.mark.parametrize("writes", range(6))
def test_a_full_disk_is_one_line_and_costs_no_map(done, detect, monkeypatch, writes):
    before = maps(done)
    with monkeypatch.context() as patch:
        fill_disk(patch.setattr, writes)
        assert (
            detect("--threshold", 0.2, "--workers", 1, status=2)
            .splitlines()[-1]
            .startswith("Error: No space")
        )
    changed = {name for name, _ in before.items() - maps(done).items()}
    assert changed in (set(), {"subjects/a/a_mask.nii.gz", "subjects/a/a_kinds.nii.gz"})
    detect("--threshold", "auto")
    assert maps(done) == before


def test_the_folder_has_one_threshold_until_it_is_changed(cohort, study, done, detect):
    before = volumes(done)
    detect("--threshold", 0.2, "--subjects", "a")
    plain_copy(cohort, study, "d", start=3)
    detect()
    assert [row["threshold"] for row in table(done / "subjects.csv")] == ["0.2"] * 4
    cli("run", study, done, *TINY_OPTIONS)
    assert [row["threshold"] for row in table(done / "subjects.csv")] == ["0.2"] * 4
    shutil.rmtree(study / "d")
    cli("run", study, done, *TINY_OPTIONS, "--threshold", "auto", "--overwrite")
    assert volumes(done) == before


def test_a_shard_with_another_threshold_does_not_mix_the_table(done, detect):
    detect("--threshold", 0.2, "--shard", "0/2")
    assert statuses(done) == {"a": "ok", "b": "failed", "c": "ok"}
    detect("--shard", "1/2")
    assert [row["threshold"] for row in table(done / "subjects.csv")] == ["0.2"] * 3


def test_a_new_map_is_one_row_and_older_results_stay_good(study, done, detect, monkeypatch):
    original = Detector.detect_prepared

    def with_extra(self, *arguments, **options):
        found = original(self, *arguments, **options)
        return replace(found, volumes=found.volumes | {"extra": found.volumes["mask"]})

    monkeypatch.setattr(Detector, "detect_prepared", with_extra)
    monkeypatch.setitem(MAPS, "extra", Map(required=False, labels=True))
    rewrite(study / "a/flair.nii", lambda data: data * 2)
    assert "Up to date already: 2 of 3" in detect()
    (extra,) = contents(done, "**/*extra*").values()
    assert [extra] == list(contents(done, "**/a_mask*").values())
    detect("--threshold", 0.2)
    assert list(contents(done, "**/*extra*").values()) == [extra]
