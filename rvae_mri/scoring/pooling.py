"""A cohort's figures from its subjects' scores, with bootstrap intervals."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rvae_mri.geometry import Array, Volume
from rvae_mri.scoring.metrics import Curve, ScoreHistograms, VoxelScores
from rvae_mri.scoring.overlap import compare_masks, dice

RESAMPLES = 1000

# The cohort's figure, and the subject's measure that it is the mean of.
MEANS = {
    "subject_dice": "dice",
    "whole_mask_dice": "whole_mask_dice",
    "volume_difference_ml": "volume_difference_ml",
    "lesion_count_difference": "lesion_count_difference",
    "lesion_f1": "lesion_f1",
    "hd95_mm": "hd95_mm",
}


@dataclass(frozen=True)
class SubjectScores:
    measures: dict[str, float]
    heatmap: ScoreHistograms
    baselines: dict[tuple[str, int], ScoreHistograms]  # by contrast and size of cube


def score_subject(
    heatmap: Array,
    mask: Volume,
    region: Array,
    truth: Array,
    ignored: Array | None,
    baselines: dict[tuple[str, int], Array],
) -> SubjectScores:
    """Score everything on the same voxels: those of the boolean `region` that are not `ignored`."""
    scored = region if ignored is None else region & ~ignored
    found = mask.data if ignored is None else mask.data & ~ignored
    labels = truth.T[scored.T]  # NIfTI arrays are in Fortran order, and are read faster that way

    def histograms(scores: Array) -> ScoreHistograms:
        return ScoreHistograms.of(scores.T[scored.T], labels)

    overlap = compare_masks(found & scored, truth & scored, mask.grid)
    outside = int(np.count_nonzero(truth) - np.count_nonzero(labels))
    measures = asdict(overlap) | {
        "whole_mask_dice": dice(found, truth),
        "true_ml_not_analysed": outside * mask.grid.voxel_ml,
    }
    return SubjectScores(measures, histograms(heatmap), {k: histograms(v) for k, v in baselines.items()})


class CohortScores:
    """Collects subjects, and gives the figures of `metrics.json`. An undefined figure is NaN."""

    def __init__(self) -> None:
        self._people: list[str] = []
        self._measures: list[dict[str, float]] = []
        self._heatmap = VoxelScores()
        self._baselines: dict[tuple[str, int], VoxelScores] = {}

    def __len__(self) -> int:
        return len(self._people)

    def add(self, person: str, scores: SubjectScores) -> None:
        self._people.append(person)
        self._measures.append(scores.measures)
        self._heatmap.include(scores.heatmap)
        for key, histograms in scores.baselines.items():
            self._baselines.setdefault(key, VoxelScores()).include(histograms)

    def curves(self) -> dict[str, Curve]:
        """Ours under "model", then each baseline's under its contrast."""
        return {"model": self._heatmap.curve()} | {c: s.curve() for c, (_, s) in self._best().items()}

    def figures(self) -> dict[str, Any]:
        weights = _resampling_weights(self._people)
        figures, draws = _voxel_figures(self._heatmap, weights)
        for name, measure in MEANS.items():
            values = np.array([subject[measure] for subject in self._measures], float)
            figures[name], draws[name] = _mean(values, np.ones(len(self))), _mean(values, weights)
        baselines = {}
        for contrast, (cube, scores) in self._best().items():
            theirs, their_draws = _voxel_figures(scores, weights)
            theirs["auprc_gain"] = figures["voxel_auprc"] - theirs["voxel_auprc"]
            their_draws["auprc_gain"] = draws["voxel_auprc"] - their_draws["voxel_auprc"]
            baselines[contrast] = theirs | {"cube_voxels": cube, "intervals": _intervals(their_draws)}
        counts = {
            "subject_count": len(self),
            "hd95_undefined_count": sum(bool(np.isnan(s["hd95_mm"])) for s in self._measures),
            "true_ml_not_analysed": sum(s["true_ml_not_analysed"] for s in self._measures),
        }
        return figures | counts | {"intervals": _intervals(draws), "baselines": baselines}

    def _best(self) -> dict[str, tuple[int, VoxelScores]]:
        """For each contrast that every subject has, the cube with the higher AUPRC."""
        complete = {key: scores for key, scores in self._baselines.items() if len(scores) == len(self)}
        best: dict[str, tuple[int, VoxelScores]] = {}
        for (contrast, cube), scores in complete.items():
            if contrast not in best or scores.curve().auprc > best[contrast][1].curve().auprc:
                best[contrast] = cube, scores
        return best


def _voxel_figures(scores: VoxelScores, weights: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """The figures, and their values in each resampled cohort."""
    curve, subjects = scores.curve(), scores.subject_curves()
    resampled = Curve(subjects.cuts, weights @ subjects.hits, weights @ subjects.false_alarms)
    has_lesion = curve.hits[-1] > 0
    dices = scores.subject_dice(curve.best_cut) if has_lesion else np.full(len(scores), np.nan)
    figures = {
        "voxel_auroc": curve.auroc,
        "voxel_auprc": curve.auprc,
        "best_dice": curve.best_dice,
        "best_cut": curve.best_cut if has_lesion else np.nan,
        "subject_dice_at_best_cut": dices.mean(),
    }
    return figures, {
        "voxel_auroc": resampled.auroc,
        "voxel_auprc": resampled.auprc,
        "best_dice": resampled.best_dice,
        "subject_dice_at_best_cut": _mean(dices, weights),
    }


def _resampling_weights(people: list[str]) -> Array:
    """How often each subject is drawn in each resampled cohort. One person's visits are drawn together."""
    names, person_of = np.unique(people, return_inverse=True)
    count = len(names)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES * (count > 1))
    return draws[:, person_of].astype(float)


def _mean(values: Array, weights: Array) -> Array:
    """The weighted mean of the values that are defined."""
    with np.errstate(invalid="ignore"):
        return (weights @ np.nan_to_num(values)) / (weights @ np.isfinite(values))


def _intervals(draws: dict[str, Array]) -> dict[str, list[float] | None]:
    defined = {name: values[np.isfinite(values)] for name, values in draws.items()}
    return {name: np.percentile(v, [2.5, 97.5]).tolist() if len(v) else None for name, v in defined.items()}
