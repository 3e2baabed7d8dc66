import itertools
import logging
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from torch import Generator

import rvae_mri
from rvae_mri.config import override
from rvae_mri.detector import plan
from rvae_mri.detector.learning import CohortTask
from rvae_mri.detector.roster import Roster
from rvae_mri.errors import SettingsError, StudyError
from rvae_mri.inference.mask import DARK
from rvae_mri.model_card import flattened
from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.study import Source
from tests.detector.pinned import FORMAT_1

PAPER = {"preset": "paper", "spacing_mm": (4, 4, 4), "field_of_view": 48, "slices": 4, "hidden": 8}


def test_without_a_gpu_the_cpu_preset_is_chosen_and_said(caplog):
    with caplog.at_level(logging.INFO, "rvae_mri"):
        assert plan.starting_settings(None, {}, torch.device("cpu")) == rvae_mri.load_settings("cpu")
    assert "`cpu`" in caplog.text
    assert plan.starting_settings(None, {}, torch.device("cuda")) == rvae_mri.load_settings("default")


def test_nothing_is_left_open_in_a_model(detector):
    settings = detector.settings.model_dump()
    del settings["training"]["precision"], settings["preparation"]["bias"]
    assert "auto" not in str(settings)
    assert any("radius_mm" in note for note in detector.training.notes)


@pytest.mark.parametrize("preset", ["default", "cpu", "paper"])
def test_the_planner_leaves_nothing_open_and_keeps_what_was_asked(study, preset):
    planned = plan.make_plan(study, rvae_mri.load_settings(preset, {"median_voxels": (5, 5, 5)}))
    still_auto = {key for key, value in flattened(planned.settings.model_dump()).items() if value == "auto"}
    choices = {"training.precision", "preparation.bias"}  # "auto" is one of their values
    assert still_auto - choices == ({"lesions.radius_mm"} if preset == "paper" else set())  # it paints none
    assert planned.settings.preparation.contrasts == study.contrasts
    assert planned.settings.scoring.median_voxels == (5, 5, 5)
    assert "scoring.planes" in planned.derived and "scoring.median_voxels" not in planned.derived


def test_training_leaves_the_callers_random_state_alone(quickly):
    before = torch.get_rng_state()
    quickly()
    assert torch.equal(before, torch.get_rng_state())


def test_a_model_is_reused_only_while_it_is_current(detector, quickly, study):
    assert quickly(previous=detector) is detector
    assert quickly(previous=detector, seed=1).fingerprint != detector.fingerprint
    assert quickly(study[:3], previous=detector).fingerprint != detector.fingerprint


def test_a_subject_that_fails_is_recorded_and_changes_no_weight(detector, quickly, study):
    broken = replace(study[0], id="5", person="5", problems=(f"{study.root / '5'} has no T2.",))
    again = quickly(replace(study, subjects=(*study, broken)), previous=detector)
    assert again.method is detector.method
    assert (again.training.failed, detector.training.failed) == ({"5": "5 has no T2."}, {})


def test_a_threshold_beyond_the_heatmap_is_refused(detector, study):
    with pytest.raises(SettingsError, match="from 0 to 1"):
        detector.detect(study[0], threshold=50)


@pytest.mark.parametrize(
    "changes",
    [
        {"contrasts": "t2"},
        {"contrasts": "t1", "polarity": "both"},
        {"likelihood": "student_t", "divergence": "gamma", "beta": 0.1},
        {"head_weight": 0, "outlier_weights": False, "simulated_fraction": 0},
        {"spacing_mm": (4, 9, 4)},
        {"slices": 1},
        PAPER | {"kinds": "blobs,dropout"},
    ],
)
def test_one_subject_is_a_cohort_under_any_recipe(quickly, study, changes):
    found = quickly(study[:1], **changes).detect(study[1])
    heatmap, region = found.heatmap.get_fdata(), found.region.get_fdata() > 0
    assert np.isfinite(heatmap).all()
    assert heatmap[region].any()
    assert not heatmap[~region].any()


def test_what_is_derived_follows_the_scans(quickly, study):
    settings = quickly(study[:1], contrasts="t1", spacing_mm=(4, 9, 4)).settings
    assert (settings.lesions.polarity, settings.scoring.planes) == ("dark", ("coronal",))


def test_bernoulli_is_refused_for_scans(quickly):
    with pytest.raises(SettingsError, match="from 0 to 1"):
        quickly(likelihood="bernoulli")


def test_automatic_beta_is_saved_with_its_search(quickly, study, tmp_path):
    quickly(study[:1], beta="auto").save(tmp_path)
    card = rvae_mri.Detector.load(tmp_path, "cpu").card
    tried = [trial["beta"] for trial in card.training.beta_search["trials"]]
    assert len(tried) > 2
    assert card.settings.objective.beta in tried


def test_a_person_is_held_out_with_all_visits(quickly, study):
    visits = tuple(replace(s, person="ab"[i % 2]) for i, s in enumerate(study))
    training = quickly(replace(study, subjects=visits), holdout=0.5).training
    assert {training.subjects, training.held_out} == {("1", "3"), ("2", "4")}
    with pytest.raises(SettingsError, match="nobody"):
        quickly(study[:1], holdout=0.1)


