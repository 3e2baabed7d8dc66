"""Bringing a folder's results up to date with a study and a model. A bad subject fails alone."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.ownership import Records, Survey
from rvae_mri.outputs.records import RunRecord, SubjectRecord
from rvae_mri.outputs.remembered import remember_atlas
from rvae_mri.outputs.replacing import remove, settle
from rvae_mri.outputs.updating import Job, Need, Task, carry_out, current_key, record_failure, task_for
from rvae_mri.parallel import each_subject, parallel_map
from rvae_mri.prepare import prepare
from rvae_mri.progress import Progress, counted, log, stage
from rvae_mri.study import Study, Subject

if TYPE_CHECKING:
    from rvae_mri.detector import Detector

GONE = "It is no longer found in the study. Its earlier maps are kept, until --overwrite deletes them."
CHANGED = "Its maps are out of date. Detect this subject again."


def update_results(
    job: Job, subjects: list[Subject], model: Path, device: str, workers: int | None, progress: Progress
) -> list[SubjectRecord]:
    """Each worker takes a subject from its files to its maps, so reading, network and writing overlap."""
    with stage("reading"):
        tasks = list(parallel_map(lambda subject: task_for(job, subject), subjects, workers))
    needs = Counter(task.need for task in tasks)
    if job.options.atlas and not job.atlas and needs[Need.NOTHING] < len(tasks):
        raise SettingsError(
            f"The results in {job.folder.root} name regions of an atlas that the folder has no copy of. "
            "Give that --atlas again, or --atlas none."
        )
    # Before anything is withdrawn, so that a damaged model costs no results.
    detector = _load(model, device) if needs[Need.DETECTION] else None
    _begin(job, tasks)
    if needs[Need.NOTHING]:
        log.info("Up to date already: %d of %d subjects.", needs[Need.NOTHING], len(tasks))
    if needs[Need.THRESHOLDING]:
        log.info("Masks to make again from their heatmaps: %d.", needs[Need.THRESHOLDING])
    results = each_subject(
        lambda task: carry_out(job, task, detector), tasks, workers, torch_items=needs[Need.DETECTION]
    )
    return [
        record_failure(job, task.subject, str(result)) if isinstance(result, SubjectError) else result
        for task, result in counted(results, "Detecting", len(tasks), progress)
    ]


def made_otherwise(job: Job, chosen: list[Subject]) -> list[Subject]:
    """The study's other subjects whose masks must follow a change of options, for the tables to be one."""
    wanted, done = (job.threshold, job.options.atlas, job.options.space), {subject.id for subject in chosen}
    return [
        job.study[name]
        for name, record in job.survey.own.items()
        if name not in done and record.status == "ok" and record.model == job.card.fingerprint
        if (record.threshold, record.atlas, record.space) != wanted
    ]


def stranded(found: Survey, study: Study, card: ModelCard, cache: Path, workers: int | None) -> list[str]:
    """The subjects whose results could not be made again from this study, if the model were replaced."""
    shown = found.on_show()

    def attempt(subject: Subject) -> None:
        if not current_key(shown[subject.id], subject, card):
            prepare(subject, card.settings.preparation, cache)

    results = each_subject(attempt, [subject for subject in study if subject.id in shown], workers)
    return sorted(shown.keys() - {subject.id for subject, error in results if error is None})


def withdraw_changed(found: Survey, study: Study, card: ModelCard, workers: int | None) -> None:
    def check(subject: Subject) -> None:
        record = found.own.get(subject.id)
        shown = record and record.status == "ok" and record.model == card.fingerprint
        if record and shown and not current_key(record, subject, card):
            _withdraw(found.folder, subject.id, CHANGED)

    list(parallel_map(check, study, workers))


def discard(job: Job, records: Records) -> None:
    for name, old in records.items():
        with job.folder.lock:
            if job.survey.is_unchanged(old):
                log.info("Deleting the results of %s.", name)
                remove(job.folder, name)


def _withdraw(folder: ResultFolder, subject: str, why: str, **fields: str) -> None:
    """Take a result out of the tables, and keep its files."""
    with folder.lock:
        if record := settle(folder, subject):
            folder.write_record(record.changed(status="failed", message=why, **fields))


def _begin(job: Job, tasks: list[Task]) -> None:
    """All at once and before any work, so that a command that is killed leaves nothing stale on show."""
    folder, found = job.folder, job.survey
    if job.atlas:
        remember_atlas(folder, job.atlas, job.options.atlas)
    for name in found.gone:
        _withdraw(folder, name, GONE, origin=found.identity.origin, study=found.gone[name].study_key)
    for name in found.rival:
        with folder.lock:
            if found.is_rival(name):
                _withdraw(folder, name, "The result is another study's.")
    with folder.lock:
        old = folder.find_run()
        study = old.study if old and old.study and not found.rival else found.identity.study
        folder.write_run(RunRecord.of(job.card, job.options, study, old.split if old else ""))
    for task in tasks:
        if task.need is Need.DETECTION and task.earlier and task.earlier.status == "ok":
            _withdraw(folder, task.subject.id, CHANGED)


def _load(model: Path, device: str) -> "Detector":
    with stage("start-up"):
        from rvae_mri.detector import Detector

        return Detector.load(model, device)
