"""The last two choices, made from the trained model's own maps of its cohort: filter width and threshold."""

import torch
from skimage.filters import threshold_otsu
from torch import Tensor

from rvae_mri.config import Settings, override
from rvae_mri.recipes.heatmap import heatmap
from rvae_mri.recipes.task import CohortTask, plane_axes

MOST_VOXELS = 10_000_000
LOWEST_HEAD_THRESHOLD = 0.3
LOWEST_RESIDUAL_DEVIATIONS = 3
FILTER_MM = (3.0, 7.0)
FILTER_PER_THICKNESS = 2.5
WIDEST_FILTER = 5


def calibrate(task: CohortTask) -> tuple[Settings, float]:
    """The task's settings with the filter settled, and the threshold, from a sample of its subjects."""
    settings, scans = task.settings, task.scans()
    scans = scans[:: sum(brain.numel() for _, brain in scans) // MOST_VOXELS + 1]
    predictions = [task.predictor(images, plane_axes(settings)) for images, _ in scans]

    def maps(settings: Settings) -> list[Tensor]:
        return [heatmap(*scan, seen, settings).cpu() for scan, seen in zip(scans, predictions, strict=True)]

    def cut(heatmaps: list[Tensor]) -> float:
        scores = [scores[brain.cpu()] for scores, (_, brain) in zip(heatmaps, scans, strict=True)]
        return choose_threshold(torch.cat(scores), task.predictor.has_head)

    if settings.scoring.median_voxels == "auto":
        rough = maps(_with_filter(settings, FILTER_MM[0]))
        threshold = cut(rough)
        thickness_mm = _thickness_mm([scores > threshold for scores in rough], settings)
        settings = _with_filter(settings, FILTER_PER_THICKNESS * thickness_mm)
    return settings, cut(maps(settings))


def choose_threshold(scores: Tensor, from_head: bool) -> float:
    """Otsu's cut of the brain's scores. It always finds something, so it is held above healthy tissue.

    The head's heatmap has one scale in every cohort, and so a fixed floor. A plain heatmap is the positive
    half of a residual, and its floor is some deviations of that.
    """
    if from_head:
        floor = LOWEST_HEAD_THRESHOLD
    else:
        floor = LOWEST_RESIDUAL_DEVIATIONS * 1.4826 * float(scores[scores > 0].median().nan_to_num())
    return round(max(float(threshold_otsu(scores.numpy())), floor), 4)


def _with_filter(settings: Settings, width_mm: float) -> Settings:
    """Narrow for specks, which a wide filter would erase, and wide for masses."""
    width_mm = min(max(width_mm, FILTER_MM[0]), FILTER_MM[1])
    widths = [2 * int(width_mm / float(mm) / 2) + 1 for mm in settings.preparation.spacing_mm]
    return override(settings, {"scoring.median_voxels": [min(width, WIDEST_FILTER) for width in widths]})


def _thickness_mm(masks: list[Tensor], settings: Settings) -> float:
    """Volume over surface: a ninth of a ball's diameter, half of a sheet's thickness."""
    axes = list(enumerate(map(float, settings.preparation.spacing_mm)))
    surface = sum(int(mask.diff(dim=axis).sum()) / mm for mask in masks for axis, mm in axes)
    return sum(int(mask.sum()) for mask in masks) / surface if surface else 0.0
