"""Scoring the maps in an output folder against a study's lesion masks."""

import json
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rvae_mri.errors import RvaeError, StudyError, SubjectError, reason
from rvae_mri.files import write_text
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.outputs.destination import require_writable
from rvae_mri.outputs.folder import METRICS_FORMAT, ResultFolder, SubjectRecord, results_key
from rvae_mri.outputs.summary import write_summary
from rvae_mri.parallel import parallel_map
from rvae_mri.prepare.scan import moved
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.report.curves import write_curves
from rvae_mri.report.preview import write_preview
from rvae_mri.scoring.baseline import baseline_contrasts, baseline_maps
from rvae_mri.scoring.pooling import CohortScores, SubjectScores, score_subject
from rvae_mri.study import Source, Study, Subject, read_grid, read_lesion_mask, read_volume
from rvae_mri.workflows.outcome import counted


@dataclass(frozen=True)
class Case:
    """A subject with a true mask and with maps. Maps from elsewhere come without a record."""

    subject: Subject
    lesion_mask: Source
    record: SubjectRecord | None

    @property
    def trained_on(self) -> bool | None:
        return self.record.trained_on if self.record else None

    @property
    def motions(self) -> dict[str, Array]:
        """How detection moved each contrast that it had to register."""
        recorded = self.record.motions if self.record else {}
        return {name: np.array(motion) for name, motion in recorded.items() if name in self.subject.images}


def evaluate(
    study: Study, out: str | Path, *, workers: int | None = None, progress: Progress = silent
) -> dict[str, Any]:
    """Write `metrics.json` and `roc.png`, bring the tables and the report up to date, and return the metrics.

    A subject whose mask or maps cannot be used is listed under "failed", and the rest are scored.
    """
    folder = ResultFolder(Path(out))
    ours = folder.run_file.exists()
    records = folder.records() if ours else []
    cases, not_scored = _cases(study, folder, {r.subject: r for r in records} if ours else None)
    require_writable(folder.root)
    folder.clear_metrics()
    try:
        metrics = _score_cases(cases, folder, workers, progress)
        metrics |= {"not_scored": not_scored, "results_key": results_key(records)}
        write_text(folder.metrics_file, json.dumps(metrics, indent=1, allow_nan=False))
    finally:
        if ours:
            write_summary(out)
    for note in metrics["notes"]:
        log.info("%s", note)
    return metrics


def _cases(
    study: Study, folder: ResultFolder, records: dict[str, SubjectRecord] | None
) -> tuple[list[Case], dict[str, str]]:
    """The subjects that can be scored, and why each of the others cannot."""
    if not any(subject.lesion_mask for subject in study):
        raise StudyError(f"{study.root} has no lesion masks to score against. See `rvae-mri inspect`.")
    cases, not_scored = [], {}
    for subject in study:
        record = records.get(subject.id) if records else None
        if subject.lesion_mask is None:
            not_scored[subject.id] = "No lesion mask."
        elif record and record.status == "failed":
            not_scored[subject.id] = record.message
        elif not folder.map_file(subject.id, "heatmap").exists():
            not_scored[subject.id] = "No maps."
        else:
            cases.append(Case(subject, subject.lesion_mask, record))
    if not cases:
        first = next(subject.id for subject in study if subject.lesion_mask)
        raise RvaeError(
            f"{folder.root} has no result for any subject with a lesion mask ({first}: {not_scored[first]}) "
            "Give the output folder of `rvae-mri detect` on this study."
        )
    return cases, not_scored


def _score_cases(
    cases: list[Case], folder: ResultFolder, workers: int | None, progress: Progress
) -> dict[str, Any]:
    contrasts = baseline_contrasts({name for case in cases for name in case.subject.images})
    everyone, held_out, subjects, failed = CohortScores(), CohortScores(), {}, {}
    outcomes = parallel_map(partial(_try_case, folder=folder, contrasts=contrasts), cases, workers)
    for case, outcome in zip(cases, counted(outcomes, "Scoring", len(cases), progress), strict=True):
        if isinstance(outcome, str):
            failed[case.subject.id] = outcome
        else:
            subjects[case.subject.id] = outcome.measures | {"trained_on": case.trained_on}
            for group in (everyone, held_out) if case.trained_on is False else (everyone,):
                group.add(case.subject.person, outcome)
    if not subjects:
        raise StudyError("No subject could be scored.\n" + "\n".join(f"{k}: {v}" for k, v in failed.items()))
    with stage("metrics"):
        figures = everyone.figures()
        unseen = figures if len(held_out) == len(everyone) else held_out.figures() if held_out else None
        curves = everyone.curves()
    with stage("report"):
        write_curves(folder.roc_file, curves)
    details = {
        "trained_on": [name for name, measures in subjects.items() if measures["trained_on"]],
        "held_out": unseen,
        "subjects": subjects,
        "failed": failed,
        "notes": _notes(figures, subjects, contrasts),
    }
    return _strict({"format_version": METRICS_FORMAT} | figures | details)


