import torch

from rvae_mri.detector.calibration import choose_threshold

NOISE = torch.randn(50_000, generator=torch.Generator().manual_seed(0))


def test_the_cut_falls_between_healthy_tissue_and_lesions():
    scores = torch.cat([(0.1 * NOISE).clamp(min=0), 2 + 0.1 * NOISE[:2000]])
    assert (scores > choose_threshold(scores, from_head=False)).sum() in range(2000, 2100)


def test_without_lesions_the_cut_stays_above_healthy_tissue():
    residual, head = (5 * NOISE).clamp(min=0), (0.05 * NOISE).abs()
    assert (residual > choose_threshold(residual, from_head=False)).float().mean() < 0.002
    assert head.max() < choose_threshold(head, from_head=True)


def test_a_blank_heatmap_has_a_finite_cut():
    assert choose_threshold(torch.zeros(9), from_head=False) == 0
