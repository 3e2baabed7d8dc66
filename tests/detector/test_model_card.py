import json
from dataclasses import replace

import nibabel as nib
import pytest

from rvae_mri import Detector, load_settings
from rvae_mri.errors import SettingsError
from rvae_mri.model_card import UNDERTRAINED, ModelCard
from rvae_mri.study import Source
from rvae_mri.study.identity import trained_on
from tests.detector.pinned import FORMAT_1

RELEASED_FINGERPRINT = "8acc7bfffed912459e13ef5afd8f2552377092274e925eb5135c507940f378e8"


def test_a_format_1_model_keeps_its_fingerprint_when_opened_and_saved_again(tmp_path):
    released = Detector.load(FORMAT_1, "cpu")
    released.save(tmp_path)
    assert released.fingerprint == ModelCard.read(tmp_path).fingerprint == RELEASED_FINGERPRINT


def test_the_fingerprint_outlives_a_new_setting_but_not_an_edited_one(detector, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:  # Saved by a version that had no such setting.
        dump = ModelCard.model_dump
        without = {"settings": {"training": {"compile"}}}
        earlier.setattr(ModelCard, "model_dump", lambda self, **how: dump(self, exclude=without, **how))
        detector.save(tmp_path)
    fields = json.loads((tmp_path / "model.json").read_text())
    assert "compile" not in fields["settings"]["training"]
    assert ModelCard.read(tmp_path).fingerprint == detector.fingerprint
    fields["settings"]["scoring"]["median_voxels"] = [7, 7, 7]
    (tmp_path / "model.json").write_text(json.dumps(fields))
    assert ModelCard.read(tmp_path).fingerprint != detector.fingerprint


def test_a_saved_model_is_the_same_whatever_the_subjects_are_called(detector, quickly, study, tmp_path):
    named = [replace(s, id=f"Doe{s.id}", person=f"Jane{s.id}") for s in study]
    broken = replace(study[0], id="Roe", person="Roe", problems=("Roe has no T2.",))
    other = quickly(replace(study, subjects=(*named, broken)))
    assert list(other.training.failed) == ["Roe"]
    other.save(tmp_path / "named")
    detector.save(tmp_path / "numbered")
    assert (tmp_path / "named/model.json").read_text() == (tmp_path / "numbered/model.json").read_text()


def test_people_are_known_by_their_scans_also_through_fine_tuning(quickly, study, tmp_path):
    quickly(study[1:2], start_from=quickly(study[:1])).save(tmp_path)
    training = ModelCard.read(tmp_path).training
    assert [trained_on(training, subject, study) for subject in study] == [True, True, False, False]
    later_visit = replace(study[2], person=study[0].person)
    assert trained_on(training, later_visit, study)
    nib.save(nib.as_closest_canonical(nib.load(study[0].images["flair"].path)), tmp_path / "copy.nii.gz")
    converted = replace(study[0], id="x", person="x", images={"flair": Source(tmp_path / "copy.nii.gz")})
    assert trained_on(training, converted, ())


def test_a_format_1_model_was_asked_for_what_it_did_not_derive():
    card = ModelCard.read(FORMAT_1)
    asked = {k: v for k, v in card.training.requested.items() if v not in ("auto", [])}
    assert card.differences(load_settings("default", asked), None) == []
    assert card.differences(load_settings("default", asked | {"training.steps": "auto"}), None) == [
        "training.steps is 18 there but auto here"
    ]


def test_a_few_steps_mark_every_result_unless_the_start_was_trained(detector, quickly, study, tmp_path):
    assert UNDERTRAINED in detector.detect(study[0], cache=str(tmp_path)).flags
    assert len(list(tmp_path.iterdir())) == 1
    record = detector.training.model_copy(update={"undertrained": False})
    trained = replace(detector, card=detector.card.model_copy(update={"training": record}))
    assert UNDERTRAINED not in quickly(study[:1], start_from=trained).detect(study[0]).flags


@pytest.mark.parametrize("beta", [0.1, "auto"])
def test_kl_with_a_beta_is_refused_before_any_scan_is_read(quickly, study, tmp_path, beta):
    unreadable = replace(study[0], images={"flair": Source(tmp_path / "absent.nii")})
    with pytest.raises(SettingsError, match="no exponent"):
        quickly(replace(study, subjects=(unreadable,)), divergence="kl", beta=beta)
