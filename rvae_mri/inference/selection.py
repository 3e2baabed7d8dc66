"""The medians of a tile of 2×2 voxels as a fixed list of minima and maxima, which runs on many tiles at once.

Neighbouring windows share most of their voxels, so what they share is sorted once and then merged: see Adams,
"Fast median filters using separable sorting networks" (2021). The merges are Batcher's odd-even ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import count
from typing import NamedTuple

import numpy as np

TILE = ((0, 0), (0, 1), (1, 0), (1, 1))


class Wire(NamedTuple):
    """What a register holds for the tile that lies `shift` tiles further along the row."""

    register: int
    shift: int = 0


class Gate(NamedTuple):
    choose: np.ufunc
    first: Wire
    second: Wire
    result: Wire


Sorted = list[Wire]


@dataclass(frozen=True)
class Network:
    """The first registers hold a tile's two columns: in each row of its windows, each plane.

    `medians` follow `TILE`.
    """

    gates: list[Gate]
    medians: list[Wire]
    registers: int

    @cached_property
    def wires(self) -> set[Wire]:
        return {*self.medians, *(wire for _, *ends in self.gates for wire in ends)}


@cache
def median_network(depth: int, height: int, width: int) -> Network:
    """Each window starts at its voxel of the tile."""
    inputs = np.arange(2 * (height + 1) * depth).reshape(2, height + 1, depth)
    builder, columns = _Builder(inputs.size), []
    for side in inputs.tolist():
        first, *shared, last = (builder.merged([[Wire(plane)] for plane in pencil]) for pencil in side)
        middle = builder.merged(shared)
        columns.append([builder.merge(middle, own) for own in (first, last)])
    medians = [
        builder.middle(*parts)
        for left, right in zip(*columns, strict=True)
        for parts in builder.windows(left, right, width)
    ]
    return _compact(builder.gates, inputs.size, medians)


class _Builder:
    """Collects gates, each with a new register for its result."""

    def __init__(self, inputs: int) -> None:
        self.gates: list[Gate] = []
        self._registers = count(inputs)

    def windows(self, even: Sorted, odd: Sorted, length: int) -> Iterator[tuple[Sorted, Sorted]]:
        """Of the two windows that start in a row of a tile: what they share, and what each has alone."""
        pair = self.merge(odd, _shifted(even, 1))
        shared = self.merged([_shifted(pair, step) for step in range(length // 2)])
        yield shared, even
        yield shared, _shifted(odd, length // 2)

    def merged(self, parts: list[Sorted]) -> Sorted:
        if len(parts) < 2:
            return parts[0] if parts else []
        return self.merge(self.merged(parts[: len(parts) // 2]), self.merged(parts[len(parts) // 2 :]))

    def merge(self, first: Sorted, second: Sorted) -> Sorted:
        if not first or not second:
            return first or second
        if len(first) == len(second) == 1:
            return self._ordered(first[0], second[0])
        (lowest, *even), odd = self.merge(first[::2], second[::2]), self.merge(first[1::2], second[1::2])
        pairs = [wire for pair in zip(even, odd, strict=False) for wire in self._ordered(*pair)]
        return [lowest, *pairs, *even[len(odd) :], *odd[len(even) :]]

    def middle(self, first: Sorted, second: Sorted) -> Wire:
        """Over all ways to take just over half from the two low ends: the least of the greatest taken."""
        half = (len(first) + len(second)) // 2 + 1
        shares = range(max(half - len(second), 0), min(half, len(first)) + 1)
        lasts = (first[:share][-1:] + second[: half - share][-1:] for share in shares)
        return self._extreme(np.minimum, (self._extreme(np.maximum, iter(wires)) for wires in lasts))

    def _ordered(self, first: Wire, second: Wire) -> Sorted:
        return [self._gate(np.minimum, first, second), self._gate(np.maximum, first, second)]

    def _extreme(self, choose: np.ufunc, wires: Iterator[Wire]) -> Wire:
        return reduce(lambda first, second: self._gate(choose, first, second), wires)

    def _gate(self, choose: np.ufunc, first: Wire, second: Wire) -> Wire:
        self.gates.append(Gate(choose, first, second, Wire(next(self._registers))))
        return self.gates[-1].result


def _shifted(wires: Sorted, steps: int) -> Sorted:
    return [Wire(register, shift + steps) for register, shift in wires]


def _compact(gates: list[Gate], inputs: int, medians: list[Wire]) -> Network:
    """Drop the gates that no median needs, and use registers again so that they stay in the cache."""
    needed, kept = {wire.register for wire in medians}, []
    for gate in reversed(gates):
        if gate.result.register in needed:
            last_read = {gate.first.register, gate.second.register} - needed
            needed |= last_read
            kept.append((gate, last_read))
    places, free, registers = {index: index for index in range(inputs)}, [], inputs

    def placed(wire: Wire) -> Wire:
        return Wire(places[wire.register], wire.shift)

    compact = []
    for (choose, first, second, result), last_read in reversed(kept):
        # NumPy would copy an operand that overlaps the result with a shift.
        shifted = {wire.register for wire in (first, second) if wire.shift}
        free += [places[register] for register in last_read - shifted]
        places[result.register] = free.pop() if free else (registers := registers + 1) - 1
        free += [places[register] for register in last_read & shifted]
        compact.append(Gate(choose, placed(first), placed(second), placed(result)))
    return Network(compact, list(map(placed, medians)), registers)
