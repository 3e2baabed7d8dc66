"""One subject's maps against its true mask."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Grid, Volume, picked
from rvae_mri.prepare.scan import moved
from rvae_mri.progress import log
from rvae_mri.scoring.baseline import baseline_steps
from rvae_mri.scoring.histogram import Histogram
from rvae_mri.scoring.metrics import ScoreHistograms
from rvae_mri.scoring.overlap import compare_masks, dice
from rvae_mri.scoring.record import Measures, defined
from rvae_mri.study import Source, Subject, read_grid, read_lesion_mask, read_volume
from rvae_mri.study.images import read_stored

MASKS = ("mask", "region")

BaselineKey = tuple[str, int]  # the contrast, and the size of the median's cube
Cubes = Mapping[str, Collection[int]]  # the sizes to try on each contrast


@dataclass(frozen=True)
class SubjectScores:
    measures: Measures
    heatmap: ScoreHistograms
    baselines: dict[BaselineKey, ScoreHistograms]


@dataclass(frozen=True)
class Case:
    """A subject with a true mask. `motions` say how detection moved each contrast that it registered."""

    subject: Subject
    lesion_mask: Source
    motions: Mapping[str, Array]

    def truth(self, grid: Grid) -> tuple[Array, Array | None]:
        """A mask on another contrast's grid, as stroke masks are on the DWI's, moves with that contrast."""
        if self.motions and not (drawn_on := read_grid(self.lesion_mask)).close_to(grid):
            for contrast, motion in self.motions.items():
                if drawn_on.close_to(read_grid(self.subject.images[contrast])):
                    grid = Grid(grid.shape, np.linalg.solve(motion, grid.affine))
                    break
        return read_lesion_mask(self.lesion_mask, grid)

    def baselines(
        self, cubes: Cubes, already_read: Mapping[str, Volume], analysed: Volume
    ) -> dict[BaselineKey, Array]:
        """A scan that is missing or unusable costs the cohort that baseline, and nothing else."""
        maps: dict[BaselineKey, Array] = {}
        for contrast in (name for name in cubes if name in self.subject.images):
            try:
                scan = already_read.get(contrast) or read_volume(self.subject.images[contrast])
                if contrast in self.motions:
                    scan = moved(scan, self.motions[contrast])
                filtered = baseline_steps(scan, contrast, analysed, cubes[contrast])
                maps |= {(contrast, cube): scores for cube, scores in filtered.items()}
            except SubjectError as error:
                log.warning("%s: %s", self.subject.id, error)
        return maps


def read_maps(files: Mapping[str, Path]) -> dict[str, Volume]:
    """The "heatmap", the boolean "mask" and "region", and any further maps, checked against each other."""
    maps = {name: _read_map(name, Source(file)) for name, file in files.items()}
    heatmap = maps["heatmap"]
    for name, volume in maps.items():
        if not volume.grid.close_to(heatmap.grid):
            raise SubjectError(f"{files[name]} is not on the heatmap's grid.")
    maps |= {name: heatmap.holding(maps[name].data) for name in MASKS}
    if not maps["region"].data.any():
        raise SubjectError(f"{files['region']} is empty: no voxel was analysed.")
    if not (finite := np.isfinite(heatmap.data)).all() and (maps["region"].data & ~finite).any():
        raise SubjectError(f"{files['heatmap']} is NaN or infinite at analysed voxels.")
    return maps


def _read_map(name: str, source: Source) -> Volume:
    if name not in MASKS:
        return read_volume(source, writable=False)
    stored = read_stored(source)
    return stored.holding(stored.data > stored.data.dtype.type(0.5))  # which among integers is 0


def score_subject(
    heatmap: Array,
    mask: Volume,
    analysed: Array,
    truth: Array,
    ignored: Array | None,
    baselines: Mapping[BaselineKey, Array],
) -> SubjectScores:
    """The mask meets the whole true mask, and the maps of scores meet it on the analysed voxels.

    `baselines` are from `baseline_steps`. `ignored` voxels count neither way.
    """
    found, lesion = mask.data, picked(truth, analysed)
    healthy = ~lesion
    if ignored is not None:
        found, truth, counted = found & ~ignored, truth & ~ignored, ~picked(ignored, analysed)
        lesion, healthy = lesion & counted, healthy & counted
    missed = int(np.count_nonzero(truth) - np.count_nonzero(lesion))

    def histograms(scores: Array, of: Callable[[Array], Histogram]) -> ScoreHistograms:
        return ScoreHistograms(of(scores[lesion]), of(scores[healthy]), missed)

    overlap = compare_masks(found, truth, mask.grid)
    measures = Measures(
        dice=overlap.dice,
        volume_difference_ml=overlap.volume_difference_ml,
        lesion_count_difference=overlap.lesion_count_difference,
        lesion_f1=overlap.lesion_f1,
        hd95_mm=defined(overlap.hd95_mm),
        true_volume_ml=overlap.true_volume_ml,
        true_lesion_count=overlap.true_lesion_count,
        whole_mask_dice=overlap.dice,
        analysed_dice=dice(picked(found, analysed), lesion),
        true_ml_not_analysed=missed * mask.grid.voxel_ml,
    )
    plain = {key: histograms(steps, Histogram.of_steps) for key, steps in baselines.items()}
    return SubjectScores(measures, histograms(picked(heatmap, analysed), Histogram.of), plain)
