"""The output folder: where each result lies, and which results are whole and current.

A subject's record lists its files with their digests, and so vouches for them. It is current while it
names the model and the options that `run.json` names. `replacing.py` changes a subject's files.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from filelock import BaseFileLock, FileLock

from rvae_mri.errors import RvaeError
from rvae_mri.files import atomic, file_digest, set_aside
from rvae_mri.outputs.records import Record, RunRecord, SubjectRecord, read_record, results_key
from rvae_mri.scoring.record import FORMAT_VERSION as METRICS_FORMAT
from rvae_mri.study.subjects import safe_id


@dataclass(frozen=True)
class Map:
    """A row of the table of each subject's maps."""

    required: bool = True  # not so for a map that older folders, or some models, lack
    in_template: bool = False  # `--space mni` copies it
    labels: bool = False  # its values are never interpolated
    in_basis: bool = True  # what follows from a mask is made from it


MAPS = {
    "heatmap": Map(in_template=True),
    "mask": Map(in_template=True, labels=True),
    "kinds": Map(required=False, in_template=True, labels=True),
    "polarity": Map(required=False, labels=True),
    "reconstruction": Map(in_basis=False),
    "zones": Map(required=False, labels=True, in_basis=False),
    "region": Map(in_template=True, labels=True),
}


class _File(cached_property[Path]):
    """A row of the table of the cohort's files: an attribute that gives the path."""

    def __init__(self, name: str) -> None:
        super().__init__(lambda folder: folder.root / name)
        self.name = name


