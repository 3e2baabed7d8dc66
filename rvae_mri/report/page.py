"""`report.html`: one file that needs no network."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rvae_mri.files import atomic
from rvae_mri.outputs.folder import ResultFolder, RunRecord, SubjectRecord
from rvae_mri.report import preview
from rvae_mri.report.figures import headline
from rvae_mri.report.tables import subject_row

# The cohort table's numbers: the column of subjects.csv, its heading and its decimals.
NUMBERS = (
    ("lesion_volume_ml", "Lesions (ml)", 1),
    ("lesion_count", "Lesions", 0),
    ("true_volume_ml", "True (ml)", 1),
    ("true_lesion_count", "True lesions", 0),
    ("dice", "Dice", 3),
    ("lesion_f1", "Lesion F1", 3),
    ("hd95_mm", "HD95 (mm)", 1),
)
STATES = ("failed", "flagged", "ok")


@dataclass(frozen=True)
class Entry:
    """A subject as the page shows it."""

    record: SubjectRecord
    row: dict[str, Any]
    picture: Path

    @property
    def state(self) -> str:
        if self.record.status == "failed":
            return "failed"
        return "flagged" if self.row["flags"] or self.row["message"] else "ok"


def write_page(folder: ResultFolder, records: list[SubjectRecord], metrics: dict[str, Any] | None) -> None:
    """Pictures are read one by one as the page is written, so memory does not grow with the cohort."""
    run = folder.read_run()
    entries = sorted((_entry(folder, r, metrics) for r in records), key=lambda e: STATES.index(e.state))
    environment = Environment(
        loader=PackageLoader("rvae_mri.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").stream(
        entries=entries,
        states=STATES,
        numbers=[number for number in NUMBERS if any(number[0] in entry.row for entry in entries)],
        run=run,
        settings=dict(_flattened(run.settings)),
        training=_training_curve(run),
        metrics=metrics,
        roc_file=folder.roc_file,
        preview=preview,
        headline=headline,
        embed=_embed,
    )
    with atomic(folder.report_file) as partial:
        page.dump(str(partial), "utf-8", errors="replace")


def _entry(folder: ResultFolder, record: SubjectRecord, metrics: dict[str, Any] | None) -> Entry:
    evaluated = folder.preview_file(record.subject, truth=True)
    scored = metrics is not None and record.subject in metrics["subjects"] and evaluated.exists()
    return Entry(
        record, subject_row(record, metrics), evaluated if scored else folder.preview_file(record.subject)
    )


def _embed(path: Path) -> str:
    """The file in base64, or nothing if it is gone, as when a shard is at work on that subject."""
    try:
        return base64.b64encode(path.read_bytes()).decode()
    except FileNotFoundError:
        return ""


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _training_curve(run: RunRecord) -> dict[str, Any] | None:
    """Points on a unit square. The first losses run off the top, or they would flatten the rest."""
    if not run.losses:
        return None
    steps, losses = np.array(run.steps), np.array(run.losses)
    low, high = losses.min(), losses[len(losses) // 25 :].max()
    high = high if high > low else low + 1
    points = zip(steps / steps[-1], np.maximum((high - losses) / (high - low), -100), strict=True)
    return {
        "points": " ".join(f"{x:.4f},{y:.4f}" for x, y in points),
        "losses": [
            f"{loss:,.0f}" if high - low > 20 else f"{loss:.4g}" for loss in np.linspace(high, low, 5)
        ],
        "steps": [f"{step:.0f}" for step in np.linspace(0, steps[-1], 5)],
    }
