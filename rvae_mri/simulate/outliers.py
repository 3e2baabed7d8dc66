"""The outliers of Akrami et al. (2019), section 3.4: dropout bands and Gaussian blobs."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

DROPOUT_THICKNESS = 5
DROPOUT_GAIN = 0.1
BLOB_DEVIATION = (0.03, 0.07)  # of the slice's side
BLOB_HEIGHT = (0.4, 0.8)  # in normalised intensity


def add_outliers(
    slices: Tensor, brain: Tensor, kinds: Sequence[str], fraction: float, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Give one outlier each to `fraction` of the slices that hold brain, and return them with the masks.

    `slices` is (batch, contrast, rows, columns) and `brain` is (batch, 1, rows, columns). A blob's mask is
    where it passes half its height. A band lies at one position of the last axis: left to right in an
    axial slice.
    """
    brain = brain.bool()
    if not kinds:
        return slices, torch.zeros_like(brain)
    order, kind, size, height = torch.rand(4, len(slices), 1, 1, 1, generator=generator, device=slices.device)
    usable = brain.any((1, 2, 3), keepdim=True)
    place = order.where(usable, 2).argsort(0).argsort(0)
    inside = brain & (place < (fraction * usable.sum()).round())
    is_blob = kind < sum(name == "blobs" for name in kinds) / len(kinds)

    rows, columns = offsets_from_random_voxel(brain, generator)
    deviation = between(BLOB_DEVIATION, size) * max(slices.shape[2:])
    blob = torch.exp(-(rows**2 + columns**2) / (2 * deviation**2)) * inside * is_blob
    band = (columns.abs() <= DROPOUT_THICKNESS // 2) & inside & ~is_blob
    changed = torch.where(band, slices * DROPOUT_GAIN, slices + between(BLOB_HEIGHT, height) * blob)
    return changed.to(slices.dtype), band | (blob > 0.5)


def offsets_from_random_voxel(mask: Tensor, generator: Generator, count: int = 1) -> tuple[Tensor, Tensor]:
    """Row and column distances from `count` voxels drawn in each (1, rows, columns) mask.

    The shapes are (batch, count, rows, 1) and (batch, count, 1, columns).
    """
    batch, _, height, width = mask.shape
    running = mask.flatten(1).cumsum(1, dtype=torch.float32)
    draws = torch.rand(batch, count, generator=generator, device=mask.device) * running[:, -1:]
    chosen = torch.searchsorted(running, draws, right=True)[..., None, None]
    rows = torch.arange(height, device=mask.device)[:, None] - chosen // width
    columns = torch.arange(width, device=mask.device) - chosen % width
    return rows.float(), columns.float()


def between(limits: tuple[float, float], uniform: Tensor) -> Tensor:
    return limits[0] + (limits[1] - limits[0]) * uniform
