from dataclasses import replace

import numpy as np
import pytest
import torch

import rvae_mri
from rvae_mri.detector.plan import make_plan
from rvae_mri.inference.lesions import label_lesions
from rvae_mri.prepare import prepare
from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.recipes.scan import Scan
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


def test_a_spot_is_dropped_beside_a_mass(fine):
    method, subject = fine
    spotted, spot = with_spot(subject)
    mass = ball(subject, (30, 10, 25), 18)
    found = lesions(method, changed(spotted, mass, flair=0.6))["bright"]
    assert found[mass].mean() > 0.9 and not found[spot].any()


@pytest.mark.parametrize("deviation", [0, 0.1, 0.2])
def test_noise_makes_no_crowd_of_spots(fine, deviation):
    method, subject = fine
    noise = np.random.default_rng(0).normal(0, deviation, subject.brain.sum()).astype(np.float16)
    assert label_lesions(lesions(method, changed(subject, subject.brain, flair=noise))["bright"])[1] < 10
