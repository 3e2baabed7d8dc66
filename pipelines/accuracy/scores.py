"""One detector's figures on one cohort."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.accuracy.methods import with_and_without_head
from rvae_mri import Detector, Subject
from rvae_mri.geometry import Array, Volume
from rvae_mri.inference.median import median_filter
from rvae_mri.parallel import parallel_map
from rvae_mri.prepare import prepare
from rvae_mri.scoring.baseline import CUBES, baseline_contrasts
from rvae_mri.scoring.metrics import VoxelScores
from rvae_mri.scoring.overlap import dice
from rvae_mri.scoring.subject import BaselineKey, Case, SubjectScores, score_subject
from rvae_mri.study import read_volume

Figures = dict[str, float]


class Scored(NamedTuple):
    figures: Figures
    voxels: SubjectScores | None  # None without a true mask


def score_cohort(
    detector: Detector, subjects: Sequence[Subject], cache: Path, with_baseline: bool
) -> tuple[Figures, list[Figures]]:
    """The cohort's figures, and each subject's. Those without a true mask count only if none has one."""
    shared = set.intersection(*({*s.images} & {*detector.settings.preparation.contrasts} for s in subjects))
    contrasts = baseline_contrasts(shared) if with_baseline else []
    score = partial(_score, detector, cache=cache, baselines=contrasts)
    everyone = list(parallel_map(score, subjects, torch_items=len(subjects)))
    rows = [one.figures for one in everyone if one.voxels] or [one.figures for one in everyone]
    columns = {name: [row[name] for row in rows if name in row] for one in rows for name in one}
    figures = {name: float(np.mean(values)) for name, values in columns.items()}
    if voxels := [one.voxels for one in everyone if one.voxels]:
        figures |= _pooled(voxels)
    if "volume_ratio" in figures:
        figures["volume_ratio"] = float(np.median(columns["volume_ratio"]))
    return figures, [one.figures for one in everyone]


def _score(detector: Detector, subject: Subject, cache: Path, baselines: list[str]) -> Scored:
    prepared = prepare(subject, detector.settings.preparation, cache, str(detector.device))
    whole, headless = with_and_without_head(detector)
    maps, region = whole.detect_prepared(prepared).volumes, prepared.region
    mask, reference = region.holding(maps["mask"].data > 0), prepared.contrasts[0]
    scan = read_volume(subject.images[reference])
    figures: Figures = {"flagged_ml": np.count_nonzero(mask.data) * region.grid.voxel_ml}
    if subject.lesion_mask is None:
        return Scored(figures | _reconstruction(scan, maps, np.zeros_like(mask.data)), None)
    case = Case(subject, subject.lesion_mask, prepared.motions)
    truth, ignored = case.truth(region.grid)
    plain = case.baselines(dict.fromkeys(baselines, CUBES), {reference: scan}, region)
    voxels = score_subject(maps["heatmap"].data, mask, region.data, truth, ignored, plain)
    figures |= {"dice": voxels.measures["dice"], "lesion_f1": voxels.measures["lesion_f1"]}
    if true_ml := voxels.measures["true_volume_ml"]:
        figures["volume_ratio"] = figures["flagged_ml"] / true_ml
    if headless:
        found = headless.detect_prepared(prepared).volumes["mask"].data > 0
        counted = True if ignored is None else ~ignored
        figures["evidence_dice"] = dice(found & counted, truth & counted)
    return Scored(figures | _reconstruction(scan, maps, truth), voxels)


def _reconstruction(scan: Volume, maps: Mapping[str, Volume], truth: Array) -> Figures:
    """A lesion's change is from the median of healthy tissue, up or down as its own neighbourhood goes."""
    analysed, residual = maps["region"].data > 0, scan.data - maps["reconstruction"].data
    healthy, lesion = analysed & ~truth, analysed & truth
    figures = {"healthy_r2": float(1 - np.mean(residual[healthy] ** 2) / scan.data[healthy].var())}
    if lesion.any():
        level = np.median(scan.data[healthy])
        way = np.sign(median_filter(scan.data, (3, 3, 3), lesion)[lesion] - level)
        figures["removed"] = float(way @ residual[lesion] / (way @ (scan.data[lesion] - level)))
    return figures


def _pooled(subjects: Sequence[SubjectScores]) -> Figures:
    """The baseline gets the contrast, the filter and the threshold that suit the true masks best."""
    heatmaps = VoxelScores()
    baselines: dict[BaselineKey, VoxelScores] = defaultdict(VoxelScores)
    for subject in subjects:
        heatmaps.include(subject.heatmap)
        for key, histograms in subject.baselines.items():
            baselines[key].include(histograms)
    dices = [float(each.subject_dice(each.curve().best_cut).mean()) for each in baselines.values()]
    return {"auprc": float(heatmaps.curve().auprc)} | ({"baseline_dice": max(dices)} if dices else {})
