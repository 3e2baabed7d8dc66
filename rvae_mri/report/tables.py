"""`subjects.csv`, `lesions.csv` and `regions.csv`."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rvae_mri.files import atomic
from rvae_mri.inference.load import Lesion, RegionLoad
from rvae_mri.inference.places import ZONES
from rvae_mri.model_card import UNDERTRAINED
from rvae_mri.report.content import UNLIKE_COHORT, flag_phrase, shared_flags
from rvae_mri.study.cells import safe_cell
from rvae_mri.study.review import Review

SUBJECT_COLUMNS = (
    *("subject", "status", "message", "lesion_volume_ml", "lesion_count", "flags", "notes"),
    *("threshold", "trained_on", "automatic_volume_ml", "edited", "review", "review_comment", "doubt"),
    *("contrasts", "lesion_percent_of_brain", "bright_volume_ml", "dark_volume_ml"),
    *(f"{zone}_volume_ml" for zone in ZONES.values()),
)
LESION_COLUMNS = (
    *("subject", "lesion", "volume_ml", "x_mm", "y_mm", "z_mm", "side", "peak_score", "region"),
    *(
        "region_shares",
        "kind",
        "zone",
        "mni_x_mm",
        "mni_y_mm",
        "mni_z_mm",
        "person",
        "session",
        "edited",
        "review",
    ),
)
REGION_COLUMNS = (
    *("subject", "source", "region", "side", "lesion_volume_ml", "lesion_percent_of_brain"),
    *("person", "session", "edited", "review"),
)

Reviews = Mapping[str, Review]


class Result(Protocol):
    """What the tables need to know of a subject."""

    @property
    def subject(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def message(self) -> str: ...
    @property
    def threshold(self) -> float | None: ...
    @property
    def trained_on(self) -> bool | None: ...
    @property
    def flags(self) -> Sequence[str]: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def columns(self) -> dict[str, str]: ...
    @property
    def measures(self) -> dict[str, float]: ...
    @property
    def lesions(self) -> Sequence[Lesion]: ...
    @property
    def regions(self) -> Sequence[RegionLoad]: ...
    @property
    def kinds_ml(self) -> dict[str, float]: ...
    @property
    def contrasts(self) -> Sequence[str]: ...
    @property
    def doubt(self) -> float | None: ...
    @property
    def edited(self) -> bool: ...
    @property
    def lesion_volume_ml(self) -> float: ...
    @property
    def automatic_volume_ml(self) -> float: ...


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]


def subject_table(records: Sequence[Result], metrics: dict[str, Any] | None, reviews: Reviews) -> Table:
    """Our columns, then the manifest's. One of theirs that has a name of ours gets `manifest_` in front."""
    shared = shared_flags(record.flags for record in records if record.status == "ok")
    # A flag on the model itself puts every figure in doubt, however many share it.
    shared = [phrase for phrase in shared if phrase != UNDERTRAINED and UNLIKE_COHORT not in phrase]
    rows = [subject_row(record, metrics, shared) for record in records]
    for row in rows:
        review = reviews.get(row["subject"], Review())
        row |= {"review": review.decision, "review_comment": review.comment}
    ours = dict.fromkeys([*SUBJECT_COLUMNS, *(name for row in rows for name in row)])
    theirs = {name: name for record in records for name in record.columns}
    for name in [name for name in theirs if name in ours]:
        while theirs[name] in ours or theirs[name] in theirs:
            theirs[name] = f"manifest_{theirs[name]}"
    for row, record in zip(rows, records, strict=True):
        row |= {theirs[name]: value for name, value in record.columns.items()}
    return Table((*ours, *theirs.values()), rows)


def subject_row(record: Result, metrics: dict[str, Any] | None, shared: Sequence[str] = ()) -> dict[str, Any]:
    """A failed subject has no volume, so that it never reads as free of lesions. `shared` flags are notes."""
    common = [flag for flag in record.flags if flag_phrase(flag) in shared]
    row: dict[str, Any] = {
        "subject": record.subject,
        "status": record.status,
        "message": record.message,
        "flags": "; ".join(flag for flag in record.flags if flag not in common),
        "notes": " ".join([*(f"Like the whole cohort: {flag}." for flag in common), *record.notes]),
    }
    if record.status == "ok":
        row |= {"threshold": record.threshold, "trained_on": record.trained_on, "doubt": record.doubt}
        row |= {"contrasts": "+".join(record.contrasts), "edited": record.edited}
        row |= _volumes(record) | record.measures
    if metrics:
        row |= metrics["subjects"].get(record.subject, {})
        if record.subject in metrics["failed"]:
            row["message"] = f"{record.message} Not scored: {metrics['failed'][record.subject]}".strip()
    return row


def lesion_table(records: Sequence[Result], reviews: Reviews) -> Table:
    rows = [
        _whose(record, reviews)
        | vars(lesion)
        | {"lesion": number}
        | dict(zip(("x_mm", "y_mm", "z_mm"), lesion.centre_mm, strict=True))
        | dict(zip(("mni_x_mm", "mni_y_mm", "mni_z_mm"), lesion.mni_mm or (), strict=False))
        for record in records
        for number, lesion in enumerate(record.lesions, 1)
    ]
    return Table(LESION_COLUMNS, rows)


def region_table(records: Sequence[Result], reviews: Reviews) -> Table:
    rows = [
        _whose(record, reviews) | region._asdict() | _load(record, region.volume_ml)
        for record in records
        for region in record.regions
    ]
    return Table(REGION_COLUMNS, rows)


def _volumes(record: Result) -> dict[str, Any]:
    parts = dict(record.kinds_ml)
    for zone in (region for region in record.regions if region.source == "zones"):
        parts[zone.region] = parts.get(zone.region, 0.0) + zone.volume_ml
    cells = {f"{name}_volume_ml": volume_ml for name, volume_ml in parts.items()}
    cells |= {"automatic_volume_ml": record.automatic_volume_ml, "lesion_count": len(record.lesions)}
    return cells | _load(record, record.lesion_volume_ml)


def _load(record: Result, volume_ml: float) -> dict[str, Any]:
    brain_ml = record.measures.get("brain_volume_ml")
    return {"lesion_volume_ml": volume_ml, "lesion_percent_of_brain": brain_ml and 100 * volume_ml / brain_ml}


def _whose(record: Result, reviews: Reviews) -> dict[str, Any]:
    details = {name: record.columns.get(name) for name in ("person", "session")}
    decision = reviews.get(record.subject, Review()).decision
    return details | {"subject": record.subject, "edited": record.edited, "review": decision}


def write_table(path: Path, table: Table) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(safe_cell, table.columns))
        writer.writerows([_cell(row.get(name)) for name in table.columns] for row in table.rows)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else safe_cell(str(value))
