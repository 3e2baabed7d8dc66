import pytest
import torch
from rvae_mri.recipes.deviation import deviation
from rvae_mri.recipes.suspicion import suspect

BRAIN = torch.ones(40, 30, 30, dtype=torch.bool)
LEFT, RIGHT = (slice(4, 12), slice(10, 18), slice(10, 18)), (slice(28, 36), slice(10, 18), slice(10, 18))


def scan(*changes):
    images = 1 + 0.1 * torch.randn(1, *BRAIN.shape, generator=torch.Generator().manual_seed(0))
    for box, change in changes:
        images[0][box] += change
    return images


def judged(images, contrasts, polarity="bright", head=None):
    return suspect(deviation(images, BRAIN, contrasts.split(), polarity, (2, 2, 2)), BRAIN, head, (2, 2, 2))


@pytest.mark.parametrize("contrast", ["flair", "dwi"])
def test_a_bright_lesion_loses_its_weight_and_the_rest_keeps_it(contrast):
    found = judged(scan((LEFT, 0.5), (RIGHT, -0.5)), contrast)
    assert found.weight[LEFT].mean() < 0.05 < 0.95 < found.lesion[LEFT].mean()
    assert found.weight[20:].mean() > 0.95


def test_dark_on_one_side_is_a_lesion_and_dark_on_both_is_fluid():
    assert judged(scan((LEFT, -0.5)), "t1", "dark").lesion[LEFT].mean() > 0.9
    assert judged(scan((LEFT, -0.5), (RIGHT, -0.5)), "t1", "dark").lesion[LEFT].mean() < 0.1


def test_the_head_adds_suspects_but_cannot_clear_a_certain_one():
    head = torch.zeros(BRAIN.shape)
    head[RIGHT] = 1
    found = judged(scan((LEFT, 0.5)), "flair", head=head)
    assert min(found.lesion[LEFT].mean(), found.lesion[RIGHT].mean()) > 0.95


def test_a_flat_scan_has_no_suspects():
    found = judged(torch.ones(1, *BRAIN.shape), "flair", "both")
    assert found.weight.min() > 0.99


def test_a_bright_dwi_needs_a_low_adc():
    found = judged(torch.cat([scan((LEFT, 0.5), (RIGHT, 0.5)), scan((LEFT, -0.4))]), "dwi adc")
    assert found.lesion[RIGHT].mean() < 0.1 < 0.9 < found.lesion[LEFT].mean()
