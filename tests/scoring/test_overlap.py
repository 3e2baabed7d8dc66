import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.geometry import Grid
from rvae_mri.scoring.overlap import Overlap, compare_masks

SHAPE = (24, 26, 14)
GRID = Grid(SHAPE, np.diag([1.0, -2.0, 5.0, 1.0]))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_dice_and_hd95_match_monai(seed):
    import torch
    from monai.metrics import compute_dice, compute_hausdorff_distance

    noise = np.random.default_rng(seed).normal(size=(2, *SHAPE))
    found, truth = ndimage.gaussian_filter(noise, (0.7, 2, 2, 2)) > 0.05
    ours = compare_masks(found, truth, GRID)
    pair = [torch.from_numpy(mask)[None, None] for mask in (found, truth)]
    hd95 = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=[1, 2, 5])
    assert ours.hd95_mm == pytest.approx(float(hd95), rel=1e-5)
    assert ours.dice == pytest.approx(float(compute_dice(*pair)), rel=1e-5)


def test_lesions_are_counted_and_matched_as_in_isles():
    found, truth = np.zeros((2, *SHAPE), bool)
    truth[1:8, 1, 1] = True  # one lesion, found in two pieces
    found[1, 1, 1] = found[5, 1, 1] = True
    truth[12, 12, 5] = truth[13, 13, 6] = True  # one lesion through a corner, missed
    found[20, 20, 10] = found[20, 2, 10] = True  # two false alarms
    overlap = compare_masks(found, truth, GRID)
    assert (overlap.true_lesion_count, overlap.lesion_count_difference) == (2, 2)
    assert overlap.lesion_f1 == pytest.approx(1 / (1 + 3 / 2))
    assert overlap.volume_difference_ml == pytest.approx(5 * 0.01)


def test_two_empty_masks_agree():
    empty = np.zeros(SHAPE, bool)
    assert compare_masks(empty, empty, GRID) == Overlap(1, 0, 0, 1, 0, 0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_one_empty_mask_scores_nothing(order):
    overlap = compare_masks(*[np.zeros(SHAPE, bool), np.ones(SHAPE, bool)][::order], GRID)
    assert (overlap.dice, overlap.lesion_f1) == (0, 0)
    assert np.isnan(overlap.hd95_mm)
