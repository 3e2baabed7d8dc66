"""Bringing one subject's results up to date, with no more work than that takes."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rvae_mri.errors import SubjectError, reason
from rvae_mri.files import digest, sweep
from rvae_mri.geometry import Volume
from rvae_mri.inference.atlas import Atlas
from rvae_mri.inference.doubt import doubt
from rvae_mri.inference.mask import lesion_kinds, lesion_mask
from rvae_mri.inference.places import Places
from rvae_mri.model_card import UNDERTRAINED, ModelCard
from rvae_mri.outputs.folder import MAPS, ResultFolder
from rvae_mri.outputs.following import Basis, follow_mask, lasting_files, read_maps
from rvae_mri.outputs.ownership import Survey
from rvae_mri.outputs.records import Options, SubjectRecord
from rvae_mri.outputs.replacing import commit, remove, settle, staging
from rvae_mri.prepare import prepare, subject_key
from rvae_mri.progress import stage
from rvae_mri.report.layers import write_scan
from rvae_mri.resample import resample
from rvae_mri.study import Source, Study, Subject, read_volume, write_volume
from rvae_mri.study.identity import files_digest, portable, trained_on, values_digest

if TYPE_CHECKING:
    from rvae_mri.detector import Detector


class Need(Enum):
    NOTHING = auto()
    THRESHOLDING = auto()  # the heatmap is good, but something made from it is not
    DETECTION = auto()


@dataclass(frozen=True)
class Task:
    subject: Subject
    need: Need
    earlier: SubjectRecord | None = None  # of the maps that are kept if this fails


@dataclass(frozen=True)
class Job:
    """What the subjects of one detection share."""

    study: Study
    survey: Survey
    card: ModelCard
    cache: Path | None
    options: Options
    atlas: Atlas | None
    overwrite: bool

    @property
    def folder(self) -> ResultFolder:
        return self.survey.folder

    @property
    def threshold(self) -> float:
        return self.card.threshold_for(self.options.threshold)


def task_for(job: Job, subject: Subject) -> Task:
    """Compare what the folder holds with the subject's files as they are now."""
    record = settle(job.folder, subject.id)
    if record is None or not record.finished or job.survey.is_rival(subject.id):
        return Task(subject, Need.DETECTION)
    if not (prepared := current_key(record, subject, job.card)):
        return Task(subject, Need.DETECTION, record)
    home = job.folder.subject_folder(subject.id)
    whole = {home / name for name, stamp in record.files.items() if stamp.fits(home / name)}
    maps = {job.folder.map_file(subject.id, name): row for name, row in MAPS.items()}
    held = {path for path, row in maps.items() if row.required or path.name in record.files}
    same_threshold = record.threshold == job.threshold
    if held - whole:
        return Task(subject, Need.DETECTION, record)
    expected = {job.folder.places_file(subject.id), job.folder.layer_file(subject.id, "lesions")}
    complete = len(whole) == len(record.files) and expected <= whole
    same_options = (record.atlas, record.space) == (job.options.atlas, job.options.space)
    need = Need.NOTHING if complete and same_threshold and same_options else Need.THRESHOLDING
    return Task(subject, need, record.changed(prepared=prepared))


def current_key(record: SubjectRecord, subject: Subject, card: ModelCard) -> str:
    """The key of the prepared scans, if the record's heatmap is this model's of the scans as they are."""
    if record.model != card.fingerprint:
        return ""
    try:
        key, own = subject_key(subject, card.settings.preparation), card.training.sets[0]
        if key == record.key or not own.prefix:
            return key if key == record.key else ""
        key = files_digest(subject, own.contrasts, own.prefix)
    except SubjectError:  # Detection meets the same error, and records it.
        return ""
    # Format 1 mixed into its key those notes, at the head of the record's, that say which files were chosen.
    mixed = (digest(key, record.notes[:count], "0.1.0") for count in range(len(record.notes) + 1))
    return key if key == record.prepared or record.key in mixed else ""


def carry_out(job: Job, task: Task, detector: "Detector | None") -> SubjectRecord:
    subject = task.subject
    if task.need is Need.NOTHING:
        assert task.earlier is not None
        record = _described(job, subject, task.earlier.changed(status="ok", message=""))
        job.folder.write_record(record)
        return record
    sweep(home := job.folder.subject_folder(subject.id))
    with staging(home) as staged:
        if task.need is Need.DETECTION:
            assert detector is not None
            record, maps, places, scan = _detect(job, subject, detector, staged)
        else:
            assert task.earlier is not None
            record, maps, places, scan = *_threshold_again(job, subject, task.earlier, staged), None
        options = {"threshold": job.threshold, "atlas": job.options.atlas, "space": job.options.space}
        record = _described(job, subject, record.changed(**options))
        try:
            record = _completed(job, subject, record, Basis(maps, places, job.atlas, None), scan, staged)
        except Exception as error:
            if task.earlier is None:  # The maps are good, and took the network to make.
                commit(job.folder, staged, _failed(job, record, reason(error)))
            raise
        return commit(job.folder, staged, record)


def record_failure(job: Job, subject: Subject, why: str) -> SubjectRecord:
    """The subject's row says why. Its earlier maps stay, and count again if the same scans come back."""
    if job.survey.is_rival(subject.id):
        remove(job.folder, subject.id)
    blank = SubjectRecord(subject=subject.id, status="failed", model=job.card.fingerprint)
    record = _failed(
        job, (job.folder.read_record(subject.id) or blank).changed(**_from_study(job, subject)), why
    )
    job.folder.write_record(record)
    return record


