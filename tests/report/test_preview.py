import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff

from rvae_mri.geometry import Volume
from rvae_mri.report.preview import FOUND_COLOUR, TILE, TRUE_COLOUR, draw_preview

SHAPE = (30, 36, 40)


def picture(orientation=((0, 1), (1, 1), (2, 1)), outside=0.0):
    """A found lesion at the left front, and a missed one of one voxel at the right back."""
    x, y, z = np.indices(SHAPE)
    brain = ((x - 15) / 13) ** 2 + ((y - 18) / 16) ** 2 + ((z - 20) / 18) ** 2 < 1
    found, truth = np.zeros((2, *SHAPE), bool)
    found[7:11, 22:26, 12:15], truth[21, 10, 27] = True, True
    scan = np.where(brain, 100.0 + x + 80 * found, outside)
    affine = np.diag([4.0, 4, 3, 1]) @ inv_ornt_aff(orientation, SHAPE)
    arrays = {"heatmap": found * 2.0, "mask": found, "region": brain, "reconstruction": scan}
    maps = {name: Volume(apply_orientation(data, orientation), affine) for name, data in arrays.items()}
    return np.asarray(draw_preview(maps["reconstruction"], maps, 1.0, apply_orientation(truth, orientation)))


@pytest.mark.parametrize(("colour", "left_front"), [(FOUND_COLOUR, True), (TRUE_COLOUR, False)])
def test_outlines_show_with_left_on_the_left_and_front_on_top(colour, left_front):
    rows, columns = np.nonzero((picture() == colour).all(-1))
    assert set(columns % TILE[0] < TILE[0] / 2) == set(rows % TILE[1] < TILE[1] / 2) == {left_front}


@pytest.mark.parametrize("orientation", [((0, -1), (1, -1), (2, 1)), ((2, 1), (0, -1), (1, -1))])
def test_the_files_axis_order_does_not_matter(orientation):
    np.testing.assert_array_equal(picture(orientation), picture())


@pytest.mark.parametrize("outside", [5000.0, np.nan])
def test_nothing_outside_the_brain_is_drawn(outside):
    np.testing.assert_array_equal(picture(outside=outside), picture())
