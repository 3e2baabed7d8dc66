import itertools

import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.geometry import bounding_box


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_bounding_box_is_the_same_in_any_memory_order(axes):
    mask = np.zeros((9, 12, 15), np.uint8)
    mask[1, 7, 4] = mask[3, 9, 13] = 1
    for steps in itertools.product((1, -1), repeat=3):
        view = mask[*(slice(None, None, step) for step in steps)].transpose(axes)
        assert bounding_box(view) == ndimage.find_objects(view)[0]
        assert bounding_box(view, 2) == ndimage.find_objects(ndimage.maximum_filter(view, 5))[0]
