"""An exact 3-D median filter that is many times faster than SciPy's.

NumPy sorts short rows of 32-bit integers with SIMD instructions on every common processor, and releases the
GIL while it does. The rest is laying each window out as one such row with as little copying as possible.
"""

import numpy as np

from rvae_mri.geometry import Array, bounding_box


def median_filter(array: Array, size: tuple[int, int, int], where: Array | None = None) -> Array:
    """`scipy.ndimage.median_filter` in float32, for odd sizes and finite values.

    Given a boolean `where`, only those voxels are computed and the others are 0.
    """
    if any(width < 1 or width % 2 == 0 for width in size):
        raise ValueError(f"A median filter's sizes must be odd and positive, not {size}.")
    where = np.ones_like(array, bool) if where is None else where
    if abs(array.strides[0]) < abs(array.strides[2]):
        return median_filter(array.T, size[::-1], where.T).T
    result = np.zeros(array.shape, np.float32)
    if where.any():
        box = bounding_box(where, margin=max(size) // 2)
        padded = np.pad(array[box].astype(np.float32), [(w // 2, w // 2) for w in size], mode="symmetric")
        keys = _flip_negatives(padded.view(np.int32))
        for index, (plane, wanted) in enumerate(zip(result[box], where[box], strict=True)):
            if wanted.any():
                plane[wanted] = _medians(keys[index : index + size[0]], size, wanted).view(np.float32)
    return result


def _medians(slab: Array, size: tuple[int, int, int], wanted: Array) -> Array:
    """Medians for the middle plane of a padded slab.

    Each step moves one axis of the window innermost, after which a window is a contiguous run of memory.
    """
    depth, height, width = size
    rows, columns = np.flatnonzero(wanted.any(1)), np.flatnonzero(wanted.any(0))
    slab = slab[:, rows[0] : rows[-1] + height, columns[0] : columns[-1] + width]
    pencils = np.ascontiguousarray(np.stack(list(slab), -1).reshape(slab.shape[1], -1))
    sheets = _runs(pencils, width * depth, depth).T.copy().view(np.int32)
    windows = _runs(sheets, height * width * depth, width * depth).T
    picked = windows[wanted[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]]
    values = picked.view(np.int32).reshape(len(picked), -1)
    values.sort()
    return _flip_negatives(values[:, values.shape[1] // 2])


def _runs(lines: Array, length: int, step: int) -> Array:
    """Overlapping runs along each line, each as one opaque item so that it is copied in one go."""
    shape = (len(lines), (lines.shape[1] - length) // step + 1)
    return np.ndarray(shape, f"V{4 * length}", lines, strides=(lines.strides[0], 4 * step))


def _flip_negatives(bits: Array) -> Array:
    """Turn the bits of floats into integers of the same order, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
