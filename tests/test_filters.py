import pytest
import torch
from scipy import ndimage

from rvae_mri import filters

VOLUME = torch.randn(9, 2, 11, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("widths", [(3, 3, 3), (5, 1, 7)])
def test_median_is_scipys_along_each_axis(widths):
    expected = VOLUME.numpy()
    for axis, width in enumerate(widths):
        expected = ndimage.median_filter(expected, width, axes=[axis], mode="nearest")
    assert (filters.median(VOLUME, widths).numpy() == expected).all()


def test_dilation_is_scipys():
    assert (filters.dilate(VOLUME, (3, 5, 7)).numpy() == ndimage.maximum_filter(VOLUME, (3, 5, 7))).all()


def test_the_blur_is_a_gaussian_filter_that_stays_within_the_array():
    spacing_mm = (1.0, 2.0, 0.7)
    top, bottom = (
        ndimage.gaussian_filter(volume, [2.1 / mm for mm in spacing_mm], mode="constant")
        for volume in (VOLUME, torch.ones_like(VOLUME))
    )
    assert filters.blur(VOLUME, 2.1, spacing_mm).numpy() == pytest.approx(top / bottom, abs=1e-3)
