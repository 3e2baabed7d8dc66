"""What `metrics.json` holds. docs/outputs.md gives each key's meaning. An undefined figure is None."""

import math
from typing import SupportsFloat, TypedDict

FORMAT_VERSION = 1

Intervals = dict[str, list[float] | None]


class Measures(TypedDict):
    """One subject's exported mask against its whole true mask."""

    dice: float
    volume_difference_ml: float
    lesion_count_difference: int
    lesion_f1: float
    hd95_mm: float | None
    true_volume_ml: float
    true_lesion_count: int
    whole_mask_dice: float
    analysed_dice: float
    true_ml_not_analysed: float


class SubjectMeasures(Measures):
    trained_on: bool | None


class VoxelFigures(TypedDict):
    """Of a map of scores, whatever threshold it is exported at."""

    voxel_auroc: float | None
    voxel_auprc: float | None
    best_dice: float | None
    best_cut: float | None
    subject_dice_at_best_cut: float | None


class MaskFigures(TypedDict):
    """Means of the subjects' measures."""

    subject_dice: float | None
    whole_mask_dice: float | None
    analysed_dice: float | None
    volume_difference_ml: float | None
    lesion_count_difference: float | None
    lesion_f1: float | None
    hd95_mm: float | None


class BaselineFigures(VoxelFigures):
    auprc_gain: float | None
    cube_voxels: int
    intervals: Intervals


class Figures(VoxelFigures, MaskFigures):
    """Of one group of subjects."""

    subject_count: int
    hd95_undefined_count: int
    true_ml_not_analysed: float
    intervals: Intervals
    baselines: dict[str, BaselineFigures]


class Metrics(Figures):
    format_version: int
    trained_on: list[str]
    held_out: Figures | None
    subjects: dict[str, SubjectMeasures]
    failed: dict[str, str]
    not_scored: dict[str, str]
    notes: list[str]
    results_key: str


def defined(value: SupportsFloat) -> float | None:
    """A plain number, or None for NaN, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None
