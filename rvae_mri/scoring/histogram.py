"""Histograms whose bins are ranks, not values, so that no scale or skew of the scores can blunt them.

Scores are ranked from the highest down. The first bins hold one score each, and every later bin holds a fixed
small share of all the scores above it and stands at its own median. So the count at or above any cut is known
to within half that share, which is what precision and recall need, in a few thousand bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from rvae_mri.geometry import Array

FINE = 5e-4
COARSE = 4e-3
RATIO_STEP, MOST_RATIO = 2**-13, 16


@dataclass(frozen=True)
class Histogram:
    """`values` descend, and `ranks[i]` counts the scores in the first `i` bins."""

    values: Array
    ranks: Array

    @classmethod
    def of(cls, scores: Array) -> Self:
        ordered = np.sort(scores.astype(np.promote_types(scores.dtype, np.float32), copy=False))[::-1]
        if not np.isfinite(ordered[[0, -1]] if len(ordered) else 0).all():
            raise ValueError("Scores must be finite.")
        ranks = _bin_edges(len(ordered), FINE)
        return cls(ordered[_middles(ranks)], ranks)

    @classmethod
    def of_steps(cls, steps: Array) -> Self:
        """Of the scores that these are the `ratio_steps` of. They are counted instead of sorted."""
        highest = steps.max(initial=0)
        present = np.flatnonzero(counts := np.bincount(np.subtract(highest, steps, dtype=np.intp)))
        values = ((highest - present) * RATIO_STEP).astype(np.float32)
        return cls(values, np.append(0, np.cumsum(counts[present])))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Every bin of the parts, with no loss."""
        values = np.concatenate([part.values for part in parts])
        counts = np.concatenate([np.diff(part.ranks) for part in parts])
        order = np.argsort(-values, kind="stable")  # which merges the runs that are in order
        return cls(values[order], np.append(0, np.cumsum(counts[order])))

    @property
    def total(self) -> int:
        return int(self.ranks[-1])

    def rebinned(self, share: float) -> Self:
        ranks = _bin_edges(self.total, share)
        return type(self)(self.at_ranks(_middles(ranks)), ranks)

    def at_ranks(self, ranks: Array) -> Array:
        """The scores that have these numbers of others above them."""
        return self.values[np.searchsorted(self.ranks, ranks, side="right") - 1]

    def at_least(self, cuts: Array) -> Array:
        """How many scores reach each cut."""
        return self.ranks[np.searchsorted(-self.values, -cuts, side="right")]


def ratio_steps(ratios: Array) -> Array:
    """Scores of about 1 in size, as the nearest whole numbers of `RATIO_STEP`."""
    steps = ratios.clip(-MOST_RATIO, MOST_RATIO)
    steps *= 1 / RATIO_STEP
    return np.rint(steps, out=steps).astype(np.int32)


def _middles(ranks: Array) -> Array:
    """A bin of even size has two middles; taking them by turns leaves no drift under repeated rebinning."""
    return (ranks[:-1] + ranks[1:] - np.arange(len(ranks) - 1) % 2) // 2


def _bin_edges(total: int, share: float) -> Array:
    edges = _all_edges(share)
    return np.append(edges[: np.searchsorted(edges, total)], total)


@cache
def _all_edges(share: float) -> Array:
    steps = np.arange(np.log(2**50) / share)
    return np.unique(np.append(0, np.exp(steps * share).astype(np.int64)))
