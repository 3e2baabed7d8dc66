"""`subjects.csv` and `lesions.csv`."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rvae_mri.files import atomic
from rvae_mri.inference.lesions import Lesion
from rvae_mri.study.cells import safe_cell

SUBJECT_COLUMNS = ("subject", "status", "message", "lesion_volume_ml", "lesion_count", "flags", "notes")
LESION_COLUMNS = ("subject", "lesion", "volume_ml", "x_mm", "y_mm", "z_mm", "side", "peak_score", "region")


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
    def lesion_volume_ml(self) -> float: ...


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]


def subject_table(records: Sequence[Result], metrics: dict[str, Any] | None) -> Table:
    """Our columns, then the manifest's. One of theirs that has a name of ours gets `manifest_` in front."""
    rows = [subject_row(record, metrics) for record in records]
    ours = dict.fromkeys([*SUBJECT_COLUMNS, *(name for row in rows for name in row)])
    theirs = {name: name for record in records for name in record.columns}
    for name in [name for name in theirs if name in ours]:
        while theirs[name] in ours or theirs[name] in theirs:
            theirs[name] = f"manifest_{theirs[name]}"
    for row, record in zip(rows, records, strict=True):
        row |= {theirs[name]: value for name, value in record.columns.items()}
    return Table((*ours, *theirs.values()), rows)


def subject_row(record: Result, metrics: dict[str, Any] | None) -> dict[str, Any]:
    """A failed subject has no volume and no count, so that it is never read as free of lesions."""
    row: dict[str, Any] = {
        "subject": record.subject,
        "status": record.status,
        "message": record.message,
        "flags": "; ".join(record.flags),
        "notes": " ".join(record.notes),
    }
    if record.status == "ok":
        row |= {"lesion_volume_ml": record.lesion_volume_ml, "lesion_count": len(record.lesions)}
        row |= {"threshold": record.threshold, "trained_on": record.trained_on} | record.measures
    if metrics:
        row |= metrics["subjects"].get(record.subject, {})
        if record.subject in metrics["failed"]:
            row["message"] = f"Not scored: {metrics['failed'][record.subject]}"
    return row


def lesion_table(records: Sequence[Result]) -> Table:
    cells = (
        (
            record.subject,
            number,
            lesion.volume_ml,
            *lesion.centre_mm,
            lesion.side,
            lesion.peak_score,
            lesion.region,
        )
        for record in records
        for number, lesion in enumerate(record.lesions, 1)
    )
    return Table(LESION_COLUMNS, [dict(zip(LESION_COLUMNS, row, strict=True)) for row in cells])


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