def _try_case(case: Case, folder: ResultFolder, contrasts: list[str]) -> SubjectScores | str:
    """The scores, or why there are none."""
    try:
        return _score_case(case, folder, contrasts)
    except Exception as error:
        return reason(error)


def _score_case(case: Case, folder: ResultFolder, contrasts: list[str]) -> SubjectScores:
    subject, record = case.subject, case.record
    reference = record.reference if record and record.reference in subject.images else None
    with stage("reading"):
        if record and reference and record.reference_digest != subject.images[reference].digest():
            raise SubjectError(f"{subject.images[reference].path} has changed since detection. Detect again.")
        maps = _read_maps(folder, subject.id, with_reconstruction=reference is not None)
        truth, ignored = _read_truth(case, maps["heatmap"].grid)
        scans = {reference: read_volume(subject.images[reference])} if reference else {}
    with stage("filtering"):
        baselines = _baselines(case, contrasts, scans, maps["region"])
    with stage("metrics"):
        heatmap, region = maps["heatmap"].data, maps["region"].data
        scores = score_subject(heatmap, maps["mask"], region, truth, ignored, baselines)
    if record and reference and record.threshold is not None:
        with stage("report"):
            picture = folder.preview_file(subject.id, truth=True)
            write_preview(picture, scans[reference], maps, record.threshold, truth)
    return scores


def _read_maps(folder: ResultFolder, subject: str, *, with_reconstruction: bool) -> dict[str, Volume]:
    names = ["heatmap", "mask", "region"] + ["reconstruction"] * with_reconstruction
    maps = {name: read_volume(Source(folder.map_file(subject, name))) for name in names}
    heatmap = maps["heatmap"]
    for name, volume in maps.items():
        if not volume.grid.close_to(heatmap.grid):
            raise SubjectError(f"{folder.map_file(subject, name)} is not on the heatmap's grid.")
    maps |= {name: heatmap.holding(maps[name].data > 0.5) for name in ("mask", "region")}
    if not maps["region"].data.any():
        raise SubjectError(f"{folder.map_file(subject, 'region')} is empty: no voxel was analysed.")
    if (maps["region"].data & ~np.isfinite(heatmap.data)).any():
        raise SubjectError(f"{folder.map_file(subject, 'heatmap')} is NaN or infinite at analysed voxels.")
    return maps


def _read_truth(case: Case, grid: Grid) -> tuple[Array, Array | None]:
    """A mask on another contrast's own grid, as stroke masks are on the DWI's, moves with that contrast."""
    for contrast, motion in case.motions.items():
        drawn_on = read_grid(case.lesion_mask)
        if drawn_on.close_to(read_grid(case.subject.images[contrast])) and not drawn_on.close_to(grid):
            return read_lesion_mask(case.lesion_mask, Grid(grid.shape, np.linalg.solve(motion, grid.affine)))
    return read_lesion_mask(case.lesion_mask, grid)


def _baselines(
    case: Case, contrasts: list[str], scans: dict[str, Volume], region: Volume
) -> dict[tuple[str, int], Array]:
    """A scan that is missing or unusable costs the cohort that baseline, with a note, and nothing else."""
    subject = case.subject
    baselines: dict[tuple[str, int], Array] = {}
    for contrast in (name for name in contrasts if name in subject.images):
        try:
            scan = scans[contrast] if contrast in scans else read_volume(subject.images[contrast])
            if contrast in case.motions:
                scan = moved(scan, case.motions[contrast])
            baselines |= {(contrast, cube): m for cube, m in baseline_maps(scan, contrast, region).items()}
        except SubjectError as error:
            log.warning("%s: %s", subject.id, error)
    return baselines


def _notes(figures: dict[str, Any], subjects: dict[str, Any], contrasts: list[str]) -> list[str]:
    notes = [
        f"There is no {name.upper()} baseline, because not every scored subject has a usable scan."
        for name in contrasts
        if name not in figures["baselines"]
    ]
    outside_ml, inside_ml = (
        figures["true_ml_not_analysed"],
        sum(s["true_volume_ml"] for s in subjects.values()),
    )
    if outside_ml > 0.01 * inside_ml:
        notes.append(
            f"{outside_ml / (outside_ml + inside_ml):.0%} of the true lesion volume ({outside_ml:.1f} ml) "
            "lies outside the analysed voxels. Only the Dice against the whole true mask counts it as missed."
        )
    if inside_ml == 0:
        notes.append("No analysed voxel is a true lesion, so the voxel metrics are undefined.")
    return notes


def _strict(value: Any) -> Any:
    """Plain Python values, with None for NaN, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
