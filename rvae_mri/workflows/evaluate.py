"""Scoring the maps in an output folder against a study's lesion masks."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from rvae_mri.errors import RvaeError, StudyError, SubjectError, reason
from rvae_mri.files import write_text
from rvae_mri.outputs.destination import require_writable
from rvae_mri.outputs.folder import ResultFolder, SubjectRecord, results_key
from rvae_mri.outputs.summary import write_summary
from rvae_mri.parallel import parallel_map
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.report.curves import write_curves
from rvae_mri.report.preview import write_preview
from rvae_mri.scoring.baseline import baseline_contrasts
from rvae_mri.scoring.pooling import Evaluation
from rvae_mri.scoring.record import Metrics
from rvae_mri.scoring.subject import Case, SubjectScores, read_maps, score_subject
from rvae_mri.study import Study, read_volume
from rvae_mri.workflows.outcome import counted

Records = dict[str, SubjectRecord]  # by subject; another tool's maps come with none


def evaluate(
    study: Study, out: str | Path, *, workers: int | None = None, progress: Progress = silent
) -> Metrics:
    """Write `metrics.json` and `roc.png`, bring the tables and the report up to date, and return the metrics.

    A subject whose mask or maps cannot be used is listed under "failed", and the rest are scored.
    """
    folder = ResultFolder(Path(out))
    ours = folder.run_file.exists()
    records = {record.subject: record for record in folder.records()} if ours else {}
    cases, not_scored = _cases(study, folder, records)
    require_writable(folder.root)
    folder.clear_metrics()
    try:
        evaluation = _score_cases(cases, folder, records, workers, progress)
        with stage("metrics"):
            metrics = evaluation.metrics(not_scored, results_key(list(records.values())))
        with stage("report"):
            write_curves(folder.roc_file, evaluation.everyone.curves())
        write_text(folder.metrics_file, json.dumps(metrics, indent=1, allow_nan=False))
    finally:
        if ours:
            write_summary(out)
    for note in metrics["notes"]:
        log.info("%s", note)
    return metrics


def _cases(study: Study, folder: ResultFolder, records: Records) -> tuple[list[Case], dict[str, str]]:
    """The subjects that can be scored, and why each of the others cannot."""
    if not any(subject.lesion_mask for subject in study):
        raise StudyError(f"{study.root} has no lesion masks to score against. See `rvae-mri inspect`.")
    cases, not_scored = [], {}
    for subject in study:
        record = records.get(subject.id)
        if subject.lesion_mask is None:
            not_scored[subject.id] = "No lesion mask."
        elif record and record.status == "failed":
            not_scored[subject.id] = record.message
        elif not folder.map_file(subject.id, "heatmap").exists():
            not_scored[subject.id] = "No maps."
        else:
            recorded = record.motions if record else {}
            motions = {name: np.array(motion) for name, motion in recorded.items() if name in subject.images}
            cases.append(Case(subject, subject.lesion_mask, motions))
    if not cases:
        first = next(subject.id for subject in study if subject.lesion_mask)
        raise RvaeError(
            f"{folder.root} has no result for any subject with a lesion mask ({first}: {not_scored[first]}) "
            "Give the output folder of `rvae-mri detect` on this study."
        )
    return cases, not_scored


def _score_cases(
    cases: list[Case], folder: ResultFolder, records: Records, workers: int | None, progress: Progress
) -> Evaluation:
    contrasts = baseline_contrasts({name for case in cases for name in case.subject.images})
    evaluation = Evaluation(contrasts)
    score = partial(_try_case, folder=folder, records=records, contrasts=contrasts)
    outcomes = counted(parallel_map(score, cases, workers), "Scoring", len(cases), progress)
    for case, outcome in zip(cases, outcomes, strict=True):
        subject, record = case.subject, records.get(case.subject.id)
        if isinstance(outcome, str):
            evaluation.failed[subject.id] = outcome
        else:
            evaluation.add(subject.id, subject.person, record.trained_on if record else None, outcome)
    if not evaluation.everyone:
        causes = "\n".join(f"{name}: {cause}" for name, cause in evaluation.failed.items())
        raise StudyError(f"No subject could be scored.\n{causes}")
    return evaluation


def _try_case(
    case: Case, folder: ResultFolder, records: Records, contrasts: list[str]
) -> SubjectScores | str:
    """The scores, or why there are none."""
    try:
        return _score_case(case, folder, records.get(case.subject.id), contrasts)
    except Exception as error:
        return reason(error)


def _score_case(
    case: Case, folder: ResultFolder, record: SubjectRecord | None, contrasts: list[str]
) -> SubjectScores:
    subject = case.subject
    reference = record.reference if record and record.reference in subject.images else None
    with stage("reading"):
        if record and reference and record.reference_digest != subject.images[reference].digest():
            raise SubjectError(f"{subject.images[reference].path} has changed since detection. Detect again.")
        names = ["heatmap", "mask", "region"] + ["reconstruction"] * bool(reference)
        maps = read_maps({name: folder.map_file(subject.id, name) for name in names})
        truth, ignored = case.truth(maps["heatmap"].grid)
        scans = {reference: read_volume(subject.images[reference])} if reference else {}
    with stage("filtering"):
        baselines = case.baselines(contrasts, scans, maps["region"])
    with stage("metrics"):
        heatmap, analysed = maps["heatmap"].data, maps["region"].data
        scores = score_subject(heatmap, maps["mask"], analysed, truth, ignored, baselines)
    if record and reference and record.threshold is not None:
        with stage("report"):
            picture = folder.preview_file(subject.id, truth=True)
            write_preview(picture, scans[reference], maps, record.threshold, truth)
    return scores
