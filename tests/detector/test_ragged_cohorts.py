"""Cohorts as they come: both kinds of lesion, missing contrasts, thick slices beside thin ones."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from rvae_mri import load_study
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Grid, Volume
from rvae_mri.inference.mask import BRIGHT, DARK
from rvae_mri.prepare import prepare
from rvae_mri.resample import resample
from rvae_mri.scoring.overlap import dice
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import Source, read_lesion_mask, read_volume, write_volume

SHORT = {"batch_size": 8, "steps": 150}
FLUID = {"flair": 0.22, "t1": 0.27, "t2": 2.2}  # over the brain's median


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    write_cohort(folder, subjects=3, seed=0, spacing_mm=3.0, lesions="both")
    return load_study(folder)


@pytest.fixture(scope="module")
def trained(quickly, mixed):
    return quickly(mixed, **SHORT)


def truth_on(subject, volume):
    return read_lesion_mask(subject.lesion_mask, volume.grid)[0]


def rewritten(subject, folder, change):
    """The subject with `change(contrast, scan)` in place of each scan."""
    images = {name: Source(folder / subject.id / f"{name}.nii") for name in subject.images}
    for name, source in images.items():
        write_volume(source.path, change(name, read_volume(subject.images[name])))
    return replace(subject, images=images)


def test_bright_and_dark_lesions_are_found_together_and_told_apart(trained, mixed, cache):
    rows = []
    for subject in mixed:
        maps, flair = trained.detect(subject, cache=cache).volumes, read_volume(subject.images["flair"])
        level = flair.data / np.median(flair.data[flair.data > 0])
        rows.append(np.stack([maps["kinds"].data, truth_on(subject, flair), level]).reshape(3, -1))
    kinds, truth, level = np.concatenate(rows, 1)
    assert dice(kinds > 0, truth > 0) > 0.7
    assert np.mean(kinds[(truth > 0) & (level > 1.2)] == BRIGHT) > 0.8
    assert np.mean(kinds[(truth > 0) & (level < 0.5)] == DARK) > 0.7


@pytest.mark.parametrize("threshold", [None, 0.2, 0.8])
def test_the_mask_is_the_heatmap_above_the_threshold(trained, mixed, cache, threshold):
    maps = trained.detect(mixed[0], threshold=threshold, cache=cache).volumes
    above = maps["heatmap"].data > (threshold or trained.threshold)
    assert above.any() and 0 <= maps["heatmap"].data.min() < maps["heatmap"].data.max() <= 1.0001
    assert np.array_equal(maps["mask"].data, above) and np.array_equal(maps["kinds"].data > 0, above)


def test_a_cavity_of_30_ml_is_found_as_dark_beside_a_bright_lesion(trained, tmp_path):
    write_cohort(tmp_path / "bright", subjects=1, seed=0, spacing_mm=3.0)
    subject = load_study(tmp_path / "bright")[0]
    flair = read_volume(subject.images["flair"])
    tumour, positions_mm = truth_on(subject, flair), flair.grid.positions_mm()
    centre_mm = np.reshape([-33 * np.sign(positions_mm[0][tumour].mean()), -22, 28], (3, 1, 1, 1))
    cavity = (np.linalg.norm(positions_mm - centre_mm, axis=0) < 19.3) & (flair.data > 0)
    assert cavity.sum() * flair.grid.voxel_ml == pytest.approx(30, abs=1.5)

    def hollowed(contrast, scan):
        return scan.holding(
            np.where(cavity, FLUID[contrast] * np.median(scan.data[scan.data > 0]), scan.data)
        )

    kinds = trained.detect(rewritten(subject, tmp_path, hollowed)).volumes["kinds"].data
    assert dice(kinds == DARK, cavity) > 0.7
    assert dice(kinds == BRIGHT, tumour & ~ndimage.binary_dilation(cavity)) > 0.6


@pytest.mark.parametrize(
    "given", [names for count in (1, 2) for names in itertools.combinations(("flair", "t1", "t2"), count)]
)
def test_one_model_takes_any_subset_of_its_contrasts(trained, mixed, given):
    subject = replace(mixed[0], images={name: mixed[0].images[name] for name in given})
    maps = trained.detect(subject).volumes
    assert dice(maps["mask"].data > 0, truth_on(subject, maps["mask"])) > (0.35 if given == ("t1",) else 0.5)
    scan, inside = read_volume(subject.images[given[0]]).data, maps["region"].data > 0
    assert np.median(maps["reconstruction"].data[inside] / scan[inside]) == pytest.approx(1, abs=0.15)


def test_a_subject_with_none_of_them_is_told_what_to_do(trained, mixed):
    with pytest.raises(SubjectError, match=r"needs one of flair, t1, t2.*train a model"):
        trained.detect(replace(mixed[0], images={"swi": mixed[0].images["t1"]}))


def test_thick_and_thin_subjects_keep_their_own_voxels_in_one_cohort(quickly, mixed, cache, tmp_path):
    def thickened(_, scan):
        grid = Grid((*scan.data.shape[:2], scan.data.shape[2] // 2), scan.affine @ np.diag([1, 1, 2, 1]))
        return Volume(resample(scan, grid), grid.affine)

    ragged = [rewritten(subject, tmp_path, thickened) for subject in mixed[1:]]
    del ragged[0].images["t2"]
    study = replace(mixed, subjects=(mixed[0], *ragged))
    detector = quickly(study, **SHORT)
    assert detector.training.subjects == ("1", "2", "3")
    for subject, slice_mm in zip(study, (3, 6, 6), strict=True):
        prepared = prepare(subject, detector.settings.preparation, cache)
        mask = detector.detect_prepared(prepared).volumes["mask"]
        assert prepared.spacing_mm == pytest.approx((3, 3, slice_mm))
        assert dice(mask.data > 0, truth_on(subject, mask)) > 0.6
