import torch

from rvae_mri.simulate.outliers import add_outliers

BRAIN = torch.zeros(50, 1, 64, 64, dtype=torch.bool)
BRAIN[10:, :, 8:56, 8:56] = True
SLICES = BRAIN.float().repeat(1, 3, 1, 1)


def outliers(*kinds, fraction=0.1, seed=0):
    return add_outliers(SLICES, BRAIN, kinds, fraction, torch.Generator().manual_seed(seed))


def test_the_set_share_of_brain_slices_changes_and_only_inside_the_brain():
    changed, mask = outliers("blobs", "dropout")
    assert mask.any((1, 2, 3)).sum() == 4
    assert torch.equal((changed != SLICES).any((1, 2, 3)), mask.any((1, 2, 3)))
    assert not (changed * ~BRAIN).any()


def test_bands_are_dark_and_five_pixels_thick():
    changed, mask = outliers("dropout", fraction=1)
    assert mask.any(2).sum(2).max() == mask[10:].any(2).sum(2).median() == 5
    assert torch.equal(changed[:, :1] < SLICES[:, :1], mask)


def test_a_blobs_mask_is_its_half_height():
    changed, mask = outliers("blobs", fraction=1)
    added = (changed - SLICES)[:, :1]
    assert torch.equal(added > added.amax((2, 3), keepdim=True) / 2, mask)


def test_the_seed_decides():
    assert torch.equal(outliers("blobs")[0], outliers("blobs")[0])
    assert not torch.equal(outliers("blobs")[0], outliers("blobs", seed=1)[0])