@dataclass(frozen=True)
class ResultFolder:
    root: Path

    run_file = _File("run.json")
    metrics_file = _File("metrics.json")
    roc_file = _File("roc.png")
    subjects_table = _File("subjects.csv")
    lesions_table = _File("lesions.csv")
    regions_table = _File("regions.csv")
    corrections_file = _File("corrections.json")
    report_file = _File("report.html")
    frequency_file = _File("lesion_frequency_mni.nii.gz")
    coverage_file = _File("lesion_coverage_mni.nii.gz")
    groups_folder = _File("group_maps")
    subjects_folder = _File("subjects")
    cache = _File("cache")

    @property
    def model(self) -> Path:
        """That of `run`, which is claimed on its own."""
        return self.root / "model"

    @property
    def review_file(self) -> Path:
        """The user's, so it may be there before us."""
        return self.root / "review.csv"

    @classmethod
    def names(cls) -> list[str]:
        return [entry.name for entry in vars(cls).values() if isinstance(entry, _File)]

    @cached_property
    def lock(self) -> BaseFileLock:
        """Held, briefly, by whoever replaces a record or a file that a user may have edited."""
        return FileLock(self.root / ".files.lock")

    def subject_folder(self, subject: str) -> Path:
        return _joined(self.subjects_folder, subject)

    def map_file(self, subject: str, name: str) -> Path:
        return self._subject_file(subject, f"{name}.nii.gz")

    def template_files(self, subject: str) -> dict[str, Path]:
        return {name: self.map_file(subject, f"space-mni_{name}") for name in MAPS if MAPS[name].in_template}

    def has_template_files(self) -> bool:
        return any(self.subjects_folder.glob(f"*/{self.template_files('*')['mask'].name}"))

    def group_files(self, group: str) -> tuple[Path, Path]:
        """The frequency and the coverage of a part of the cohort."""
        start = self.groups_folder / safe_id(quote(group, safe=""))
        return Path(f"{start}_{self.frequency_file.name}"), Path(f"{start}_{self.coverage_file.name}")

    def places_file(self, subject: str) -> Path:
        return self._subject_file(subject, "anatomy.npz")

    def layer_file(self, subject: str, kind: Literal["scan", "lesions", "truth", "correction"]) -> Path:
        return self._subject_file(subject, f"view-{kind}.js")

    def preview_file(self, subject: str, *, truth: bool = False) -> Path:
        """Format 1's still picture, or its evaluation's, which has the true outline too."""
        return self._subject_file(subject, "evaluation.jpg" if truth else "preview.jpg")

    def record_file(self, subject: str) -> Path:
        return self._subject_file(subject, "result.json")

    def successor_record(self, subject: str) -> Path:
        """In the folder of a result that is whole, but not yet moved into place."""
        return self.subject_folder(subject) / ".next" / self.record_file(subject).name

    def subjects(self) -> list[str]:
        """Every id with a record or a heatmap here, in order."""
        return [
            name
            for name in sorted(path.name for path in self.subjects_folder.glob("*"))
            if self.record_file(name).exists()
            or self.successor_record(name).exists()
            or self.map_file(name, "heatmap").exists()
        ]

    def find_run(self) -> RunRecord | None:
        return read_record(self.run_file, RunRecord)

    def read_run(self) -> RunRecord:
        if run := self.find_run():
            return run
        raise RvaeError(
            f"{self.run_file} is missing, damaged or from a newer version of rvae-mri. "
            "Give the output folder of `rvae-mri run` or `rvae-mri detect`, or run that command again."
        )

    def write_run(self, run: RunRecord) -> None:
        """Declare the model and options of the results that follow. Any others are stale from here on."""
        old = self.find_run()
        if old != run:
            same = old and old.model == run.model and old.options in (None, run.options)
            self._write(self.run_file, run, self.clear_tables if same else self.clear_summary)

    def read_record(self, subject: str) -> SubjectRecord | None:
        """The record, of whichever model and whatever became of its files."""
        record = read_record(self.record_file(subject), SubjectRecord)
        return record if record and record.subject == subject else None

    def write_record(self, record: SubjectRecord) -> None:
        """For a record whose files are in place."""
        if self.read_record(record.subject) != record:
            self._write(self.record_file(record.subject), record, lambda: self.make_way(record))

    def make_way(self, record: SubjectRecord) -> None:
        """Remove those of the cohort's files that the record is about to outdate."""
        old = self.read_record(record.subject)
        if not old or results_key([old]) != results_key([record]):
            self.clear_summary()
        elif (old.correction, old.space, old.columns) != (record.correction, record.space, record.columns):
            self.clear_groups()
        self.clear_tables()

    def records(self) -> list[SubjectRecord]:
        """One for each subject. What is stale or damaged comes back as failed, with no lesions."""
        run = self.read_run()
        return [self.shown(subject, self.read_record(subject), run) for subject in self.subjects()]

    def read_metrics(self, records: list[SubjectRecord]) -> dict[str, Any] | None:
        """The evaluation of exactly these results, if there is one."""
        try:
            metrics = json.loads(self.metrics_file.read_bytes())
            current = metrics["format_version"] == METRICS_FORMAT and metrics["results_key"] == results_key(
                records
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return metrics if current else None

    def clear_metrics(self) -> None:
        """Remove everything that evaluation wrote."""
        if self.metrics_file.exists():
            self.metrics_file.unlink(missing_ok=True)
            for subject in self.subjects():
                self.clear_truth(subject)
        self.roc_file.unlink(missing_ok=True)

    def clear_truth(self, subject: str) -> None:
        for picture in (self.layer_file(subject, "truth"), self.preview_file(subject, truth=True)):
            picture.unlink(missing_ok=True)

    def clear_groups(self) -> None:
        for whole in (self.frequency_file, self.coverage_file):
            for path in (whole, *self.groups_folder.glob(f"*_{whole.name}")):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.groups_folder.rmdir()

    def clear_tables(self) -> None:
        for table in (self.subjects_table, self.lesions_table, self.regions_table):
            self._vacate_table(table)
        self.report_file.unlink(missing_ok=True)

    def clear_summary(self) -> None:
        """Remove everything that describes the cohort as a whole, so that it never shows a stale result."""
        self.clear_metrics()
        self.clear_tables()
        self.clear_groups()

    def replace_table(self, table: Path, write: Callable[[Path], None]) -> None:
        with self.lock, atomic(table) as fresh, atomic(_digest_file(table)) as note:
            write(fresh)
            note.write_text(file_digest(fresh))
            self._vacate_table(table)

    def _subject_file(self, subject: str, ending: str) -> Path:
        return _joined(self.subject_folder(subject), f"{subject}_{ending}")

    def _vacate_table(self, table: Path) -> None:
        """One that was saved over, as from a spreadsheet, is the user's. Format 1 kept no digests."""
        with self.lock:
            note = _digest_file(table)
            if table.exists() and note.exists() and note.read_text() != file_digest(table):
                set_aside(table)
            table.unlink(missing_ok=True)

    def _write(self, path: Path, record: Record, withdraw: Callable[[], None]) -> None:
        with self.lock, atomic(path) as partial:
            partial.write_text(record.text(), encoding="utf-8")
            withdraw()

    def shown(self, subject: str, record: SubjectRecord | None, run: RunRecord) -> SubjectRecord:
        """What `records` makes of a record as it was read."""
        if record and record.status == "failed":
            why = record.message
        elif fault := self._fault(record, run):
            why = f"{fault}. Detect this subject again."
        else:
            assert record is not None
            return record
        columns = record.columns if record else {}
        return SubjectRecord(subject=subject, status="failed", model=run.model, message=why, columns=columns)

    def _fault(self, record: SubjectRecord | None, run: RunRecord) -> str:
        if record is None:
            return "The result is incomplete"
        if record.model != run.model:
            return "The result comes from an earlier model"
        if run.options and (record.threshold, record.atlas) != (run.mask_threshold, run.options.atlas):
            return "The result was made with another threshold or atlas"
        for name, row in MAPS.items():
            path = self.map_file(record.subject, name)
            stamp = record.files.get(path.name)
            unlisted = not row.required or (not record.files and path.exists())  # Format 1 has no list.
            if not (stamp.fits(path, quickly=True) if stamp else unlisted):
                return f"{path.name} is missing, damaged or changed"
        return ""


@lru_cache(maxsize=2**15)
def _joined(folder: Path, name: str) -> Path:
    """Joining paths anew takes a third of the time that a cohort's records take to read."""
    return folder / name


def _digest_file(table: Path) -> Path:
    return table.with_name(f".{table.name}.sha256")
