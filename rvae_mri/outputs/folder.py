"""The output folder: where each result lies, and which results are whole and current.

A subject's record is removed before its maps are touched and written after them, so a record vouches for
the maps beside it. It is current while it names the model that `run.json` names.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from rvae_mri.errors import RvaeError
from rvae_mri.files import digest, write_text
from rvae_mri.inference.lesions import Lesion

MAPS = ("heatmap", "mask", "reconstruction", "region")
METRICS_FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1


class RunRecord(Record):
    """What the report needs to know of the model, whose own folder may be elsewhere."""

    model: str  # its fingerprint
    threshold: float  # the model's own, whatever the masks were cut at
    settings: dict[str, Any]
    versions: dict[str, str] = {}
    training_subjects: int = 0
    steps: tuple[int, ...] = ()  # the training curve
    losses: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()


class SubjectRecord(Record):
    """One subject's outcome. A failure has a message and no maps."""

    subject: str
    status: Literal["ok", "failed"]
    model: str  # its fingerprint
    message: str = ""
    origin: str = ""  # a digest of the study's path
    key: str = ""  # of the scans: the heatmap stays good while this and the model are unchanged
    reference: str = ""  # the contrast on whose grid the maps lie
    reference_digest: str = ""  # of that scan, so that evaluation notices when it has changed
    motions: dict[str, list[list[float]]] = {}  # from each registered contrast's world to the reference's
    threshold: float | None = None
    trained_on: bool | None = None  # whether this person's scans trained the model
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    columns: dict[str, str] = {}  # person, session, site and the manifest's own columns
    measures: dict[str, float] = {}  # further numbers for the table, such as the brain's volume
    atlas: str = ""  # a digest of the atlas that named the lesions' regions
    lesions: tuple[Lesion, ...] = ()

    @property
    def lesion_volume_ml(self) -> float:
        return sum(lesion.volume_ml for lesion in self.lesions)


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class ResultFolder:
    root: Path

    @property
    def run_file(self) -> Path:
        return self.root / "run.json"

    @property
    def metrics_file(self) -> Path:
        return self.root / "metrics.json"

    @property
    def roc_file(self) -> Path:
        return self.root / "roc.png"

    @property
    def subjects_table(self) -> Path:
        return self.root / "subjects.csv"

    @property
    def lesions_table(self) -> Path:
        return self.root / "lesions.csv"

    @property
    def report_file(self) -> Path:
        return self.root / "report.html"

    @property
    def frequency_file(self) -> Path:
        return self.root / "lesion_frequency_mni.nii.gz"

    @property
    def coverage_file(self) -> Path:
        return self.root / "lesion_coverage_mni.nii.gz"

    def subject_folder(self, subject: str) -> Path:
        return self.root / "subjects" / subject

    def map_file(self, subject: str, name: str) -> Path:
        return self.subject_folder(subject) / f"{subject}_{name}.nii.gz"

    def preview_file(self, subject: str, *, truth: bool = False) -> Path:
        """Detection's picture, or evaluation's, which has the true outline too."""
        return self.subject_folder(subject) / f"{subject}_{'evaluation' if truth else 'preview'}.jpg"

    def record_file(self, subject: str) -> Path:
        return self.subject_folder(subject) / f"{subject}_result.json"

    def has_maps(self, subject: str) -> bool:
        return all(self.map_file(subject, name).is_file() for name in MAPS)

    def write_run(self, run: RunRecord) -> None:
        """Declare the model whose results follow. Those of any other model are stale from here on."""
        if _read(self.run_file, RunRecord) != run:
            self.clear_summary()
            _write(self.run_file, run)

    def read_run(self) -> RunRecord:
        run = _read(self.run_file, RunRecord)
        if run is None:
            raise RvaeError(
                f"{self.run_file} is missing, damaged or from a newer version of rvae-mri. "
                "Give the output folder of `rvae-mri run` or `rvae-mri detect`, or run that command again."
            )
        return run

    def write_record(self, record: SubjectRecord) -> None:
        """Call this last, once the subject's maps and preview are in place."""
        self.clear_summary()
        _write(self.record_file(record.subject), record)

    def read_record(self, subject: str) -> SubjectRecord | None:
        """The record, of whichever model, or None if it is absent or damaged, or its maps are gone."""
        record = _read(self.record_file(subject), SubjectRecord)
        if record is None or record.subject != subject:
            return None
        return record if record.status == "failed" or self.has_maps(subject) else None

    def subjects(self) -> list[str]:
        """Every id with a record or a heatmap here, in order."""
        names = sorted(path.name for path in self.root.glob("subjects/*"))
        return [n for n in names if self.record_file(n).exists() or self.map_file(n, "heatmap").exists()]

    def records(self) -> list[SubjectRecord]:
        """One for each subject. What is stale or partial comes back as failed."""
        model = self.read_run().model
        return [self._current(subject, model) for subject in self.subjects()]

    def read_metrics(self, records: list[SubjectRecord]) -> dict[str, Any] | None:
        """The evaluation of exactly these results, if there is one."""
        try:
            metrics = json.loads(self.metrics_file.read_bytes())
            current = (metrics["format_version"], metrics["results_key"]) == (
                METRICS_FORMAT,
                results_key(records),
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return metrics if current else None

    def forget(self, subject: str) -> None:
        """Withdraw a subject's result. Call this before replacing or removing any of its maps."""
        self.clear_summary()
        self.record_file(subject).unlink(missing_ok=True)
        self.preview_file(subject, truth=True).unlink(missing_ok=True)

    def remove(self, subject: str) -> None:
        """Forget a subject and delete its maps. Files that the user put beside them stay."""
        self.forget(subject)
        folder = self.subject_folder(subject)
        for name in (*MAPS, *(f"space-mni_{name}" for name in MAPS)):
            self.map_file(subject, name).unlink(missing_ok=True)
        self.preview_file(subject).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()

    def clear_metrics(self) -> None:
        """Remove everything that evaluation wrote."""
        if self.metrics_file.exists():
            self.metrics_file.unlink(missing_ok=True)
            for subject in self.subjects():
                self.preview_file(subject, truth=True).unlink(missing_ok=True)
        self.roc_file.unlink(missing_ok=True)

    def clear_summary(self) -> None:
        """Remove everything that describes the cohort as a whole."""
        self.clear_metrics()
        tables = (self.subjects_table, self.lesions_table)
        for path in (*tables, self.report_file, self.frequency_file, self.coverage_file):
            path.unlink(missing_ok=True)

    def _current(self, subject: str, model: str) -> SubjectRecord:
        record = self.read_record(subject)
        if record is not None and record.model == model:
            return record
        why = "The result is incomplete" if record is None else "The result comes from an earlier model"
        return SubjectRecord(
            subject=subject, status="failed", model=model, message=f"{why}. Detect this subject again."
        )


def results_key(records: list[SubjectRecord]) -> str:
    """Changes whenever the maps behind these records do."""
    return digest([(r.subject, r.status, r.model, r.key, r.threshold) for r in records])


def _write(path: Path, record: Record) -> None:
    write_text(path, json.dumps(record.model_dump(), indent=1))


def _read(path: Path, kind: type[R]) -> R | None:
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