def _failed(job: Job, record: SubjectRecord, why: str) -> SubjectRecord:
    return record.changed(status="failed", message=portable(why, job.study.root, job.folder.root))


def _detect(
    job: Job, subject: Subject, detector: "Detector", staged: Path
) -> tuple[SubjectRecord, dict[str, Volume], Places, Volume]:
    prepared = prepare(subject, job.card.settings.preparation, job.cache, str(detector.device))
    detection = detector.detect_prepared(prepared, threshold=job.threshold)
    with stage("writing"):
        for name, volume in detection.volumes.items():
            write_volume(staged / job.folder.map_file(subject.id, name).name, volume)
        _write_places(job.folder, subject.id, detection.places, detection.volumes["region"], staged)
    reference = prepared.contrasts[0]
    with stage("reading"):
        scan = read_volume(subject.images[reference])
    digests = {name: source.digest() for name, source in subject.images.items()}
    record = SubjectRecord(
        subject=subject.id,
        status="ok",
        model=job.card.fingerprint,
        key=prepared.key,
        prepared=prepared.key,
        reference=reference,
        reference_digest=digests[reference],
        scan_digests=tuple(digests.values()),
        voxels_digest=values_digest(subject.images[reference], scan),
        flags=detection.flags,
        notes=tuple(portable(note, job.study.root) for note in detection.notes),
        measures=prepared.measures,
        motions={name: motion.tolist() for name, motion in prepared.motions.items()},
    )
    return record, detection.volumes, detection.places, scan


def _threshold_again(
    job: Job, subject: Subject, record: SubjectRecord, staged: Path
) -> tuple[SubjectRecord, dict[str, Volume], Places]:
    folder, maps, kept = job.folder, read_maps(job.folder, record), lasting_files(job.folder, record)
    if record.threshold != job.threshold:
        kept.pop(folder.preview_file(subject.id).name, None)
        maps["mask"] = lesion_mask(maps["heatmap"], maps["region"], job.threshold)
        if "polarity" in maps:
            maps["kinds"] = lesion_kinds(maps["mask"], maps["polarity"])
        with stage("writing"):
            for name in maps.keys() & {"mask", "kinds"}:
                write_volume(staged / folder.map_file(subject.id, name).name, maps[name])
    if folder.places_file(subject.id).name in kept:
        places = Places.load(folder.places_file(subject.id))
    else:
        from rvae_mri.detector.detector import locate  # It imports torch.

        places = locate(prepare(subject, job.card.settings.preparation, job.cache), job.card.settings)
        _write_places(folder, subject.id, places, maps["region"], staged)
    return record.changed(status="ok", message="", files=kept), maps, places


def _write_places(folder: ResultFolder, subject: str, places: Places, region: Volume, staged: Path) -> None:
    places.save(staged / folder.places_file(subject).name)
    coarse = places.zones.holding(places.zones.data.copy("F"))  # in the region's order, as the result will be
    zones = resample(coarse, region.grid, nearest=True) * region.data
    write_volume(staged / folder.map_file(subject, "zones").name, region.holding(zones))


def _completed(
    job: Job, subject: Subject, record: SubjectRecord, basis: Basis, scan: Volume | None, staged: Path
) -> SubjectRecord:
    """Make all that follows from the maps. `scan` is the reference, if that has been read."""
    maps, picture = basis.maps, job.folder.layer_file(subject.id, "scan").name
    if picture not in record.files:
        with stage("report"):
            scan = scan or read_volume(subject.images[record.reference])
            healthy = Source(job.folder.map_file(subject.id, "reconstruction"))
            write_scan(
                staged / picture, scan, maps["region"], maps.get("reconstruction") or read_volume(healthy)
            )
    if "t1" in record.spaces and "t1" in record.contrasts:
        t1 = scan if scan and record.reference == "t1" else read_volume(subject.images["t1"])
        basis = replace(basis, t1=t1)
    record = record.changed(doubt=doubt(maps, job.threshold, record.measures))
    return follow_mask(job.folder, staged, record, basis)


def _described(job: Job, subject: Subject, record: SubjectRecord) -> SubjectRecord:
    """With the parts that can change while the maps stay good."""
    training = job.card.training
    visits = [other for other in job.study if other.person == subject.person]
    if record.columns.get("person") != subject.person or (visits[1:] and not record.trained_on):
        record = record.changed(trained_on=trained_on(training, subject, visits))
    chosen = tuple(portable(note, job.study.root) for note in subject.notes)
    notes = (*chosen, *(note for note in record.notes if note not in record.study_notes))
    return record.changed(
        notes=tuple(dict.fromkeys(notes)),
        study_notes=chosen,
        contrasts=tuple(name for name in job.card.settings.preparation.contrasts if name in subject.images),
        scan_path=_path_for_viewers(subject.images[record.reference], job.study.root),
        flags=tuple(dict.fromkeys(record.flags + (UNDERTRAINED,) * training.undertrained)),
        **_from_study(job, subject),
    )


def _path_for_viewers(scan: Source, root: Path) -> str:
    inside = scan.path.is_relative_to(root) and ".." not in scan.path.parts[len(root.parts) :]
    whole_file = scan.channel is None and scan.path.is_file()
    return scan.path.relative_to(root).as_posix() if inside and whole_file else ""


def _from_study(job: Job, subject: Subject) -> dict[str, Any]:
    details = {"person": subject.person, "session": subject.session, "site": subject.site}
    return job.survey.identity._asdict() | {"columns": details | subject.columns}
