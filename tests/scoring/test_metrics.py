import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from rvae_mri.scoring.histogram import Histogram, ratio_steps
from rvae_mri.scoring.metrics import ScoreHistograms, VoxelScores

SCALES = {
    "plain": lambda x: x,
    "tiny": lambda x: x * 1e-30,
    "offset": lambda x: 1e4 + x / 10,
    "heavy tail": lambda x: np.exp(8 * x),
    "saturated": lambda x: 1 / (1 + np.exp(-5 * x)),
    "mostly zero": lambda x: np.maximum(x - 2, 0),
    "few levels": np.round,
    "reversed": np.negative,
    "constant": np.zeros_like,
}


def cohort(subjects, voxels, scale=SCALES["plain"]):
    rng = np.random.default_rng(0)
    for _ in range(subjects):
        truth = rng.random(voxels) < rng.choice([0, 0.003, 0.1])
        yield scale(rng.normal(rng.normal(0, 0.3), 1, voxels) + 2.5 * truth).astype(np.float32), truth


def pooled(subjects):
    scores = VoxelScores()
    for subject in subjects:
        scores.add(*subject)
    return scores


def assert_matches_sklearn(subjects):
    values, truth = map(np.concatenate, zip(*subjects, strict=True))
    precision, recall, _ = metrics.precision_recall_curve(truth, values)
    curve = pooled(subjects).curve()
    assert curve.auroc == pytest.approx(metrics.roc_auc_score(truth, values), abs=2e-4)
    assert curve.auprc == pytest.approx(metrics.average_precision_score(truth, values), abs=2e-4)
    best = (2 * precision * recall / (precision + recall + 1e-12)).max()
    assert curve.best_dice == pytest.approx(best, abs=2e-4)


@pytest.mark.parametrize("scale", SCALES)
def test_matches_sklearn_whatever_the_scale(scale):
    assert_matches_sklearn(list(cohort(8, 25_000, SCALES[scale])))


def test_hundreds_of_subjects_do_not_drift():
    assert_matches_sklearn(list(cohort(300, 2000)))


def test_memory_held_is_a_small_part_of_the_voxels():
    tracemalloc.start()
    scores = pooled(cohort(60, 200_000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(scores) == 60
    assert held < 60 * 200_000 * 4 / 8


def test_dice_of_each_subject_at_the_best_cut():
    subjects = list(cohort(8, 25_000))
    scores = pooled(subjects)
    cut = scores.curve().best_cut
    expected = [metrics.f1_score(truth, values >= cut, zero_division=1) for values, truth in subjects]
    np.testing.assert_allclose(scores.subject_dice(cut), expected, atol=2e-3)


@pytest.mark.parametrize("scale", ["plain", "mostly zero"])
def test_subject_curves_add_up_to_the_pooled_one(scale):
    scores = pooled(cohort(8, 25_000, SCALES[scale]))
    each, whole = scores.subject_curves(), scores.curve()
    summed = type(each)(each.cuts, each.hits.sum(0), each.false_alarms.sum(0))
    assert (summed.auroc, summed.auprc) == pytest.approx((whole.auroc, whole.auprc), abs=2e-3)


def test_figures_are_undefined_without_a_lesion():
    curve = pooled([(np.arange(5), np.zeros(5))]).curve()
    assert np.isnan([curve.auroc, curve.auprc, curve.best_dice]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_scores_must_be_finite(bad):
    with pytest.raises(ValueError, match="finite"):
        VoxelScores().add(np.array([0, bad, 1]), np.zeros(3, bool))


@pytest.mark.parametrize("sign", [1, -1])
def test_counted_ratios_score_as_sorted_ones_do(sign):
    subjects, counted = list(cohort(8, 20_000, lambda x: sign + x / 5)), VoxelScores()
    subjects[0][0][:2] = 1e9, -1e9
    for ratios, truth in subjects:
        steps = ratio_steps(ratios)
        counted.include(ScoreHistograms(*map(Histogram.of_steps, (steps[truth], steps[~truth]))))
    found, exact = counted.curve(), pooled(subjects).curve()
    assert (found.auroc, found.auprc, found.best_dice) == pytest.approx(
        (exact.auroc, exact.auprc, exact.best_dice), abs=5e-4
    )
