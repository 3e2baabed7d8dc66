import numpy as np
import pytest
from scipy import stats

from rvae_mri.geometry import Volume, picked
from rvae_mri.scoring.histogram import ratio_steps
from rvae_mri.scoring.pooling import CohortScores
from rvae_mri.scoring.subject import score_subject

SHAPE = (10, 10, 10)
EVERYWHERE = np.ones(SHAPE, bool)


def layers(start, stop):
    mask = np.zeros(SHAPE, bool)
    mask[start:stop] = True
    return mask


def scored(found, truth, region=EVERYWHERE, ignored=None):
    return score_subject(found.astype(np.float32), Volume(found, np.eye(4)), region, truth, ignored, {})


def figures(subjects, people=None):
    cohort = CohortScores()
    for person, subject in zip(people or range(len(subjects)), subjects, strict=True):
        cohort.add(str(person), subject)
    return cohort.figures()


def test_ignored_voxels_count_neither_way():
    result = figures([scored(layers(0, 4), layers(0, 2), ignored=layers(2, 4))])
    assert [result[name] for name in ("voxel_auprc", "subject_dice", "whole_mask_dice")] == [1, 1, 1]


def test_lesion_outside_the_analysed_voxels_counts_as_missed():
    result = figures([scored(layers(0, 2), layers(0, 6), region=layers(0, 2) | layers(8, 10))])
    dices = ("subject_dice", "whole_mask_dice", "best_dice", "subject_dice_at_best_cut")
    assert [result[name] for name in dices] == [0.5] * 4
    assert (result["analysed_dice"], result["voxel_auprc"]) == (1, 1)
    assert result["volume_difference_ml"] == pytest.approx(0.4)
    assert result["true_ml_not_analysed"] == pytest.approx(0.4)


def test_a_brain_mask_that_leaves_out_the_whole_lesion_scores_nothing():
    result = figures([scored(layers(0, 0), layers(0, 6), region=layers(8, 10))])
    assert [result[name] for name in ("subject_dice", "best_dice", "lesion_f1")] == [0, 0, 0]


def test_false_alarms_on_an_empty_mask_count():
    result = figures([scored(layers(0, 2), layers(0, 2)), scored(layers(0, 2), layers(0, 0))])
    assert (result["subject_dice"], result["voxel_auprc"]) == (0.5, 0.5)
    assert (result["hd95_mm"], result["hd95_undefined_count"]) == (0, 1)


def test_intervals_match_scipys_bootstrap():
    subjects = [scored(layers(0, size), layers(0, 3)) for size in np.random.default_rng(0).integers(0, 9, 30)]
    dices = [subject.measures["dice"] for subject in subjects]
    expected = stats.bootstrap([dices], np.mean, method="percentile", random_state=1).confidence_interval
    result = figures(subjects)
    assert result["intervals"]["subject_dice"] == pytest.approx(list(expected), abs=0.015)
    low, high = result["intervals"]["voxel_auprc"]
    assert low < result["voxel_auprc"] < high


def test_more_visits_of_the_same_people_do_not_narrow_an_interval():
    subjects = [scored(layers(0, size), layers(0, 3)) for size in range(6)]
    once, thrice = figures(subjects), figures(subjects * 3, people=[*range(6)] * 3)
    assert thrice["intervals"]["subject_dice"] == pytest.approx(once["intervals"]["subject_dice"])


def test_one_person_gives_no_interval():
    assert set(figures([scored(layers(0, 2), layers(0, 3))])["intervals"].values()) == {None}


def test_two_groups_add_up_to_their_cohort():
    rng, groups, everyone = np.random.default_rng(0), [CohortScores(), CohortScores()], CohortScores()
    for person in range(5):
        heatmap, scan = rng.random((2, *SHAPE), np.float32) + layers(0, 3) / 2
        steps = ratio_steps(picked(scan, EVERYWHERE))
        baselines = {("flair", 3): steps} | ({("dwi", 3): steps} if person < 2 else {})
        scores = score_subject(
            heatmap, Volume(heatmap > 1, np.eye(4)), EVERYWHERE, layers(0, 3), None, baselines
        )
        for cohort in (groups[person >= 2], everyone):
            cohort.add(str(person), scores)
    assert (groups[0] + groups[1]).figures() == everyone.figures()
    assert [list(group.figures()["baselines"]) for group in groups] == [["flair", "dwi"], ["flair"]]
