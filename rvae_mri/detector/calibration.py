"""The last two choices, made from the trained model's own maps of its cohort: filter width and threshold."""

import torch
from torch import Tensor

from rvae_mri.config import Settings, override
from rvae_mri.scoring import filters
from rvae_mri.scoring.heatmap import heatmap
from rvae_mri.training.cohort_task import CohortTask, plane_axes

HEAD_THRESHOLD = 0.4
"""A heatmap from the lesion head has one scale in every cohort, so its cut need not follow the cohort's
scores. A cut that did would find something even where there is nothing."""
RESIDUAL_DEVIATIONS = 4
MOST_SUBJECTS = 8
FILTER_MM = (3.0, 7.0)
FILTER_PER_THICKNESS = 2.0
WIDEST_FILTER = 5


def with_filter(settings: Settings, task: CohortTask) -> Settings:
    """A median filter as wide as the suspected lesions can bear: narrow for specks, wide for masses."""
    spacing_mm = settings.preparation.spacing_mm
    assert spacing_mm != "auto"
    masks = [filters.median(lesion, (3, 3, 3)) > 0.5 for lesion in task.suspected()]
    width_mm = min(max(FILTER_PER_THICKNESS * _thickness_mm(masks, spacing_mm), FILTER_MM[0]), FILTER_MM[1])
    widths = [min(2 * int(width_mm / mm / 2) + 1, WIDEST_FILTER) for mm in spacing_mm]
    return override(settings, {"scoring.median_voxels": widths})


def choose_threshold(settings: Settings, task: CohortTask) -> float:
    """Without a head, some deviations of the healthy residual, of which the heatmap is the positive half."""
    if task.predictor.has_head:
        return HEAD_THRESHOLD
    maps = [
        heatmap(images, brain, task.predictor(images, plane_axes(settings)), settings)
        for images, brain in task.scans()[:MOST_SUBJECTS]
    ]
    scores = torch.cat([scores[scores > 0] for scores in maps])
    return RESIDUAL_DEVIATIONS * 1.4826 * float(scores.median()) if len(scores) else 0.0


def _thickness_mm(masks: list[Tensor], spacing_mm: tuple[float, ...]) -> float:
    """Volume over surface: a ninth of a ball's diameter, half of a sheet's thickness."""
    volume = sum(int(mask.sum()) for mask in masks)
    surface = sum(int(mask.diff(dim=axis).sum()) / mm for mask in masks for axis, mm in enumerate(spacing_mm))
    return volume / surface if surface else 0.0
