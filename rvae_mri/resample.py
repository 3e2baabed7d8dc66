"""Moving voxels from one grid to another, in world space."""

from typing import Literal

import numpy as np
from nibabel import orientations

from rvae_mri.geometry import Array, Grid, Volume

_TOLERANCE = 1e-3
"""Positions closer than this many voxels are the same: headers hold only float32."""


def resample(volume: Volume, grid: Grid, *, nearest: bool = False, order: Literal["C", "F"] = "F") -> Array:
    """A new array of the volume's values at the voxel centres of `grid`, with 0 outside the volume.

    Linear resampling gives float32, and averages over the new voxel where that is the larger one.
    Nearest-neighbour resampling keeps the data type. Neither depends on the volume's axis order.
    It is quickest if the larger of the two arrays, upright, lies in memory in `order`: by default NIfTI's.
    """
    dtype = volume.data.dtype if nearest else np.dtype(np.float32)
    if volume.grid.same_as(grid):
        return volume.data.astype(dtype)
    turned = upright(volume)
    data = turned.data.astype(dtype, copy=False)
    to_source = np.linalg.solve(turned.affine, grid.affine)
    target_axes = _parallel_axes(to_source, grid.shape)
    if target_axes is None:
        return _oblique(data, to_source, grid.shape, nearest)
    steps = to_source[range(3), target_axes]
    positions = [to_source[i, 3] + steps[i] * np.arange(grid.shape[target_axes[i]]) for i in range(3)]
    result = _pick(data, positions) if nearest else _average(data, positions, np.abs(steps), order)
    if min(result.strides) < 0 or np.may_share_memory(result, volume.data):  # it was only flipped or cropped
        result = result.copy("K")
    return result.transpose(np.argsort(target_axes))


def upright(volume: Volume) -> Volume:
    """A view with its axes nearest to RAS, so that ties and sums go the same way for every file."""
    turn = orientations.io_orientation(volume.affine)
    affine = volume.affine @ orientations.inv_ornt_aff(turn, volume.data.shape)
    return Volume(orientations.apply_orientation(volume.data, turn), affine)


def _parallel_axes(to_source: Array, shape: tuple[int, ...]) -> Array | None:
    """The target axis that runs along each source axis, if the grids are parallel."""
    axes = np.abs(to_source[:3, :3]).argmax(axis=1)
    drift = np.abs(to_source[:3, :3]) * shape
    drift[range(3), axes] = 0
    return axes if len(set(axes)) == 3 and drift.max() < _TOLERANCE else None


def _inside(positions: Array, length: int) -> Array:
    return (positions + _TOLERANCE >= -0.5) & (positions + _TOLERANCE < length - 0.5)


def _pick(data: Array, positions: list[Array]) -> Array:
    if abs(data.strides[0]) < abs(data.strides[2]):
        return _pick(data.T, positions[::-1]).T  # `take` is quick on C order only
    for axis, along in enumerate(positions):
        outside = ~_inside(along, data.shape[axis])
        data = data.take(np.floor(along + 0.5 + _TOLERANCE).astype(np.intp), axis, mode="clip")
        np.moveaxis(data, axis, 0)[outside] = 0
    return data


def _average(data: Array, positions: list[Array], widths: Array, order: str) -> Array:
    """One sparse product per axis, ordered so that the larger array is walked in memory order."""
    from scipy.sparse import csr_array

    axes = (2, 1, 0) if order == "F" else (0, 1, 2)
    shrinking = np.prod([len(along) for along in positions]) <= data.size
    for axis in axes if shrinking else axes[::-1]:
        turn = [axis, *(other for other in axes if other != axis)]
        rows = data.transpose(turn)
        weights = _overlaps(positions[axis], widths[axis], len(rows))
        if run := _run(weights):
            rows = rows[run]
        else:
            rows = (csr_array(weights) @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])
        data = rows.transpose(np.argsort(turn).tolist())
    return data


def _run(weights: Array) -> slice | None:
    """The slice that does what the weights do, if they take neighbouring voxels as they are."""
    taken = weights.argmax(1)
    step = 1 if taken[0] <= taken[-1] else -1
    if (weights.max(1) != 1).any() or (np.diff(taken) != step).any():
        return None
    return slice(taken[0], taken[-1] + step if taken[-1] + step >= 0 else None, step)


def _overlaps(positions: Array, width: float, length: int) -> Array:
    """The share of a window around each position that each voxel fills.

    A window of one voxel is exactly linear interpolation, so it is never narrower than that.
    """
    distance = np.abs(positions[:, None] - np.arange(length))
    overlap = np.minimum((max(width, 1) + 1) / 2 - distance, 1)
    overlap[(overlap < _TOLERANCE) | ~_inside(positions, length)[:, None]] = 0
    return (overlap / np.maximum(overlap.sum(axis=1, keepdims=True), _TOLERANCE)).astype(np.float32)


def _oblique(data: Array, to_source: Array, shape: tuple[int, ...], nearest: bool) -> Array:
    """Interpolate with ITK in voxel coordinates, where a sheared grid is no trouble."""
    import SimpleITK as sitk

    widths = np.linalg.norm(to_source[:3, :3], axis=1)
    if not nearest and widths.max() > 1 + _TOLERANCE:
        data = _average(data, [np.arange(length, dtype=float) for length in data.shape], widths, "F")
    carrier = {"?": np.uint8, "e": np.float32}.get(data.dtype.char, data.dtype)  # ITK lacks these two
    image = sitk.GetImageFromArray(np.ascontiguousarray(data.T, dtype=carrier))
    offset = to_source[:3, 3] + (_TOLERANCE if nearest else 0)
    transform = sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), offset.tolist())
    interpolator = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    result = sitk.Resample(image, [int(length) for length in shape], transform, interpolator)
    return sitk.GetArrayFromImage(result).T.astype(data.dtype, copy=False)
