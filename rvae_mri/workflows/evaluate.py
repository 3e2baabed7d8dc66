"""Scoring the maps in an output folder against a study's lesion masks."""

import json
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rvae_mri.errors import RvaeError, StudyError, SubjectError
from rvae_mri.files import atomic
from rvae_mri.outputs.destination import require_writable
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.groups import write_frequency
from rvae_mri.outputs.ownership import some
from rvae_mri.outputs.records import SubjectRecord, results_key
from rvae_mri.outputs.summary import settled_records, write_summary
from rvae_mri.progress import Progress, counted, log, silent, stage
from rvae_mri.report.curves import write_curves
from rvae_mri.scoring.baseline import baseline_contrasts
from rvae_mri.scoring.pooling import Evaluation
from rvae_mri.scoring.record import Metrics
from rvae_mri.scoring.subject import Case
from rvae_mri.study import Study, load_study
from rvae_mri.study.identity import portable
from rvae_mri.study.review import read_reviews
from rvae_mri.workflows.jobs import Job, score_each
from rvae_mri.workflows.options import Outcome, select

Records = dict[str, SubjectRecord]  # by subject; another tool's maps come with none


def evaluate_cohort(
    study: str | Path,
    out: str | Path,
    *,
    subjects: Sequence[str] = (),
    masks: str | None = None,
    workers: int | None = None,
    pool: Executor | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Score the maps in `out`. A subject that has a true mask and gets no score has failed.

    Subjects are scored on threads, or in `pool`. Processes are quicker for a large cohort.
    """
    folder = ResultFolder(Path(out))
    contrasts = folder.read_run().settings["preparation"]["contrasts"] if folder.run_file.exists() else ()
    cohort = load_study(study, contrasts=contrasts, masks=masks)
    chosen = select(cohort, subjects)
    left_out = {subject.id for subject in cohort} - {subject.id for subject in chosen}
    metrics = evaluate(chosen, out, left_out=sorted(left_out), workers=workers, pool=pool, progress=progress)
    if folder.run_file.exists():  # A correction or a decision may have come in.
        write_frequency(folder, workers)
    masked = {subject.id for subject in chosen if subject.lesion_mask}
    unscored = {name: why for name, why in metrics["not_scored"].items() if name in masked}
    return Outcome(tuple(metrics["subjects"]), unscored | metrics["failed"], metrics)


def conclude(
    study: Study, folder: ResultFolder, detected: Outcome, workers: int | None, progress: Progress
) -> Outcome:
    """Score what has masks, and write the cohort's files. A mask that cannot be scored costs no maps."""
    masked = [subject.id for subject in study if subject.lesion_mask and subject.id in detected.done]
    if masked:
        try:
            metrics = evaluate(study, folder.root, workers=workers, progress=progress)
            detected = replace(detected, unscored=metrics["failed"], metrics=metrics)
        except RvaeError as error:
            log.warning("%s", error)
            detected = replace(detected, unscored=dict.fromkeys(masked, "Its lesion mask cannot be used."))
    else:
        log.info("There are no lesion masks to score against.")
        folder.clear_metrics()
    if detected.metrics is None:
        write_summary(folder.root, workers)
    write_frequency(folder, workers)
    return detected


def evaluate(
    study: Study,
    out: str | Path,
    *,
    left_out: Sequence[str] = (),
    workers: int | None = None,
    pool: Executor | None = None,
    progress: Progress = silent,
) -> Metrics:
    """Write `metrics.json` and `roc.png`, bring the tables and the report up to date, and return the metrics.

    A subject whose mask or maps cannot be used is listed under "failed", and the rest are scored.
    """
    folder = ResultFolder(Path(out))
    ours = folder.run_file.exists()
    if ours:
        read_reviews(folder.review_file)
        _require_these_scans(study, folder)
    records = {record.subject: record for record in settled_records(folder)} if ours else {}
    try:
        cases, not_scored = _cases(study, folder, records)
        require_writable(folder.root)
        evaluation = _score_cases(cases, study, folder, records, workers, pool, progress)
        absent = records.keys() - {subject.id for subject in study}
        not_scored |= dict.fromkeys(sorted(absent), "It is not in the study.")
        not_scored |= dict.fromkeys(left_out, "It was not among the subjects asked for.")
        with stage("metrics"):
            metrics = evaluation.metrics(not_scored, results_key(list(records.values())))
        if left_out:
            count = len(metrics["subjects"])
            note = f"These scores cover {count} of {len(study) + len(left_out)} subjects: "
            metrics["notes"].insert(0, f"{note}{some(metrics['subjects'])}.")
        with stage("report"), atomic(folder.metrics_file) as fresh:
            fresh.write_text(json.dumps(metrics, indent=1, allow_nan=False), encoding="utf-8")
            write_curves(folder.roc_file, evaluation.everyone.curves())
        for name in records.keys() - metrics["subjects"].keys():
            folder.clear_truth(name)
    finally:
        if ours:
            write_summary(out, workers)
    for note in metrics["notes"]:
        log.info("%s", note)
    return metrics


def _require_these_scans(study: Study, folder: ResultFolder) -> None:
    """Another study with the same ids, or one that is out of reach, must not cost the folder its scores."""
    truths = {subject.id: subject.lesion_mask.path for subject in study if subject.lesion_mask}
    for name, path in truths.items():
        if path.resolve() == folder.map_file(name, "mask").resolve():
            raise StudyError(
                f"{path} is the mask to be scored. Give the study a copy of it as the true mask."
            )
    changed = []
    for record in (record for record in map(folder.read_record, truths) if record and record.status == "ok"):
        scan = study[record.subject].images.get(record.reference)
        with suppress(SubjectError):
            if truths[record.subject].exists() and (not scan or scan.digest() == record.reference_digest):
                return
        changed.append(record.subject)
    if changed:
        raise StudyError(
            f"The scans or masks of {some(changed)} cannot be found, or have "
            f"changed since detection, so nothing in {folder.root} was changed. Give the study that it is of."
        )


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
    cases: list[Case],
    study: Study,
    folder: ResultFolder,
    records: Records,
    workers: int | None,
    pool: Executor | None,
    progress: Progress,
) -> Evaluation:
    contrasts = baseline_contrasts({name for case in cases for name in case.subject.images})
    evaluation = Evaluation(contrasts)
    detected = {name: (record.reference, record.reference_digest) for name, record in records.items()}
    jobs = [Job(case, folder.root, detected.get(case.subject.id)) for case in cases]
    for job, outcome in counted(score_each(jobs, contrasts, workers, pool), "Scoring", len(jobs), progress):
        subject, record = job.case.subject, records.get(job.case.subject.id)
        if isinstance(outcome, SubjectError):
            evaluation.failed[subject.id] = portable(str(outcome), study.root, folder.root)
        else:
            evaluation.add(subject.id, subject.person, record.trained_on if record else None, outcome)
    if not evaluation.everyone:
        folder.clear_metrics()  # The true masks that they were of are no more.
        causes = "\n".join(f"{name}: {cause}" for name, cause in evaluation.failed.items())
        raise StudyError(f"No subject could be scored.\n{causes}")
    return evaluation
