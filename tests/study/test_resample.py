import itertools

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from rvae_mri.geometry import Grid, Volume
from rvae_mri.resample import resample


def centred(shape, matrix):
    return Grid(shape, nib.affines.from_matvec(matrix, -matrix @ (np.array(shape) - 1) / 2))


def ramp(grid):
    world = nib.affines.apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    return (world @ [1, -2, 3]).astype(np.float32)


TILT = Rotation.from_rotvec([0.1, 0.2, -0.15]).as_matrix()


@pytest.mark.parametrize("oblique", [False, True])
def test_a_ramp_keeps_its_world_values_under_random_affines(oblique):
    rng = np.random.default_rng(2)
    for _ in range(15):
        matrices = [np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3) for _ in range(2)]
        if oblique:
            matrices[0] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() + rng.normal(0, 0.02, (3, 3))
        source = centred((30, 31, 32), matrices[0] * rng.uniform(1.6, 3, 3))
        target = centred((7, 8, 9), matrices[1] * rng.uniform(0.5, 1.5, 3))
        np.testing.assert_allclose(
            resample(Volume(ramp(source), source.affine), target), ramp(target), atol=0.02
        )


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("tilt", [np.eye(3), TILT], ids=["parallel", "oblique"])
def test_enlarging_agrees_with_scipy(voxels, tilt, nearest):
    source, target = centred(voxels.shape, np.eye(3)), centred((9, 11, 7), tilt * 0.43)
    to_source = np.linalg.solve(source.affine, target.affine)
    to_source[:3, 3] += 0.0213
    result = resample(
        Volume(voxels, source.affine), Grid(target.shape, source.affine @ to_source), nearest=nearest
    )
    expected = ndimage.affine_transform(voxels, to_source, output_shape=target.shape, order=int(not nearest))
    assert np.isclose(result, expected, atol=0.01).mean() > 0.99  # all but near ties


@pytest.mark.parametrize("tilt", [np.eye(3), TILT], ids=["parallel", "oblique"])
def test_shrinking_averages_fine_detail(tilt):
    source = centred((41, 41, 41), np.eye(3))
    stripes = np.indices(source.shape)[2] % 2
    result = resample(Volume(stripes, source.affine), centred((5, 5, 5), tilt * [1, 1, 4]))
    np.testing.assert_allclose(result, 0.5, atol=0.02)


@pytest.mark.parametrize("part", [np.s_[1:, :-1, 2:4], np.s_[7::-1, 3:0:-1, 2::-1], np.s_[:1, 1:, :]])
def test_a_cropped_or_flipped_grid_gets_a_copy_of_the_voxels(voxels, part):
    image = nib.Nifti1Image(voxels, np.diag([1.0, 2, 3, 1]))
    wanted = image.slicer[part]

    result = resample(Volume(voxels, image.affine), Grid(wanted.shape, wanted.affine))

    np.testing.assert_array_equal(result, voxels[part].astype(np.float32))
    assert not np.shares_memory(result, voxels) and min(result.strides) > 0


@pytest.mark.parametrize("step", [0.4, 1.7])
def test_the_memory_order_changes_only_rounding(voxels, step):
    source, target = centred(voxels.shape, np.eye(3)), centred((9, 4, 11), np.diag([step, step, 1]))
    results = [resample(Volume(voxels, source.affine), target, order=order) for order in "CF"]
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5)


def test_shrinking_keeps_the_total(voxels):
    source, target = centred(voxels.shape, np.eye(3)), centred((4, 4, 4), np.diag([2, 2.5, 1.5]))
    total = resample(Volume(voxels, source.affine), target).sum() * target.voxel_ml
    assert total == pytest.approx(voxels.sum() * source.voxel_ml, rel=1e-5)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("tilt", [np.eye(3), TILT], ids=["parallel", "oblique"])
def test_axis_order_changes_nothing_even_at_ties(voxels, tilt, nearest):
    image = nib.Nifti1Image(voxels, centred(voxels.shape, np.eye(3)).affine)
    target = centred((5, 7, 5), tilt * 2)
    expected = resample(Volume(voxels, image.affine), target, nearest=nearest)
    for order, flips in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        turned = image.as_reoriented(np.column_stack([order, flips]))
        result = resample(Volume(np.asarray(turned.dataobj), turned.affine), target, nearest=nearest)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("tilt", [np.eye(3), TILT], ids=["parallel", "oblique"])
def test_outside_is_zero_and_the_edge_does_not_fade(tilt, nearest):
    source = centred((4, 4, 4), np.eye(3))
    result = resample(
        Volume(np.ones(source.shape, bool), source.affine), centred((24,) * 3, tilt / 4), nearest=nearest
    )
    assert result.dtype == (bool if nearest else np.float32)
    assert np.unique(result.astype(float).round(5)).tolist() == [0, 1]
    assert result.sum() == pytest.approx(16**3, rel=0.02)


def test_the_result_is_never_the_input(voxels, affine):
    assert not np.shares_memory(resample(Volume(voxels, affine), Grid(voxels.shape, affine)), voxels)
