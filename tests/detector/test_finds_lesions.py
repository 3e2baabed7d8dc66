"""The recipe as a whole, at the smallest size at which it works."""

import numpy as np

from rvae_mri import load_study
from rvae_mri.scoring.overlap import dice
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import read_lesion_mask, read_volume

SHORT = {"width": 16, "batch_size": 16, "steps": 200}


def test_lesions_are_found_and_removed_while_the_anatomy_stays(quickly, study, cache):
    detector = quickly(**SHORT)
    rows = []
    for subject in study:
        maps = detector.detect(subject, cache=cache).volumes
        scan, region = read_volume(subject.images["flair"]), maps["region"].data > 0
        truth, _ = read_lesion_mask(subject.lesion_mask, scan.grid)
        level = np.median(scan.data[region])
        values = (scan.data / level, maps["reconstruction"].data / level, maps["mask"].data, truth)
        rows.append(np.stack([value[region] for value in values]))
    scan, healthy, mask, truth = np.concatenate(rows, 1)
    truth = truth > 0
    assert dice(mask > 0, truth) > 0.6
    assert 1 - np.mean((scan - healthy)[~truth] ** 2) / scan[~truth].var() > 0.5
    assert (healthy[truth].mean() - 1) / (scan[truth].mean() - 1) < 0.5


def test_no_lesion_is_invented(quickly, cache, tmp_path):
    write_cohort(tmp_path, subjects=3, seed=3, spacing_mm=4.0, lesions="none")
    study = load_study(tmp_path)
    detector = quickly(study, **SHORT)
    masks = [detector.detect(subject, cache=cache).volumes["mask"] for subject in study]
    assert max(mask.data.sum() * mask.grid.voxel_ml for mask in masks) < 1


def test_acute_strokes_are_found_in_real_scans(real_data, quickly, cache):
    study = load_study(real_data / "stroke_acute")
    detector = quickly(study, width=16, batch_size=12, patch_size=48, steps=150)
    dices = []
    for subject in (subject for subject in study if subject.lesion_mask):
        mask = detector.detect(subject, cache=cache).volumes["mask"]
        dices.append(dice(mask.data > 0, read_lesion_mask(subject.lesion_mask, mask.grid)[0]))
    assert len(dices) == 3 and np.mean(dices) > 0.68