def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(detector, study):
    before = {name: value.clone() for name, value in detector.method.network.state_dict().items()}
    tuned = rvae_mri.train(study[2:], start_from=detector, overrides={"seed": 5}, device="cpu")
    torch.testing.assert_close(detector.method.network.state_dict(), before, rtol=0, atol=0)
    for name, value in tuned.method.network.named_parameters():
        assert (value - before[name]).abs().max() < 0.01
    assert tuned.settings.training.steps == detector.settings.training.steps / 3
    assert tuned.training.started_from == detector.fingerprint != tuned.fingerprint
    with pytest.raises(SettingsError, match="contrasts is"):
        rvae_mri.train(study, start_from=detector, overrides={"contrasts": "flair"}, device="cpu")


def test_a_site_that_lacks_a_contrast_can_fine_tune_but_not_start_a_model_of_it(detector, quickly, study):
    site = replace(study, subjects=(replace(study[0], images={"flair": study[0].images["flair"]}),))
    tuned = quickly(site, start_from=detector)
    assert tuned.settings.preparation.contrasts == ("flair", "t1", "t2")
    assert tuned.training.started_from == detector.fingerprint != tuned.fingerprint
    with pytest.raises(StudyError, match="No subject has a t1 or t2"):
        quickly(site)


@pytest.mark.parametrize(
    ("contrasts", "own", "flagged"),
    [("flair,adc", "adc", True), ("adc", "adc", True), ("flair,t1", "t1", True), ("t1", "t1", False)],
)
def test_a_subject_whose_contrasts_hide_what_is_sought_is_flagged(quickly, study, contrasts, own, flagged):
    lacking = replace(study[1], images={own: study[1].images["t1"]})
    whole = replace(study[0], images={"flair": study[0].images["flair"], own: study[0].images["t1"]})
    detector = quickly(replace(study, subjects=(whole, lacking)), contrasts=contrasts)
    found = ["too few contrasts" in str(detector.detect(subject).flags) for subject in (whole, lacking)]
    assert found == [flagged and contrasts == own, flagged]


def test_with_no_lesion_head_a_subject_that_shows_no_bright_lesion_is_searched_for_dark_ones(quickly, study):
    swi = replace(study[1], images={"swi": study[1].images["t1"]})
    detector = quickly(replace(study, subjects=(study[0], swi)), head_weight=0, contrasts="flair,swi")
    assert detector.settings.lesions.polarity == "bright"
    assert set(np.unique(detector.detect(swi, threshold=0.01).volumes["kinds"].data)) == {0, DARK}


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_pool_has_an_equal_share_of_everybody_and_one_size(detector, study, cache, count):
    class Signed(DefaultMethod):
        def patches(self, prepared, count, generator):
            patches = super().patches(prepared, count, generator)
            return patches._replace(weight=torch.full_like(patches.weight, int(prepared.subject.id)))

    method = Signed(override(detector.settings, {"patches": 24, "steps": 1000}), detector.device)
    pool = CohortTask.of(method, Roster(study[:count], detector.settings.preparation, cache=cache)).pool
    drawn = pool.draw(600, Generator().manual_seed(0)).weight[:, 0, 0, 0]
    assert len(pool) == 24
    assert (drawn.long().bincount()[1:] / 600).tolist() == pytest.approx([1 / count] * count, abs=0.06)


def test_an_interrupted_training_resumes_to_the_same_model(detector, quickly, tmp_path):
    taken = []

    def stop_once(label, done, total):
        if label == "Training":
            taken.append(done)
            if taken == [1, 2, 3, 4]:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quickly(checkpoint=tmp_path / "state", progress=stop_once)
    assert quickly(checkpoint=tmp_path / "state", progress=stop_once).fingerprint == detector.fingerprint
    assert taken[4:] == [4, 5, 6]


def test_a_format_1_model_is_fine_tuned_as_the_network_that_it_is(study, cache, tmp_path):
    released = rvae_mri.Detector.load(FORMAT_1, "cpu")
    options = {"overrides": {"learning_rate": 1e-3}, "device": "cpu", "cache": cache}
    rvae_mri.train(study[:1], start_from=released, **options).save(tmp_path)
    tuned = rvae_mri.Detector.load(tmp_path, "cpu")
    before, after = (
        torch.cat([p.flatten() for p in m.method.network.parameters()]) for m in (released, tuned)
    )
    assert 0 < (after - before).abs().max() < 0.01
    assert tuned.training.started_from == released.fingerprint and not tuned.settings.network.anatomy
    heatmaps = [
        model.detect(study[0], cache=cache).heatmap.get_fdata().ravel() for model in (released, tuned)
    ]
    assert np.corrcoef(heatmaps)[0, 1] > 0.9


def test_a_scan_gives_the_same_map_in_all_48_orientations(quickly, study, tmp_path):
    # One step of the template fit is as quick to go wrong as ten.
    detector = quickly(study[:1], contrasts="flair", planes="axial", fit_steps=(1, 1, 1))
    upright = nib.as_closest_canonical(nib.load(study[0].images["flair"].path))
    expected = nib.as_closest_canonical(detector.detect(study[0]).heatmap).get_fdata()
    assert not np.allclose(expected, expected[::-1], atol=expected.max() / 10)
    for order, flips in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        turned = upright.as_reoriented(np.array([order, flips]).T)
        nib.save(turned, tmp_path / "flair.nii")
        found = detector.detect(replace(study[0], images={"flair": Source(tmp_path / "flair.nii")})).heatmap
        assert found.shape == turned.shape
        np.testing.assert_allclose(found.affine, turned.affine, atol=1e-4)
        np.testing.assert_allclose(nib.as_closest_canonical(found).get_fdata(), expected, atol=1e-6)
