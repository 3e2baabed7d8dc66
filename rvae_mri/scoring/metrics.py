"""Voxel metrics pooled over any number of subjects, without keeping their voxels.

Example:
    scores = VoxelScores()
    for heatmap, truth, brain in cohort:
        scores.add(heatmap[brain], truth[brain])
    scores.curve().auprc
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rvae_mri.geometry import Array
from rvae_mri.scoring.histogram import COARSE, FINE, Histogram

MERGED_AT_ONCE = 6
SUBJECT_CUTS = 1000


@dataclass(frozen=True)
class Curve:
    """Voxels at or above each of the descending `cuts`, the last of which takes them all.

    The counts may have leading axes, such as subjects, and the figures then have those too. A figure that is
    undefined, because there is no lesion voxel or no healthy one, is NaN. `unscored` counts the lesion voxels
    that have no score: Dice takes them as missed, and the areas leave them out.
    """

    cuts: Array
    hits: Array
    false_alarms: Array
    unscored: Array | int = 0

    @property
    def lesion_voxels(self) -> Array:
        return self.hits[..., -1] + self.unscored

    @property
    def recall(self) -> Array:
        return _ratio(self.hits, self.hits[..., -1:])

    @property
    def false_positive_rate(self) -> Array:
        return _ratio(self.false_alarms, self.false_alarms[..., -1:])

    @property
    def precision(self) -> Array:
        return _ratio(self.hits, self.hits + self.false_alarms, otherwise=1)

    @property
    def dice(self) -> Array:
        """At each cut. Finding nothing where there is nothing scores 1."""
        return _ratio(
            2 * self.hits, self.hits + self.false_alarms + self.lesion_voxels[..., None], otherwise=1
        )

    @property
    def auroc(self) -> Array:
        recall = self.recall
        return (np.diff(self.false_positive_rate) * (recall[..., 1:] + recall[..., :-1]) / 2).sum(-1)

    @property
    def auprc(self) -> Array:
        """Average precision, as scikit-learn defines it: no interpolation."""
        return (np.diff(self.recall) * self.precision[..., 1:]).sum(-1)

    @property
    def best_dice(self) -> Array:
        """At the cut that the truth favours, so an upper bound on what a threshold can reach."""
        return np.where(self.lesion_voxels > 0, self.dice.max(-1), np.nan)[()]

    @property
    def best_cut(self) -> Array:
        return self.cuts[self.dice.argmax(-1)]


@dataclass(frozen=True)
class ScoreHistograms:
    """The scores of the lesion voxels and of the healthy ones, and how many lesion voxels have none."""

    lesion: Histogram
    healthy: Histogram
    unscored: int = 0

    @classmethod
    def of(cls, lesion: Array, healthy: Array) -> Self:
        return cls(Histogram.of(lesion), Histogram.of(healthy))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        lesion, healthy = [part.lesion for part in parts], [part.healthy for part in parts]
        return cls(Histogram.joined(lesion), Histogram.joined(healthy), sum(part.unscored for part in parts))

    def rebinned(self, share: float) -> Self:
        return type(self)(self.lesion.rebinned(share), self.healthy.rebinned(share), self.unscored)

    def curve(self, cuts: Array) -> Curve:
        return Curve(cuts, self.lesion.at_least(cuts), self.healthy.at_least(cuts), self.unscored)


class VoxelScores:
    """Pools scores against the truth. It holds a few megabytes, and about 40 kB a subject."""

    def __init__(self) -> None:
        self._pooled: list[ScoreHistograms] = []
        self._subjects: list[ScoreHistograms] = []
        self._everyone: tuple[ScoreHistograms, Curve] | None = None

    def __len__(self) -> int:
        return len(self._subjects)

    def __add__(self, other: "VoxelScores") -> "VoxelScores":
        both = VoxelScores()
        both._pooled, both._subjects = self._pooled + other._pooled, self._subjects + other._subjects
        return both

    def add(self, scores: Array, truth: Array) -> None:
        """Add one subject, as arrays of one shape. A higher score is more like a lesion."""
        truth = truth.astype(bool, copy=False)
        self.include(ScoreHistograms.of(scores[truth], scores[~truth]))

    def include(self, subject: ScoreHistograms) -> None:
        """The quick half of `add`, for callers who make the histograms on other threads."""
        self._subjects.append(subject.rebinned(COARSE))
        self._pooled.append(subject)
        self._everyone = None
        # Merging like the carries of a counter keeps both the parts and each score's roundings few.
        count = len(self)
        while count % MERGED_AT_ONCE == 0:
            last = slice(-MERGED_AT_ONCE, None)
            self._pooled[last] = [ScoreHistograms.joined(self._pooled[last]).rebinned(FINE)]
            count //= MERGED_AT_ONCE

    def curve(self) -> Curve:
        """Of all voxels pooled."""
        return self._joined()[1]

    def subject_curves(self) -> Curve:
        """A row for each subject, at common cuts spread over both kinds of voxel."""
        pooled, _ = self._joined()
        cuts = _cuts(_spread(pooled.lesion, SUBJECT_CUTS), _spread(pooled.healthy, SUBJECT_CUTS // 4))
        curves = [subject.curve(cuts) for subject in self._subjects]
        hits, false_alarms = np.stack([c.hits for c in curves]), np.stack([c.false_alarms for c in curves])
        return Curve(cuts, hits, false_alarms, np.array([c.unscored for c in curves]))

    def subject_dice(self, cut: float | Array) -> Array:
        """Each subject's Dice if scores of at least `cut` were called lesion."""
        cuts = np.array([cut, -np.inf])
        return np.array([subject.curve(cuts).dice[0] for subject in self._subjects])

    def _joined(self) -> tuple[ScoreHistograms, Curve]:
        if not self._everyone:
            pooled = ScoreHistograms.joined(self._pooled)
            self._everyone = pooled, pooled.curve(_cuts(pooled.lesion.values, pooled.healthy.values))
        return self._everyone


def _spread(histogram: Histogram, count: int) -> Array:
    return histogram.at_ranks(np.linspace(0, histogram.total - 1, min(count, histogram.total)).astype(int))


def _cuts(*values: Array) -> Array:
    """Descending, from one that takes no voxel to one that takes all."""
    return np.unique(np.concatenate([*values, [np.inf, -np.inf]]))[::-1]


def _ratio(top: Array, bottom: Array, otherwise: float = np.nan) -> Array:
    return np.divide(top, bottom, out=np.full(top.shape, float(otherwise)), where=bottom > 0)
