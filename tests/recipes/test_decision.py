"""From evidence that is drawn by hand, so that each rule shows alone."""

import pytest
import torch

from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.evidence import Evidence
from rvae_mri.recipes.scan import Scan
from tests.recipes.places import CPU, ball

MASS, SPECK = (-38, -20, 34), (28, 22, 16)


@pytest.fixture(scope="module")
def heat(settings, healthy):
    scan = Scan(healthy[0], settings.evidence, CPU)

    def heat(z, head=None):
        z, one = torch.from_numpy(z).float(), torch.ones(scan.brain.shape)
        evidence = Evidence(z, z, change=0.08 * z, excuse=one, asymmetry=0 * one, bright_on="flair")
        return decide(evidence, None if head is None else head * one, scan, settings.decision).numpy()

    return heat


def test_a_ring_is_filled(heat, healthy):
    whole, core = ball(healthy[0], MASS, 24), ball(healthy[0], MASS, 11)
    found = heat(8 * (whole & ~core)) > THRESHOLD
    assert found[core].all() and found[whole].mean() > 0.98
    assert not found[~ball(healthy[0], MASS, 27)].any()


def test_a_speck_is_dropped_beside_a_mass_and_kept_without_it(heat, healthy):
    mass, speck = ball(healthy[0], MASS, 24), ball(healthy[0], SPECK, 3)
    assert speck.any() and (heat(6 * speck)[speck] > THRESHOLD).all()
    together = heat(6 * speck + 8 * mass)
    assert 0 < together[speck].max() < THRESHOLD < together[mass].min()


def test_the_edge_of_a_mass_is_drawn_further_down_its_slope_than_a_small_lesions(heat, healthy):
    def skirt_found(radius_mm):
        core, whole = ball(healthy[0], MASS, radius_mm), ball(healthy[0], MASS, radius_mm + 3)
        return (heat(6 * core + 2.25 * (whole & ~core))[whole & ~core] > THRESHOLD).mean()

    assert skirt_found(5) == 0 and skirt_found(22) > 0.95


def test_faint_evidence_is_ranked_but_is_no_lesion(heat, healthy):
    fainter, faint = ball(healthy[0], MASS, 8), ball(healthy[0], SPECK, 8)
    found = heat(1 * fainter + 2 * faint)
    assert 0 < found[fainter].max() < found[faint].min() <= found.max() < THRESHOLD


def test_the_lesion_head_can_veto_a_doubtful_lesion(heat, healthy, settings):
    lesion = ball(healthy[0], SPECK, 8)
    doubted, believed = (heat(1.2 * settings.decision.peak_z * lesion, head)[lesion] for head in (0.01, 0.99))
    assert doubted.max() < THRESHOLD < believed.min()
