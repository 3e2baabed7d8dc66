from dataclasses import replace

import pytest

from rvae_mri.config import override
from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.recipes.examples import suspects
from rvae_mri.recipes.scan import Scan
from tests.recipes.places import ABOVE_THE_ORBIT, CPU, WHITE_MATTER, ball, changed, lesions, mirrored


def surveyed(settings, cohort):
    method = DefaultMethod(settings, CPU)
    method.survey(map(method.describe, cohort))
    return method


def orbits(prepared):
    return ball(prepared, ABOVE_THE_ORBIT, 8), ball(prepared, mirrored(ABOVE_THE_ORBIT), 8)


def test_an_artefact_on_both_sides_of_everybody_is_excused_and_a_lesion_there_is_not(settings, healthy):
    cohort = [changed(one, sum(orbits(one)) > 0, flair=0.4) for one in healthy]
    method, (left, right) = surveyed(settings, cohort), orbits(healthy[0])
    assert not any(lesions(method, one)["bright"].any() for one in cohort)
    assert lesions(surveyed(settings, healthy), changed(healthy[0], left, flair=0.4))["bright"].any()
    found = lesions(method, changed(healthy[0], left, flair=1.0))["bright"]
    assert found[left].mean() > 0.7 and not found[right].any()


def test_what_is_usual_in_the_cohort_lowers_the_evidence_where_the_mirror_does_not(settings, healthy):
    left, _ = orbits(healthy[0])
    scan = Scan(changed(healthy[0], left, flair=0.4), settings.evidence, CPU)
    cohorts = (healthy, [changed(one, sum(orbits(one)) > 0, flair=0.4) for one in healthy])
    rare, usual = (
        surveyed(settings, each).evidence(scan)["bright"].excuse[left].median() for each in cohorts
    )
    assert usual > 1.5 * rare


def test_lesions_on_both_sides_of_deep_white_matter_are_not_excused(settings, healthy):
    def pair(one):
        return ball(one, WHITE_MATTER, 6) | ball(one, mirrored(WHITE_MATTER), 6)

    cohort = [changed(one, pair(one), flair=0.6) for one in healthy]
    assert lesions(surveyed(settings, cohort), cohort[0])["bright"][pair(cohort[0])].mean() > 0.7


@pytest.mark.parametrize("count", [1, 2, 3])
def test_what_is_usual_is_saved_only_from_three_subjects_up(settings, healthy, count):
    assert surveyed(settings, healthy[:count]).network.state_dict()["usual"].any() == (count == 3)


def test_in_a_cohort_of_one_a_lesion_is_found_and_loses_its_weight(settings, healthy):
    lesion = ball(healthy[0], WHITE_MATTER, 10)
    alone = changed(healthy[0], lesion, flair=0.6)
    scan = Scan(alone, settings.evidence, CPU)
    (bright, dark), (weight,) = suspects(scan, surveyed(settings, [alone]).evidence(scan), settings)
    assert weight[lesion].mean() < 0.05 < 0.95 < bright[lesion].mean()
    assert weight[alone.brain & ~lesion].mean() > 0.95 and not dark.any()


@pytest.mark.parametrize("count", [1, 3])
def test_nothing_is_found_in_a_cohort_with_no_lesion(settings, healthy, count):
    method = surveyed(settings, healthy[:count])
    for one in healthy[:count]:
        assert sum(mask.sum() for mask in lesions(method, one).values()) * one.grid.voxel_ml < 1


def test_a_cavity_is_found_beside_a_bright_lesion_and_none_is_sought_without_one(settings, healthy):
    method, cavity = surveyed(settings, healthy), ball(healthy[0], (30, -10, 28), 13)
    bright = changed(healthy[0], ball(healthy[0], WHITE_MATTER, 10), flair=0.6)
    assert lesions(method, bright).keys() == {"bright"}
    found = lesions(method, changed(bright, cavity, flair=-0.75, t1=-0.8, t2=1.2))
    assert found["dark"][cavity].mean() > 0.8 and found["bright"].any()


def test_a_flat_scan_has_no_suspects(settings, healthy):
    flat = replace(healthy[0], images=(healthy[0].images != 0).astype("float16"))
    scan = Scan(flat, settings.evidence, CPU)
    found, (weight,) = suspects(scan, DefaultMethod(settings, CPU).evidence(scan), settings)
    assert not found.any() and weight[scan.brain].mean() > 0.99


def test_a_bright_dwi_with_a_high_adc_is_no_stroke(settings, healthy):
    stroke, shining = ball(healthy[0], WHITE_MATTER, 9), ball(healthy[0], (28, 22, 16), 9)
    diffusion = replace(healthy[0], contrasts=("dwi", "adc"), images=healthy[0].images[[0, 2]])
    diffusion = changed(changed(diffusion, stroke, dwi=0.7, adc=-0.3), shining, dwi=0.7, adc=0.6)
    method = DefaultMethod(override(settings, {"contrasts": "dwi,adc"}), CPU)
    found = lesions(method, diffusion)["bright"]
    assert found[shining].mean() < 0.1 < 0.9 < found[stroke].mean()
