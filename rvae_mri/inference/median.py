"""An exact 3-D median filter that is many times faster than SciPy's, and the faster the narrower the type."""

import math

import numpy as np

from rvae_mri.geometry import Array, Box, bounding_box
from rvae_mri.inference.selection import TILE, Network, median_network

LINE_BYTES = 64
STRIP = 4
"""Tiles side by side that are fetched as one item. Only the strips that are needed are worked on."""
PASS_BYTES = 2**25
"""Of all registers: few enough for the last cache, and enough for threads seldom to wait for the GIL."""


def median_filter(array: Array, size: tuple[int, int, int], where: Array | None = None) -> Array:
    """`scipy.ndimage.median_filter`, for odd sizes and finite values.

    Given a boolean `where`, only those voxels are computed and the others are 0.
    """
    if any(width < 1 or width % 2 == 0 for width in size):
        raise ValueError(f"A median filter's sizes must be odd and positive, not {size}.")
    where = np.ones_like(array, bool) if where is None else where
    if abs(array.strides[0]) < abs(array.strides[2]):
        return median_filter(array.T, size[::-1], where.T).T
    result = np.zeros(array.shape, array.dtype)
    if where.any():
        box = bounding_box(where)
        np.copyto(result[box], _medians(_surrounded(array, box, size), size, where[box]), where=where[box])
    return result


def _surrounded(array: Array, box: Box, size: tuple[int, int, int]) -> Array:
    """The box with the rest of its windows, mirrored at the array's ends, in whole strips."""
    outer, margins = [], []
    for side, width, length, unit in zip(box, size, array.shape, (1, 2, 2 * STRIP), strict=True):
        start, stop = side.start - width // 2, side.stop + width // 2
        stop += (start - stop) % unit
        outer.append(slice(max(start, 0), stop))
        margins.append((max(-start, 0), max(stop - length, 0)))
    return np.pad(array[*outer], margins, mode="symmetric")


def _medians(padded: Array, size: tuple[int, int, int], wanted: Array) -> Array:
    """Right at the wanted voxels, and anything elsewhere."""
    (depth, height, width), network = size, median_network(*size)
    strip = np.dtype((np.void, STRIP * padded.itemsize))
    corners = {(y, x): np.ascontiguousarray(padded[:, y::2, x::2]).view(strip) for y, x in TILE}
    _, rows, across = shape = corners[0, 0].shape
    inputs = [
        corners[y % 2, x].ravel()[(plane * rows + y // 2) * across :]
        for x, y, plane in np.ndindex(2, height + 1, depth)
    ]
    needed = _needed_strips(wanted, shape, width)
    beyond = math.ceil(width // 2 / STRIP)  # the windows of a pass's last strip reach into the next
    medians = np.empty((len(TILE), *shape), strip)
    each = math.ceil(len(needed) / (1 + len(needed) * strip.itemsize * network.registers // PASS_BYTES))
    for start in range(0, len(needed), each):
        found = _run(network, inputs, needed[start : start + each + beyond], padded.dtype, width // 2)
        for corner, values in zip(medians, found, strict=True):
            corner.put(needed[start : start + each], values.view(strip))
    result = np.empty_like(padded)
    for (y, x), corner in zip(TILE, medians, strict=True):
        result[:, y::2, x::2] = corner.view(padded.dtype)
    return result[*map(slice, wanted.shape)]


def _needed_strips(wanted: Array, shape: tuple[int, ...], width: int) -> Array:
    """The flat indices of those that the first row of a wanted window lies in."""
    voxels = np.zeros(np.multiply(shape, (1, 2, 2 * STRIP)), bool)
    planes, rows, columns = wanted.shape
    voxels[:planes, :rows, :columns] = wanted
    starts = (voxels[:, ::2] | voxels[:, 1::2]).ravel()
    covered = starts.copy()
    for step in range(1, width):
        covered[step:] |= starts[:-step]
    return np.flatnonzero(covered.view(np.uint64))  # a strip's eight columns


def _run(network: Network, inputs: list[Array], strips: Array, dtype: np.dtype, reach: int) -> list[Array]:
    """The strips are laid end to end, so that a shift is an offset and a gate is one flat operation."""
    length = len(strips) * STRIP
    registers = _aligned(network.registers, length + reach, dtype)
    for register, values in zip(registers, inputs, strict=False):
        values.take(strips, out=register[:length].view(values.dtype), mode="clip")
    held = {wire: registers[wire.register, wire.shift :][:length] for wire in network.wires}
    for choose, first, second, result in network.gates:
        choose(held[first], held[second], out=held[result])
    return [held[wire] for wire in network.medians]


def _aligned(rows: int, least: int, dtype: np.dtype) -> Array:
    """Each row starts on a line of the cache, so that no vector straddles two."""
    lines = np.empty((rows, (least * dtype.itemsize // LINE_BYTES + 2) * LINE_BYTES), np.uint8)
    start = -lines.ctypes.data % LINE_BYTES
    return lines[:, start : start - LINE_BYTES].view(dtype)
