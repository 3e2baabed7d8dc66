"""The cohort's tables and report, made from the output folder alone."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rvae_mri.errors import without_folders
from rvae_mri.outputs.destination import exclusive, require_writable
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.following import apply_corrections
from rvae_mri.outputs.ownership import some
from rvae_mri.outputs.page import write_page
from rvae_mri.outputs.records import SubjectRecord
from rvae_mri.outputs.replacing import settle
from rvae_mri.progress import log, stage
from rvae_mri.report.tables import lesion_table, region_table, subject_table, write_table
from rvae_mri.study.review import read_reviews, unmatched_note


def settled_records(folder: ResultFolder) -> list[SubjectRecord]:
    """The records, once edited masks are set aside."""
    run = folder.read_run()
    require_writable(folder.root)
    return [folder.shown(subject, settle(folder, subject), run) for subject in folder.subjects()]


def write_summary(out: str | Path, workers: int | None = None) -> list[SubjectRecord]:
    """Bring in the corrections, write the tables and the report, and return the records that they show.

    Shards take turns, and each reads the records only once it has its turn, so the last leaves nothing out.
    """
    folder = ResultFolder(Path(out))
    folder.read_run()
    require_writable(folder.root)
    with exclusive(folder.root, "summary"), stage("report"):
        reviews = read_reviews(folder.review_file)
        records = _with_twins_named(_corrected_records(folder, workers))
        if note := unmatched_note(reviews, [record.subject for record in records]):
            log.warning("%s", note)
        metrics = folder.read_metrics(records)
        if metrics is None:
            folder.clear_metrics()
        else:  # Format 1 named files by their whole paths, in records too.
            for causes in (metrics["failed"], metrics["not_scored"]):
                causes.update({name: without_folders(why) for name, why in causes.items()})
        records = [record.changed(message=without_folders(record.message)) for record in records]
        for path, table in (
            (folder.subjects_table, subject_table(records, metrics, reviews)),
            (folder.lesions_table, lesion_table(records, reviews)),
            (folder.regions_table, region_table(records, reviews)),
        ):
            folder.replace_table(path, partial(write_table, table=table))
        write_page(folder, records, metrics, reviews)
    return records


def _corrected_records(folder: ResultFolder, workers: int | None) -> list[SubjectRecord]:
    corrected, waiting = apply_corrections(folder, settled_records(folder), workers)
    records = []
    for record in corrected:
        if fault := waiting.get(record.subject, record.correction).fault:
            log.warning("%s: %s", record.subject, fault)
        records.append(
            record.changed(message=record.message or fault, notes=(*record.notes, *_notes(record)))
        )
    return records


def _notes(record: SubjectRecord) -> Iterator[str]:
    if record.edited and not record.correction.file.endswith("_edited.nii.gz"):
        yield f"The correction that counts is the last to be saved, {record.correction.file}."
    if "t1" in record.spaces and "t1" not in record.contrasts:
        yield "It has no T1, and so no maps in that space."


def _with_twins_named(records: list[SubjectRecord]) -> list[SubjectRecord]:
    """The same scans under two ids would count twice in every figure of the cohort."""
    groups: dict[str, set[str]] = defaultdict(set)
    for record in records:
        for key in filter(None, (record.reference_digest, record.voxels_digest)):
            groups[key].add(record.subject)
    twins = {name: group for group in sorted(groups.values(), key=len) if len(group) > 1 for name in group}
    for names in sorted(set(map(some, twins.values()))):
        log.warning("The same scan is in the results under several ids: %s.", names)
    return [
        record.changed(notes=(*record.notes, f"The same scan as {some(twins[name] - {name})}."))
        if (name := record.subject) in twins
        else record
        for record in records
    ]
