import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.geometry import Volume, picked
from rvae_mri.inference.median import median_filter
from rvae_mri.scoring.baseline import baseline_contrasts, baseline_steps
from rvae_mri.scoring.histogram import RATIO_STEP, ratio_steps
from rvae_mri.scoring.metrics import VoxelScores
from rvae_mri.scoring.pooling import CohortScores
from rvae_mri.scoring.subject import score_subject
from rvae_mri.study import load_study, read_lesion_mask, read_volume


@pytest.fixture
def scan():
    data = np.zeros((16, 16, 16), np.float32)
    data[2:14, 2:14, 2:14] = np.random.default_rng(0).uniform(50, 60, (12, 12, 12)) * np.arange(1, 13)
    return Volume(data, np.eye(4))


def baseline_maps(scan, contrast, region, cubes=(3, 5)):
    maps = {cube: np.zeros(region.data.shape) for cube in cubes}
    for cube, steps in baseline_steps(scan, contrast, region, cubes).items():
        maps[cube].T[region.data.T] = steps * RATIO_STEP
    return maps


def filtered_then_rounded(scan, cube, scale):
    return ratio_steps(ndimage.median_filter(scan.data, cube) * np.float32(scale)) * RATIO_STEP


@pytest.mark.parametrize("slices", [slice(None), slice(3, 5)])
def test_is_the_filtered_scan_over_the_whole_brains_median(scan, slices):
    brain, region = scan.data != 0, np.zeros(scan.data.shape, bool)
    region[..., slices] = brain[..., slices]
    maps = baseline_maps(scan.holding(np.where(brain, scan.data, np.nan)), "flair", scan.holding(region))
    for cube in (3, 5):
        expected = filtered_then_rounded(scan, cube, 1 / float(np.median(scan.data[brain])))
        np.testing.assert_array_equal(maps[cube][region], expected[region])


@pytest.mark.parametrize(("contrast", "sign"), [("flair", 1), ("t1", -1)])
def test_is_exact_for_a_scan_of_few_grey_levels(scan, contrast, sign):
    scan, brain = scan.holding(scan.data // 3), scan.data != 0
    maps = baseline_maps(scan, contrast, scan.holding(brain))
    for cube in (3, 5):
        expected = filtered_then_rounded(scan, cube, sign / float(np.median(scan.data[brain])))
        np.testing.assert_array_equal(maps[cube], expected * brain)


@pytest.mark.parametrize("cubes", [(3, 5), (5,)])
def test_a_hot_voxel_costs_a_small_lesion_no_precision(cubes):
    data = np.random.default_rng(0).normal(100, 20, (60, 60, 60)).astype(np.float32)
    truth = ndimage.distance_transform_edt(np.pad([[[0]]], (30, 29), constant_values=1)) < 8
    data[truth] += 12
    data[5, 5, 5] = 1e9
    region = Volume(np.ones_like(truth), np.eye(4))
    scores = baseline_maps(region.holding(data), "flair", region, cubes)[5]
    exact, found = VoxelScores(), VoxelScores()
    exact.add(median_filter(data, (5, 5, 5)), truth)
    found.add(scores, truth)
    assert 0.3 < exact.curve().auprc < 0.95
    assert found.curve().auprc == pytest.approx(exact.curve().auprc, abs=0.005)


def test_what_lies_outside_the_brain_does_not_set_the_level(scan):
    brain = scan.data != 0
    brain[:7, :7] = False
    head = scan.holding(np.where(brain, 200, 900).astype(np.float32))
    assert baseline_maps(head, "flair", scan.holding(brain))[3][10, 10, 10] == pytest.approx(1)


def test_a_scan_on_another_grid_is_brought_to_the_regions(scan):
    region = scan.holding(scan.data != 0)
    flipped = Volume(
        scan.data[..., ::-1], np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 15], [0, 0, 0, 1.0]])
    )
    np.testing.assert_allclose(
        baseline_maps(flipped, "dwi", region)[5], baseline_maps(scan, "dwi", region)[5]
    )


def test_dark_is_lesion_in_t1(scan):
    scores = baseline_maps(scan, "t1", scan.holding(scan.data != 0))[3]
    assert scores[8, 8, 4] > scores[8, 8, 11]


@pytest.mark.parametrize(
    ("available", "chosen"),
    [
        ("t1 flair t2", "flair"),
        ("adc dwi flair", "flair dwi"),
        ("dwi t2", "dwi"),
        ("t1 t2", "t2"),
        ("t1", "t1"),
    ],
)
def test_contrasts(available, chosen):
    assert baseline_contrasts(available.split()) == chosen.split()


@pytest.mark.parametrize(
    ("name", "cube", "auprc", "dice"), [("glioma", 5, 0.832, 0.738), ("ms", 3, 0.716, 0.489)]
)
def test_reproduces_the_reference_figures(real_data, name, cube, auprc, dice):
    cohort = CohortScores()
    for subject in load_study(real_data / name):
        flair = read_volume(subject.images["flair"])
        brain = flair.holding(flair.data != 0)
        maps = {("flair", size): data for size, data in baseline_steps(flair, "flair", brain).items()}
        truth, _ = read_lesion_mask(subject.lesion_mask, flair.grid)
        cohort.add(subject.id, score_subject(flair.data, flair.holding(truth), brain.data, truth, None, maps))
    found = cohort.figures()["baselines"]["flair"]
    assert found["cube_voxels"] == cube
    assert (found["voxel_auprc"], found["subject_dice_at_best_cut"]) == pytest.approx(
        (auprc, dice), abs=0.001
    )


@pytest.mark.parametrize(("contrast", "sign"), [("flair", 1), ("t1", -1)])
@pytest.mark.parametrize("extreme", [100, -50, 1e9])
def test_rounding_first_changes_no_count(scan, contrast, sign, extreme):
    scan.data[5:9, 5:9, 5:9] = extreme
    region = np.zeros(scan.data.shape, bool)
    region[4:12, 3:, :9] = True
    for cube, steps in baseline_steps(scan, contrast, scan.holding(region)).items():
        expected = filtered_then_rounded(scan, cube, sign / float(np.median(scan.data[scan.data != 0])))
        np.testing.assert_array_equal(steps * RATIO_STEP, picked(expected, region))
