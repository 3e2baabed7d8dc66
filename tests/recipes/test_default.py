from dataclasses import replace

import pytest
import torch
from torch import Generator
from torch.nn.functional import logsigmoid

from rvae_mri.recipes.default import DefaultMethod, LesionBatch, head_loss
from rvae_mri.recipes.examples import SLICES, Patches, _patch
from tests.recipes.places import CPU

LOGIT = 2 * torch.randn(2, 2, 32, 32, generator=Generator().manual_seed(0))
LOG_P, LOG_NOT_P = logsigmoid(LOGIT), logsigmoid(-LOGIT)


def labelled(simulated=(0, 0), suspected=(0, 0), weight=1.0):
    def filled(*values):
        return torch.tensor(values).float().view(1, -1, 1, 1).repeat(2, 1, 32, 32)

    return LesionBatch(None, None, None, filled(*simulated), filled(*suspected), filled(weight))


def slope_in_the_middle(batch):
    """Far from the patch's edge, past which a mass counts as ending."""
    logit = LOGIT.clone().requires_grad_()
    head_loss(logit, batch, trust=0.6).backward()
    return logit.grad[..., 8:24, 8:24] * LOGIT[:, 0].numel()


@pytest.mark.parametrize(
    ("batch", "positive", "negative"),
    [
        (labelled(weight=0.7), (0, 0), (0.7, 0.7)),
        (labelled(simulated=(1, 0)), (1, 0), (0, 1)),
        (labelled(suspected=(0, 1), weight=0), (0, 0.6), (0.5, 0)),
        (labelled(simulated=(0.8, 0), suspected=(1, 0), weight=0.5), (0.8, 0), (0.1, 0.5)),
    ],
)
def test_the_heads_loss_pulls_as_its_formula_does_inside_a_mass(batch, positive, negative):
    positive, negative = (torch.tensor(each).view(2, 1, 1) for each in (positive, negative))
    slope = -positive * (1 - LOGIT.sigmoid()) + negative * LOGIT.sigmoid()
    torch.testing.assert_close(slope_in_the_middle(batch), slope[..., 8:24, 8:24])


def test_a_speck_counts_twice():
    batch = labelled(weight=0)
    batch.simulated[0, 0, 16, 16] = 1
    total = head_loss(LOGIT, batch, trust=0.6) * LOGIT[:, 0].numel()
    torch.testing.assert_close(total, -2 * LOG_P[0, 0, 16, 16], rtol=0.01, atol=0)


def test_healthy_tissue_costs_its_cross_entropy():
    torch.testing.assert_close(head_loss(LOGIT, labelled(), trust=0.6), -LOG_NOT_P.sum(1).mean())


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("plane", range(3))
def test_patches_are_slices_with_zeros_outside(plane, mirrored):
    volume, centre = 1 + torch.rand(2, 5, 6, 7, generator=Generator().manual_seed(0)), [4, 0, 5]
    around = torch.nn.functional.pad(volume, [4] * 6)[(slice(None), *(slice(at, at + 9) for at in centre))]
    expected = (around.flip(1) if mirrored else around).movedim(plane + 1, 1)[:, 3:6]
    assert _patch(volume, centre, plane, mirrored, (3, 9, 9)).equal(expected)


def test_a_batch_drops_contrasts_but_never_all_and_invents_none(settings, healthy):
    method = DefaultMethod(settings, CPU)
    without_t1 = replace(healthy[0], contrasts=("flair", "t2"), images=healthy[0].images[[0, 2]])
    patches = method.patches(without_t1, 200, Generator().manual_seed(0))
    batch = method.batch(Patches(*(part.float() for part in patches)), Generator().manual_seed(0))
    present = batch.present.flatten(1)
    assert {tuple(row) for row in present.int().tolist()} == {(1, 0, 1), (1, 0, 0), (0, 0, 1)}
    assert batch.painted[:, SLICES // 2 : 3 * SLICES : SLICES].any((2, 3)).equal(present)
    assert batch.painted.isfinite().all()
