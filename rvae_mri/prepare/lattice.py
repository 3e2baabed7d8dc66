"""The working grid: the reference scan's own lattice, turned nearest to RAS and cropped to the brain."""

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Box, Grid, Volume

# Voxel sizes this close are taken as equal: interpolating would cost more than the difference does.
SPACING_TOLERANCE = 0.01


def upright_spacing_mm(grid: Grid) -> Array:
    """The voxel size along the axes nearest to left-right, back-front and down-up."""
    return grid.spacing_mm[np.argsort(grid.orientation[:, 0])]


def crop(volume: Volume, box: Box) -> Volume:
    return Volume(volume.data[box], _placed(volume.affine, np.array([side.start for side in box])))


def working_grid(brain: Grid, spacing_mm: tuple[float, ...]) -> Grid:
    """The grid of the given spacing that is parallel to `brain`, shares its centre and just covers it."""
    step = np.array(spacing_mm) / brain.spacing_mm
    step[np.abs(step - 1) <= SPACING_TOLERANCE] = 1
    extent = np.array(brain.shape)
    shape = np.ceil(extent / step - 1e-3).astype(int)
    origin = (extent - 1 - (shape - 1) * step) / 2
    return Grid(tuple(shape.tolist()), _placed(brain.affine, origin, step))


def padded(grid: Grid, margin_mm: float) -> Grid:
    margins = np.ceil(margin_mm / grid.spacing_mm - 1e-3).astype(int)
    return Grid(tuple((grid.shape + 2 * margins).tolist()), _placed(grid.affine, -margins))


def window(grid: Grid, settings: PreparationSettings) -> Grid:
    """The centre of `grid` that the settings ask for. It is padded in-plane, but gains no slices."""
    width, depth, height = grid.shape
    if settings.field_of_view != "brain":
        width = depth = settings.field_of_view
    if settings.slices != "all":
        height = min(height, settings.slices)
    shape = (width, depth, height)
    return Grid(shape, _placed(grid.affine, _window_start(grid.shape, shape)))


def inside(mask: Volume, grid: Grid) -> Volume:
    """The part of a mask whose voxel centres lie in `grid`, which is parallel to it in some axis order."""
    to_grid = np.linalg.solve(grid.affine, mask.affine)
    kept = mask.data.copy(order="K")
    for axis, length in enumerate(kept.shape):
        along = int(np.abs(to_grid[:3, axis]).argmax())
        # Rounded, so that a centre on the very edge falls on one side whatever the file's orientation.
        position = np.round(to_grid[along, axis] * np.arange(length) + to_grid[along, 3], 3)
        np.moveaxis(kept, axis, 0)[(position < -0.5) | (position >= grid.shape[along] - 0.5)] = False
    return mask.holding(kept)


def cut(array: Array, shape: tuple[int, ...]) -> Array:
    """Crop or pad the last three axes as `window` does their grid."""
    if array.shape[-3:] == shape:
        return array
    result: Array = np.zeros(array.shape[:-3] + shape, array.dtype)
    starts = _window_start(array.shape[-3:], shape)
    source = [slice(max(start, 0), start + size) for start, size in zip(starts, shape, strict=True)]
    target = [
        slice(max(-start, 0), size - start) for start, size in zip(starts, array.shape[-3:], strict=True)
    ]
    result[..., target[0], target[1], target[2]] = array[..., source[0], source[1], source[2]]
    return result


def _window_start(whole: tuple[int, ...], part: tuple[int, ...]) -> Array:
    return (np.array(whole) - part) // 2


def _placed(affine: Array, origin: Array, step: Array | float = 1.0) -> Array:
    """The affine of a lattice that starts at voxel `origin` of another, in strides of `step` voxels."""
    placed = np.eye(4)
    placed[:3, :3] *= step
    placed[:3, 3] = origin
    return affine @ placed
