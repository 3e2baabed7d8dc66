import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.inference import median
from rvae_mri.inference.median import median_filter


@pytest.mark.parametrize("size", [(3, 3, 3), (5, 5, 5), (5, 3, 1), (1, 7, 7), (7, 1, 3), (1, 1, 1)])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_equals_scipy_in_any_memory_order(size, axes):
    array = np.random.default_rng(0).normal(size=(9, 12, 7)).astype(np.float32).transpose(axes)[::-1]
    np.testing.assert_array_equal(median_filter(array, size), ndimage.median_filter(array, size))


@pytest.mark.parametrize("seed", range(5))
def test_chosen_voxels_still_see_their_neighbours(seed):
    rng = np.random.default_rng(seed)
    array = rng.integers(-3, 4, (14, 15, 16)) * 1e7
    where = rng.random(array.shape) < 0.002 * 4**seed
    where[:4] = False
    expected = ndimage.median_filter(array, (5, 3, 5)) * where
    np.testing.assert_array_equal(median_filter(array, (5, 3, 5), where), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("shape", [(1, 2, 1), (11, 8, 9)])
def test_keeps_the_type_whatever_the_size_of_a_pass(monkeypatch, dtype, shape):
    monkeypatch.setattr(median, "PASS_BYTES", 20_000)
    array = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    np.testing.assert_array_equal(
        median_filter(array, (5, 5, 5)), ndimage.median_filter(array, 5), strict=True
    )


def test_no_chosen_voxel_gives_zeros():
    assert not median_filter(np.ones((4, 4, 4)), (3, 3, 3), np.zeros((4, 4, 4), bool)).any()


def test_an_even_size_is_refused():
    with pytest.raises(ValueError, match="odd"):
        median_filter(np.ones((4, 4, 4)), (3, 2, 3))


@pytest.mark.parametrize("width", [3, 11, 19])
def test_a_window_may_reach_into_the_next_pass(monkeypatch, width):
    monkeypatch.setattr(median, "PASS_BYTES", 1000)
    rng = np.random.default_rng(width)
    array, where = rng.normal(size=(3, 5, 61)).astype(np.float32), rng.random((3, 5, 61)) < 0.1
    expected = ndimage.median_filter(array, (1, 3, width)) * where
    np.testing.assert_array_equal(median_filter(array, (1, 3, width), where), expected)
