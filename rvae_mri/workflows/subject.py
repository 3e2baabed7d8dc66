"""Bringing one subject's results up to date, with no more work than that takes."""

from dataclasses import dataclass
from enum import Enum, auto
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rvae_mri.errors import reason
from rvae_mri.files import digest
from rvae_mri.geometry import Volume
from rvae_mri.inference.atlas import Atlas
from rvae_mri.inference.lesions import find_lesions
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import sweep
from rvae_mri.outputs.folder import MAPS, ResultFolder, SubjectRecord
from rvae_mri.outputs.mni import template_files, write_template_maps
from rvae_mri.prepare import Prepared, prepare, subject_key, to_template
from rvae_mri.progress import stage
from rvae_mri.report.preview import write_preview
from rvae_mri.study import Source, Subject, read_volume, write_volume
from rvae_mri.study.identity import trained_on
from rvae_mri.workflows.options import Machine

if TYPE_CHECKING:
    from rvae_mri.detector import Detector

_VERSION = version("rvae-mri")


class Need(Enum):
    NOTHING = auto()
    CUT = auto()  # the heatmap is good, but something made from it is not
    DETECTION = auto()


@dataclass(frozen=True)
class Plan:
    subject: Subject
    need: Need
    record: SubjectRecord | None = None  # of the heatmap that is kept


@dataclass(frozen=True)
class Job:
    """What the subjects of one detection share. `origin` stands for the study's path."""

    folder: ResultFolder
    card: ModelCard
    machine: Machine
    origin: str
    threshold: float
    in_template: bool
    atlas: Atlas | None
    atlas_key: str


def plan(job: Job, subject: Subject) -> Plan:
    """Compare what the folder holds with the subject's files as they are now."""
    record = job.folder.read_record(subject.id)
    if record is None or record.status != "ok" or record.model != job.card.fingerprint:
        return Plan(subject, Need.DETECTION)
    try:
        key = _key(subject, subject_key(subject, job.card.settings.preparation))
    except Exception:  # Detection meets the same error, and records it.
        return Plan(subject, Need.DETECTION)
    if record.key != key:
        return Plan(subject, Need.DETECTION)
    wanted = [job.folder.preview_file(subject.id)]
    wanted += template_files(job.folder, subject.id).values() if job.in_template else ()
    same_cut = (record.threshold, record.atlas) == (job.threshold, job.atlas_key)
    return Plan(subject, Need.NOTHING if same_cut and all(p.exists() for p in wanted) else Need.CUT, record)


def carry_out(job: Job, plan: Plan, detector: "Detector | None") -> SubjectRecord:
    """Do what the plan says and write the record. Whatever goes wrong, only this subject fails."""
    subject, described = plan.subject, _described(job, plan.subject)
    sweep(job.folder.subject_folder(subject.id))
    try:
        if plan.record is None:
            assert detector is not None
            record = _detect(job, subject, detector)
        else:
            record = _cut_again(job, subject, plan.record) if plan.need is Need.CUT else plan.record
    except Exception as error:
        job.folder.remove(subject.id)
        record = SubjectRecord(
            subject=subject.id, status="failed", model=job.card.fingerprint, message=reason(error)
        )
    record = record.model_copy(update=described)
    if plan.need is not Need.NOTHING or record != plan.record:
        job.folder.write_record(record)
    return record


def _detect(job: Job, subject: Subject, detector: "Detector") -> SubjectRecord:
    prepared = prepare(subject, job.card.settings.preparation, job.machine.cache)
    detection = detector.detect_prepared(prepared, threshold=job.threshold)
    with stage("writing"):
        for name, volume in detection.volumes.items():
            write_volume(job.folder.map_file(subject.id, name), volume)
    reference = prepared.contrasts[0]
    record = SubjectRecord(
        subject=subject.id,
        status="ok",
        model=job.card.fingerprint,
        key=_key(subject, prepared.key),
        reference=reference,
        reference_digest=subject.images[reference].digest(),
        trained_on=trained_on(job.card.training, subject, ()),
        flags=detection.flags,
        notes=tuple(dict.fromkeys((*subject.notes, *detection.notes))),
        measures=prepared.measures,
        motions={name: motion.tolist() for name, motion in prepared.motions.items()},
    )
    return _with_lesions(job, subject, record, detection.volumes, prepared)


def _cut_again(job: Job, subject: Subject, record: SubjectRecord) -> SubjectRecord:
    with stage("reading"):
        maps = {name: read_volume(Source(job.folder.map_file(subject.id, name))) for name in MAPS}
    maps["region"] = maps["region"].holding(maps["region"].data > 0)
    maps["mask"] = maps["heatmap"].holding(maps["heatmap"].data > job.threshold)
    job.folder.forget(subject.id)
    for path in template_files(job.folder, subject.id).values():
        path.unlink(missing_ok=True)
    with stage("writing"):
        write_volume(job.folder.map_file(subject.id, "mask"), maps["mask"])
    return _with_lesions(job, subject, record, maps, None)


def _with_lesions(
    job: Job, subject: Subject, record: SubjectRecord, maps: dict[str, Volume], prepared: Prepared | None
) -> SubjectRecord:
    """Make everything that depends on the cut."""
    atlas = None
    if job.in_template or job.atlas:
        transform = to_template(
            prepared or prepare(subject, job.card.settings.preparation, job.machine.cache)
        )
        atlas = job.atlas.seen_from(transform.matrix) if job.atlas else None
        if job.in_template:
            write_template_maps(job.folder, subject.id, maps, transform)
    with stage("report"):
        scan = read_volume(subject.images[record.reference])
        write_preview(job.folder.preview_file(subject.id), scan, maps, job.threshold)
        lesions = tuple(find_lesions(maps["mask"], maps["heatmap"], maps["region"], atlas))
    return record.model_copy(update={"threshold": job.threshold, "atlas": job.atlas_key, "lesions": lesions})


def _key(subject: Subject, scans: str) -> str:
    """The notes say which files were chosen and why, and the record repeats them."""
    return digest(scans, subject.notes, _VERSION)


def _described(job: Job, subject: Subject) -> dict[str, Any]:
    """The parts of a record that can change while the maps stay good."""
    details = {"person": subject.person, "session": subject.session, "site": subject.site}
    return {"origin": job.origin, "columns": details | subject.columns}
