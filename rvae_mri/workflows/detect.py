"""Detecting lesions in a cohort. Finished subjects are kept, and a bad one fails alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rvae_mri.errors import RvaeError
from rvae_mri.files import digest
from rvae_mri.inference.atlas import Atlas, read_atlas
from rvae_mri.memory import reusing_memory
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import CACHE, claim, require_writable
from rvae_mri.outputs.folder import ResultFolder, RunRecord, SubjectRecord
from rvae_mri.outputs.mni import write_frequency
from rvae_mri.outputs.summary import write_summary
from rvae_mri.parallel import default_workers, parallel_map
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.study import Source, Study, load_study
from rvae_mri.workflows.options import Machine, Outputs
from rvae_mri.workflows.outcome import Outcome, counted
from rvae_mri.workflows.ranks import is_writer
from rvae_mri.workflows.selection import select
from rvae_mri.workflows.subject import Job, Need, Plan, carry_out, plan

if TYPE_CHECKING:
    from rvae_mri.detector import Detector


def detect_cohort(
    study: str | Path,
    out: str | Path,
    model: str | Path,
    outputs: Outputs = Outputs(),
    *,
    subjects: Sequence[str] = (),
    shard: str | None = None,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Write the maps, tables and report. Shards ("I/N") may write to one `out` at the same time."""
    if not is_writer():
        return Outcome()
    card = ModelCard.read(model)
    cohort = load_study(study, contrasts=card.settings.preparation.contrasts)
    chosen = select(cohort, subjects, shard)
    job = make_job(Path(study), Path(out), card, outputs, machine.caching_in(Path(out)))
    claim_results(Path(out), cohort)
    outcome = detect_into(job, cohort, chosen, Path(model), progress)
    write_summary(out)
    if shard is None:  # It reads every subject's maps, so `report` does it once for all the shards.
        write_frequency(job.folder, machine.workers)
    return outcome


def claim_results(out: Path, study: Study | None = None) -> None:
    folder = ResultFolder(out)
    files = [folder.run_file, folder.metrics_file, folder.roc_file, folder.report_file]
    files += [folder.subjects_table, folder.lesions_table, folder.frequency_file, folder.coverage_file]
    outputs = ("subjects", CACHE, *(path.name for path in files))
    claim(out, "results", outputs, study, recognised=_holds_results(folder))


def _holds_results(folder: ResultFolder) -> bool:
    try:
        folder.read_run()
    except (RvaeError, OSError):
        return False
    return True


def make_job(study: Path, out: Path, card: ModelCard, outputs: Outputs, machine: Machine) -> Job:
    atlas, atlas_key = load_atlas(outputs)
    threshold = card.threshold_for(outputs.threshold)
    origin = digest(str(study.expanduser().resolve()))
    return Job(ResultFolder(out), card, machine, origin, threshold, outputs.space == "mni", atlas, atlas_key)


def load_atlas(outputs: Outputs) -> tuple[Atlas | None, str]:
    """The atlas, and a key that changes with its labels and names."""
    if outputs.atlas is None:
        return None, ""
    atlas = read_atlas(Path(outputs.atlas))
    return atlas, digest(Source(Path(outputs.atlas)).digest(), atlas.names)


def detect_into(job: Job, study: Study, chosen: Study, model: Path, progress: Progress) -> Outcome:
    """Each worker takes a subject from its files to its maps, so reading, network and writing overlap."""
    plans = plan_all(job, chosen)
    needs = Counter(item.need for item in plans)
    # Before anything is withdrawn, so that a damaged model or a bad option costs no results.
    detector = _load(model, job.machine.device) if needs[Need.DETECTION] else None
    if job.machine.cache:
        require_writable(job.machine.cache)
    job.folder.write_run(_run_record(job.card))
    withdraw_stale(job, study, plans)
    if needs[Need.NOTHING]:
        log.info("Up to date already: %d of %d subjects.", needs[Need.NOTHING], len(plans))
    if needs[Need.CUT]:
        log.info("Heatmaps to cut again, without running the network: %d.", needs[Need.CUT])
    with reusing_memory(), _cores_shared(job.machine.workers) if detector else nullcontext():
        records = parallel_map(lambda item: carry_out(job, item, detector), plans, job.machine.workers)
        return Outcome.of(list(counted(records, "Detecting", len(plans), progress)))


def plan_all(job: Job, chosen: Study) -> list[Plan]:
    with stage("reading"):
        return list(parallel_map(lambda subject: plan(job, subject), chosen, job.machine.workers))


def withdraw_stale(job: Job, study: Study, plans: list[Plan]) -> None:
    """All at once and before any work, so that a run that is killed leaves nothing stale on show."""
    for record in _departed(job, study):
        log.info("Removing the results of %s, which is no longer in the study.", record.subject)
        job.folder.remove(record.subject)
    for item in plans:
        if item.need is Need.DETECTION:
            job.folder.remove(item.subject.id)


def _load(model: Path, device: str) -> "Detector":
    with stage("start-up"):
        from rvae_mri.detector import Detector

        return Detector.load(model, device)


@contextmanager
def _cores_shared(workers: int | None) -> Iterator[None]:
    """Otherwise torch gives every worker a thread for each core: 256 threads on 16 cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // (workers or default_workers()), 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _departed(job: Job, study: Study) -> list[SubjectRecord]:
    """Results of subjects that have left the study. Those of another study stay while their model does.

    A path that now holds none of its former subjects is another study: containers mount each at one place.
    """
    ids = {subject.id for subject in study}
    records = list(filter(None, map(job.folder.read_record, job.folder.subjects())))
    same_study = any(record.origin == job.origin and record.subject in ids for record in records)
    return [
        record
        for record in records
        if record.subject not in ids
        and ((same_study and record.origin == job.origin) or record.model != job.card.fingerprint)
    ]


def _run_record(card: ModelCard) -> RunRecord:
    return RunRecord(
        model=card.fingerprint,
        threshold=card.threshold,
        settings=card.settings.model_dump(mode="json"),
        versions=card.versions,
        training_subjects=card.training.subject_count,
        steps=card.training.steps,
        losses=card.training.losses,
        notes=card.training.notes,
    )
