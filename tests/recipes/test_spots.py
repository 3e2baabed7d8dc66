from dataclasses import replace

import numpy as np
import pytest
import torch

import rvae_mri
from rvae_mri.config import DecisionSettings, override
from rvae_mri.detector.plan import make_plan
from rvae_mri.inference.lesions import label_lesions
from rvae_mri.prepare import prepare
from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.recipes.scan import Scan
from rvae_mri.recipes.spots import _shell
from rvae_mri.simulate.synthetic import write_cohort
from tests.recipes.places import CPU, WHITE_MATTER, ball, changed, lesions


@pytest.fixture(scope="module")
def fine(tmp_path_factory):
    """A method, and a subject at 1 mm with no lesion."""
    folder = tmp_path_factory.mktemp("fine")
    write_cohort(folder, subjects=1, seed=1, spacing_mm=1.0, lesions="none")
    study = rvae_mri.load_study(folder)
    settings = make_plan(study, rvae_mri.load_settings("cpu", {"width": 4})).settings
    return DefaultMethod(settings, CPU), prepare(study[0], settings.preparation)


def with_spot(subject):
    spot = ball(subject, WHITE_MATTER, 1.2)
    return changed(subject, spot, flair=0.45), spot


@pytest.mark.parametrize("contrasts", [3, 1])
def test_a_spot_that_the_median_filter_wipes_out_is_found(fine, contrasts):
    method, subject = fine
    subject = replace(subject, contrasts=subject.contrasts[:contrasts], images=subject.images[:contrasts])
    spotted, spot = with_spot(subject)
    strength = method.evidence(Scan(spotted, method.settings.evidence, CPU))["bright"].strength
    assert strength[spot].max() < method.settings.decision.peak_z
    found = lesions(method, spotted)["bright"] & ~lesions(method, subject)["bright"]
    assert found[spot].any() and found.sum() < 3 * spot.sum()


def test_the_lesion_head_can_veto_a_spot(fine):
    method, subject = fine
    spotted, spot = with_spot(subject)
    scan = Scan(spotted, method.settings.evidence, CPU)
    evidence = method.evidence(scan)["bright"]
    doubted, believed = (
        decide(evidence, torch.full(spot.shape, head), scan, method.settings.decision)[spot].max()
        for head in (0.01, 0.9)
    )
    assert doubted < THRESHOLD < believed


@pytest.mark.parametrize(("radius_mm", "kept"), [(9, True), (18, False)])
def test_a_spot_is_kept_beside_a_plaque_and_dropped_beside_a_mass(fine, radius_mm, kept):
    method, subject = fine
    spotted, spot = with_spot(subject)
    mass = ball(subject, (30, 10, 25), radius_mm)
    found = lesions(method, changed(spotted, mass, flair=0.6))["bright"]
    assert found[mass].mean() > 0.9 and found[spot].any() == kept


@pytest.mark.parametrize(("adc", "kept"), [(-0.3, True), (0.8, False)])
def test_a_spot_on_dwi_needs_a_low_adc(fine, adc, kept):
    method, subject = fine
    spot = ball(subject, WHITE_MATTER, 1.2)
    diffusion = replace(subject, contrasts=("dwi", "adc"), images=subject.images[[0, 2]])
    method = DefaultMethod(override(method.settings, {"contrasts": "dwi,adc"}), CPU)
    assert lesions(method, changed(diffusion, spot, dwi=0.45, adc=adc))["bright"][spot].any() == kept


@pytest.mark.parametrize(
    "spacing_mm", [(1, 1, 1), (0.8, 0.8, 0.8), (1.26, 1.26, 5), (1.8, 1.8, 1.8), (1.5, 6, 1.5)]
)
def test_the_shell_surrounds_a_spot_at_any_fine_spacing(spacing_mm):
    settings = DecisionSettings()
    offsets = _shell(spacing_mm, *settings.spot_shell_mm)
    assert len(offsets) >= settings.spot_fewest and (np.abs(offsets).max(1) >= 2).mean() > 0.8


@pytest.mark.parametrize("deviation", [0, 0.1, 0.2])
def test_noise_makes_no_crowd_of_spots(fine, deviation):
    method, subject = fine
    noise = np.random.default_rng(0).normal(0, deviation, subject.brain.sum()).astype(np.float16)
    assert label_lesions(lesions(method, changed(subject, subject.brain, flair=noise))["bright"])[1] < 10
