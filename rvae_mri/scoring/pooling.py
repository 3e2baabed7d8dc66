"""A cohort's figures from its subjects' scores, with bootstrap intervals."""

from functools import cached_property

import numpy as np

from rvae_mri.geometry import Array
from rvae_mri.scoring.metrics import Curve, VoxelScores
from rvae_mri.scoring.record import (
    FORMAT_VERSION,
    BaselineFigures,
    Figures,
    Intervals,
    MaskFigures,
    Measures,
    Metrics,
    SubjectMeasures,
    VoxelFigures,
    defined,
)
from rvae_mri.scoring.subject import BaselineKey, SubjectScores

RESAMPLES = 1000

Draws = dict[str, Array]  # each figure's value in each resampled cohort


class CohortScores:
    """Collects one group of subjects."""

    def __init__(self) -> None:
        self._people: list[str] = []
        self._measures: list[Measures] = []
        self._heatmap = VoxelScores()
        self._baselines: dict[BaselineKey, VoxelScores] = {}

    def __len__(self) -> int:
        return len(self._people)

    def __add__(self, other: "CohortScores") -> "CohortScores":
        both = CohortScores()
        both._people, both._measures = self._people + other._people, self._measures + other._measures
        both._heatmap = self._heatmap + other._heatmap
        for key, scores in (*self._baselines.items(), *other._baselines.items()):
            both._baselines[key] = both._baselines.get(key, VoxelScores()) + scores
        return both

    def add(self, person: str, scores: SubjectScores) -> None:
        self._people.append(person)
        self._measures.append(scores.measures)
        self._heatmap.include(scores.heatmap)
        for key, histograms in scores.baselines.items():
            self._baselines.setdefault(key, VoxelScores()).include(histograms)

    def curves(self) -> dict[str, Curve]:
        """Ours under "model", then each baseline's under its contrast."""
        return {"model": self._heatmap.curve()} | {c: s.curve() for c, (_, s) in self._best().items()}

    def figures(self) -> Figures:
        weights = _resampling_weights(self._people)
        voxels, draws = _voxel_figures(self._heatmap, weights)
        masks, mask_draws = _mask_figures(self._measures, weights)
        baselines: dict[str, BaselineFigures] = {}
        for contrast, (cube, scores) in self._best().items():
            theirs, their_draws = _voxel_figures(scores, weights)
            their_draws["auprc_gain"] = draws["voxel_auprc"] - their_draws["voxel_auprc"]
            baselines[contrast] = {
                **theirs,
                "auprc_gain": defined(self._heatmap.curve().auprc - scores.curve().auprc),
                "cube_voxels": cube,
                "intervals": _intervals(their_draws),
            }
        return {
            **voxels,
            **masks,
            "subject_count": len(self),
            "hd95_undefined_count": sum(subject["hd95_mm"] is None for subject in self._measures),
            "true_ml_not_analysed": sum(subject["true_ml_not_analysed"] for subject in self._measures),
            "intervals": _intervals(draws | mask_draws),
            "baselines": baselines,
        }

    def best_cubes(self) -> dict[str, list[int]]:
        return {contrast: [cube] for contrast, (cube, _) in self._best().items()}

    def _best(self) -> dict[str, tuple[int, VoxelScores]]:
        """For each contrast that every subject has, the cube with the higher AUPRC."""
        complete = {key: scores for key, scores in self._baselines.items() if len(scores) == len(self)}
        best: dict[str, tuple[int, VoxelScores]] = {}
        for (contrast, cube), scores in complete.items():
            if contrast not in best or scores.curve().auprc > best[contrast][1].curve().auprc:
                best[contrast] = cube, scores
        return best


