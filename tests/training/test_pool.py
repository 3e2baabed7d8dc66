import pytest
import torch
from torch.nn.functional import pad

from rvae_mri.training.pool import Pool

CPU = torch.device("cpu")


def volume(*shape, seed=0):
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(seed)).half() + 1


def cut(volume, centre, plane):
    around = pad(volume.float(), [4] * 6)[(slice(None), *(slice(at, at + 9) for at in centre))]
    return around.movedim(plane + 1, 1)[:, 3:6]


@pytest.mark.parametrize("plane", range(3))
def test_patches_are_slices_with_zeros_outside(plane):
    volumes, centre = [volume(5, 6, 7), volume(9, 4, 8, seed=1)], (4, 0, 5)
    pool = Pool(2, 600, 2, [plane], CPU)
    for one in volumes:
        pool.add(one, torch.tensor([centre]))
    patches = pool.draw(40, (3, 9, 9), torch.Generator().manual_seed(0), mirror=True)
    mirrored = [cut(one.flip(1), (one.shape[1] - 1 - centre[0], *centre[1:]), plane) for one in volumes]
    expected = [cut(one, centre, plane) for one in volumes] + mirrored
    matches = torch.tensor([[torch.equal(patch, option) for option in expected] for patch in patches])
    assert matches.any(1).all()
    assert matches.any(0).all()


def test_a_cleared_pool_forgets_its_volumes():
    pool = Pool(2, 100, 2, [2], CPU)
    for _ in range(2):
        pool.add(volume(3, 3, 3), torch.ones(1, 3, dtype=torch.long))
    pool.clear()
    pool.add(torch.full((2, 3, 3, 3), 7.0), torch.ones(1, 3, dtype=torch.long))
    assert (pool.draw(20, (1, 3, 3), torch.Generator(), mirror=False) == 7).all()
