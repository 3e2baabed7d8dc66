import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Grid
from rvae_mri.study import Source, read_grid, read_lesion_mask

DISTANCE = np.linalg.norm(np.indices((24, 24, 24)) - np.reshape([9, 12, 12], (3, 1, 1, 1)), axis=0)
BALL = DISTANCE < 6
SOFT = 1 / (1 + np.exp(np.where(BALL, DISTANCE - 6.1, DISTANCE - 5.9)))
SPOTS = np.indices(BALL.shape).prod(0) % 2 * (np.indices(BALL.shape).max(0) < 10) > 0
PAIRS = SPOTS.repeat(2, axis=0)[:24]


def read(path, affine):
    return read_lesion_mask(Source(path), Grid(BALL.shape, affine))[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.rint(255 * SOFT), BALL),
        (np.rint(100 * SOFT), BALL),
        (SOFT, BALL),
        (BALL / 255, BALL),
        (BALL * 255.0, BALL),
        (BALL * np.where(DISTANCE < 3, 30.0, 10.0), BALL),
        (ndimage.label(PAIRS)[0] * 1.0, PAIRS),
    ],
    ids=["of 255", "of 100", "of 1", "1/255", "255", "labels", "numbered lesions"],
)
def test_labels_and_probabilities_are_read_on_their_own_scale(save, affine, values, expected):
    np.testing.assert_array_equal(read(save("seg.nii", values), affine), expected)


@pytest.mark.parametrize("values", [4000 * SOFT, SOFT / 255, BALL * np.where(DISTANCE < 3, 255.0, 60.0)])
def test_values_on_an_unknown_scale_are_not_guessed_at(save, affine, values):
    with pytest.raises(SubjectError, match="not clearly labels"):
        read(save("seg.nii", values), affine)


@pytest.mark.parametrize("stand_in", [None, np.eye(4)])
def test_a_mask_without_orientation_is_scored_only_on_a_scan_like_it(save, affine, stand_in):
    bare = save("bare.nii", BALL.astype(np.uint8), stand_in)
    with pytest.raises(SubjectError, match="no orientation"):
        read(bare, affine)
    bare_affine = read_grid(Source(bare)).affine
    np.testing.assert_array_equal(read(bare, bare_affine), BALL)
    with pytest.raises(SubjectError, match="no orientation"):
        read(save("placed.nii", BALL.astype(np.uint8)), bare_affine)
