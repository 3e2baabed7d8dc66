"""An exact 3-D median filter that is many times faster than SciPy's, and the faster the narrower the type."""

from functools import cache

import numpy as np

from rvae_mri.geometry import Array, Box, bounding_box
from rvae_mri.inference.selection import TILE, Network, Wire, median_network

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
    """The box with the rest of its windows, mirrored at the array's ends, in whole tiles."""
    outer, margins = [], []
    for axis, (side, width, length) in enumerate(zip(box, size, array.shape, strict=True)):
        start, stop = side.start - width // 2, side.stop + width // 2
        stop += (stop - start) % 2 if axis else 0
        outer.append(slice(max(start, 0), stop))
        margins.append((max(-start, 0), max(stop - length, 0)))
    return np.pad(array[*outer], margins, mode="symmetric")


def _medians(padded: Array, size: tuple[int, int, int], wanted: Array) -> Array:
    """Right at the wanted voxels, and anything elsewhere."""
    (depth, height, width), (planes, rows, columns) = size, wanted.shape
    corners = [np.ascontiguousarray(padded[:, y::2, x::2]) for y, x in TILE]
    needed, (plane, row) = np.zeros((planes, corners[0].shape[1]), bool), np.nonzero(wanted.any(2))
    needed[plane[:, None], row[:, None] // 2 + np.arange(height // 2 + 1)] = True
    network, result = median_network(*size), np.empty_like(padded[:planes])
    passes = 1 + np.count_nonzero(needed) * corners[0][0, 0].nbytes * network.registers // PASS_BYTES
    for slab in np.array_split(np.arange(planes), min(passes, planes)):
        plane, row = np.nonzero(needed[slab])
        inputs = [corner[slab[plane] + step, row] for corner in corners for step in range(depth)]
        for (y, x), medians in zip(TILE, _run(network, inputs, height // 2, width // 2), strict=True):
            result[slab[plane], 2 * row + y, x::2] = medians
    return result[:, :rows, :columns]


def _run(network: Network, inputs: list[Array], *reach: int) -> list[Array]:
    """Rows of tiles are laid end to end, so that a shift is an offset and a gate is one flat operation."""
    rows, across = inputs[0].shape
    length = rows * across
    registers = np.empty((network.registers, length + reach[0] * across + reach[1]), inputs[0].dtype)
    for register, values in zip(registers, inputs, strict=False):
        register[:length] = values.ravel()

    @cache
    def held(wire: Wire) -> Array:
        return registers[wire.register, wire.shift[0] * across + wire.shift[1] :][:length]

    for choose, first, second, result in network.gates:
        choose(held(first), held(second), out=held(result))
    return [held(wire).reshape(rows, across) for wire in network.medians]
