import json
import shutil

import pytest

from rvae_mri.model_card import ModelCard
from rvae_mri.study import load_study
from tests.workflows.support import TINY_OPTIONS, bids_copy, cli, contents, mask_file, paint, statuses

MASK = "sub-01/ses-2/anat/sub-01_ses-2_label-L_desc-rvae_mask"


@pytest.fixture
def bids(cohort, tmp_path):
    return bids_copy(cohort, tmp_path / "bids")


def test_participant_jobs_share_one_model_and_the_group_level_scores_them(bids):
    out = bids / "derivatives/rvae-mri"
    truths = [subject.lesion_mask for subject in load_study(bids)]
    cli("bids", bids, out, "participant", "--participant-label", "01", *TINY_OPTIONS)
    assert [path.name for path in out.glob("sub-*")] == ["sub-01"]
    assert ModelCard.read(out / "rvae-mri/model").training.subject_count == 3
    printed = cli("bids", bids, out, "participant", "--participant_label", "sub-02", *TINY_OPTIONS)
    assert "not trained again" in printed
    cli("bids", bids, out, "group")

    assert set(statuses(out / "rvae-mri").values()) == {"ok"}
    assert len(json.loads((out / "rvae-mri/metrics.json").read_text())["subjects"]) == 3
    assert [subject.lesion_mask for subject in load_study(bids)] == truths
    assert json.loads((out / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    ours = out / "rvae-mri/subjects/sub-01_ses-2/sub-01_ses-2_mask.nii.gz"
    assert (out / f"{MASK}.nii.gz").read_bytes() == ours.read_bytes()
    (source,) = json.loads((out / f"{MASK}.json").read_text())["Sources"]
    assert (bids / source.removeprefix("bids:raw:")).is_file()


def test_derivatives_stay_until_overwrite_deletes_those_of_a_subject_that_is_gone(bids, out, model):
    cli("bids", bids, out, "participant", "--model", model, "--participant-label", "01", "02")
    before = contents(out, "sub-*/**/*")
    assert len(before) == 3 * 8
    shutil.rmtree(bids / "sub-02")
    shutil.rmtree(bids / "derivatives/manual/sub-02")
    (bids / "sub-01/ses-2/anat/sub-01_ses-2_T1w.nii").write_bytes(b"")
    cli("bids", bids, out, "participant", "--model", model, status=1)
    assert contents(out, "sub-*/**/*") == before
    cli("bids", bids, out, "participant", "--model", model, "--overwrite", status=1)
    assert [path.name for path in out.glob("sub-*")] == ["sub-01"]


def test_a_job_with_other_options_replaces_nothing(bids, out, model):
    cli("bids", bids, out, "participant", "--participant-label", "01", *TINY_OPTIONS)
    before = contents(out)
    for options in ([*TINY_OPTIONS, "--seed", 1], ["--model", cli_model(bids, out.with_name("other"))]):
        printed = cli("bids", bids, out, "participant", *options, "--participant-label", "02", status=2)
        assert "--overwrite" in printed and contents(out) == before


def cli_model(bids, folder):
    cli("train", bids, folder, *TINY_OPTIONS, "--seed", 2)
    return folder


@pytest.mark.parametrize("sidecar_has_digest", [True, False])
def test_a_derivative_mask_that_was_edited_is_kept(bids, out, model, sidecar_has_digest):
    cli("bids", bids, out, "participant", "--model", model)
    assert str(bids.parent) not in (out / "dataset_description.json").read_text()
    for sidecar in [] if sidecar_has_digest else out.glob("sub-*/**/*.json"):
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"SHA256": None}))
    edit = paint(out / f"{MASK}.nii.gz")
    cli("bids", bids, out, "participant", "--model", model, "--threshold", 0.2)
    (kept,) = out.glob("**/*_edited*")
    assert (kept, kept.read_bytes()) == (mask_file(out / "rvae-mri", "sub-01_ses-2", "_edited"), edit)
    assert (out / f"{MASK}.nii.gz").read_bytes() == mask_file(out / "rvae-mri", "sub-01_ses-2").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["participant", "--participant-label", "03"], "no participant sub-03"),
        (["participant", "01"], "Unexpected argument 01"),
        (["participant", "--model", "m", "--steps", "5"], "--model is used as it is"),
        (["group"], "participant level first"),
    ],
)
def test_mistakes_are_named(bids, out, words, message):
    assert message in cli("bids", bids, out, *words, status=2)
    assert not out.exists()


def test_another_layout_is_refused(study, out):
    assert "not a BIDS data set" in cli("bids", study, out, "participant", status=2)