class Evaluation:
    """Collects a study's subjects, and gives all of `metrics.json`."""

    def __init__(self, baseline_contrasts: list[str]) -> None:
        self._held_out, self._others = CohortScores(), CohortScores()
        self.failed: dict[str, str] = {}
        self._subjects: dict[str, SubjectMeasures] = {}
        self._contrasts = baseline_contrasts

    def add(self, subject: str, person: str, trained_on: bool | None, scores: SubjectScores) -> None:
        self._subjects[subject] = {**scores.measures, "trained_on": trained_on}
        (self._held_out if trained_on is False else self._others).add(person, scores)
        vars(self).pop("everyone", None)

    @cached_property
    def everyone(self) -> CohortScores:
        return self._others + self._held_out

    def metrics(self, not_scored: dict[str, str], results_key: str) -> Metrics:
        figures, unseen = self.everyone.figures(), self._held_out
        held_out = figures if len(unseen) == len(self.everyone) else unseen.figures() if unseen else None
        return {
            "format_version": FORMAT_VERSION,
            **figures,
            "trained_on": [name for name, measures in self._subjects.items() if measures["trained_on"]],
            "held_out": held_out,
            "subjects": self._subjects,
            "failed": self.failed,
            "notes": self._notes(figures),
            "not_scored": not_scored,
            "results_key": results_key,
        }

    def _notes(self, figures: Figures) -> list[str]:
        notes = [
            f"There is no {name.upper()} baseline, because not every scored subject has a usable scan."
            for name in self._contrasts
            if name not in figures["baselines"]
        ]
        outside_ml = figures["true_ml_not_analysed"]
        true_ml = sum(subject["true_volume_ml"] for subject in self._subjects.values())
        if outside_ml > 0.01 * true_ml:
            notes.append(
                f"{outside_ml / true_ml:.0%} of the true lesion volume ({outside_ml:.1f} ml) lies "
                "outside the analysed voxels. It counts as missed, except in AUROC, AUPRC and the Dice "
                "within those voxels."
            )
        if figures["voxel_auprc"] is None:
            notes.append("No analysed voxel is a true lesion, so the voxel metrics are undefined.")
        return notes


def _voxel_figures(scores: VoxelScores, weights: Array) -> tuple[VoxelFigures, Draws]:
    curve, each = scores.curve(), scores.subject_curves()
    resampled = Curve(each.cuts, weights @ each.hits, weights @ each.false_alarms, weights.dot(each.unscored))
    has_lesion = curve.lesion_voxels > 0
    dices = scores.subject_dice(curve.best_cut) if has_lesion else np.full(len(scores), np.nan)
    figures = VoxelFigures(
        voxel_auroc=defined(curve.auroc),
        voxel_auprc=defined(curve.auprc),
        best_dice=defined(curve.best_dice),
        best_cut=defined(curve.best_cut) if has_lesion else None,
        subject_dice_at_best_cut=defined(dices.mean()),
    )
    return figures, {
        "voxel_auroc": resampled.auroc,
        "voxel_auprc": resampled.auprc,
        "best_dice": resampled.best_dice,
        "subject_dice_at_best_cut": _mean(dices, weights),
    }


def _mask_figures(subjects: list[Measures], weights: Array) -> tuple[MaskFigures, Draws]:
    draws: Draws = {}

    def mean(figure: str, measure: str = "") -> float | None:
        values = np.array([subject.get(measure or figure) for subject in subjects], float)
        draws[figure] = _mean(values, weights)
        return defined(_mean(values, np.ones(len(values))))

    figures = MaskFigures(
        subject_dice=mean("subject_dice", "dice"),
        whole_mask_dice=mean("whole_mask_dice"),
        analysed_dice=mean("analysed_dice"),
        volume_difference_ml=mean("volume_difference_ml"),
        lesion_count_difference=mean("lesion_count_difference"),
        lesion_f1=mean("lesion_f1"),
        hd95_mm=mean("hd95_mm"),
    )
    return figures, draws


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


def _intervals(draws: Draws) -> Intervals:
    finite = {name: values[np.isfinite(values)] for name, values in draws.items()}
    return {name: np.percentile(v, [2.5, 97.5]).tolist() if len(v) else None for name, v in finite.items()}
