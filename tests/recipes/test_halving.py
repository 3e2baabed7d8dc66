import numpy as np
import pytest
import torch

from rvae_mri.geometry import Grid
from rvae_mri.recipes.halving import Halving

SPACINGS_MM = [(1, 1, 1), (0.9, 1.2, 5), (2, 2, 2)]


def halved(shape, spacing_mm):
    grid = Grid(shape, np.diag([*spacing_mm, 1.0]))
    return grid, Halving(grid, 1.3)


@pytest.mark.parametrize("spacing_mm", SPACINGS_MM)
@pytest.mark.parametrize("shape", [(7, 8, 9), (8, 1, 2)])
def test_both_grids_agree_on_where_a_voxel_is(shape, spacing_mm):
    grid, halving = halved(shape, spacing_mm)
    fine, coarse = (torch.from_numpy(each.positions_mm()) for each in (grid, halving.grid))
    torch.testing.assert_close(halving.enlarge(coarse), fine)
    inner = (slice(None), slice(1, -1), slice(1, -1), slice(1, -1))
    for shrunk in (halving.shrink(fine), halving.pick(fine)):
        assert shrunk.shape == coarse.shape
        torch.testing.assert_close(shrunk[inner], coarse[inner])


def test_a_peak_of_one_voxel_is_kept_wherever_it_lies():
    _, halving = halved((3, 4, 5), (1, 1, 1))
    assert halving.peak(torch.eye(60).view(60, 3, 4, 5)).amax((1, 2, 3)).eq(1).all()


@pytest.mark.parametrize("spacing_mm", SPACINGS_MM)
@pytest.mark.parametrize("deviation_mm", [2, 6])
def test_a_blur_on_the_coarse_grid_widens_a_cube_by_its_deviation(spacing_mm, deviation_mm):
    grid, halving = halved((70, 71, 9), spacing_mm)
    cube, x_mm = torch.zeros(grid.shape), torch.from_numpy(grid.positions_mm()[0])
    cube[30:40, 31:41] = 1

    def variance(weights):
        return x_mm.flatten().cov(correction=0, aweights=weights.flatten())

    blurred = halving.enlarge(halving.blur(halving.shrink(cube), deviation_mm))
    assert float(blurred.sum()) == pytest.approx(float(cube.sum()), rel=1e-3)
    assert float(variance(blurred) - variance(cube)) == pytest.approx(deviation_mm**2, rel=0.03)
