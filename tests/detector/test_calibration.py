import numpy as np

from rvae_mri.detector.calibration import choose_threshold

NOISE = np.random.default_rng(0).normal(size=50_000)


def test_the_threshold_falls_between_healthy_tissue_and_lesions():
    scores = np.concatenate([(0.1 * NOISE).clip(0), 2 + 0.1 * NOISE[:2000]])
    assert (scores > choose_threshold(scores, from_head=False)).sum() in range(2000, 2100)


def test_without_lesions_the_threshold_stays_above_healthy_tissue():
    residual, head = (5 * NOISE).clip(0), abs(0.05 * NOISE)
    assert (residual > choose_threshold(residual, from_head=False)).mean() < 0.002
    assert head.max() < choose_threshold(head, from_head=True)


def test_a_blank_heatmap_has_a_finite_threshold():
    assert choose_threshold(np.zeros(9), from_head=False) == 0
