"""`report.html`: the cohort in one small file that needs no network. Pictures stay in their own files."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rvae_mri.files import atomic
from rvae_mri.report.content import Model, Report, Row, flag_phrase, shared_flags
from rvae_mri.study.review import unmatched_note

# By the column of subjects.csv: its heading, its decimals, and whether the cohort's table has it too.
NUMBERS = {
    "doubt": ("Doubt", 2, True),
    "lesion_volume_ml": ("Volume (ml)", 1, True),
    "automatic_volume_ml": ("Automatic (ml)", 1, False),
    "bright_volume_ml": ("Bright (ml)", 1, False),
    "dark_volume_ml": ("Dark (ml)", 1, False),
    "lesion_count": ("Lesions", 0, True),
    "brain_volume_ml": ("Brain (ml)", 0, False),
    "true_volume_ml": ("True (ml)", 1, True),
    "true_lesion_count": ("True lesions", 0, False),
    "dice": ("Dice", 3, True),
    "lesion_f1": ("Lesion F1", 3, True),
    "hd95_mm": ("HD95 (mm)", 1, True),
}


def write_report(path: Path, report: Report) -> None:
    """Write the page. It reads no file, and finds the subjects' files from wherever it is opened."""
    environment = Environment(
        loader=PackageLoader("rvae_mri.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    done = [row for row in report.rows if row.status == "ok"]
    shared = shared_flags(row.flags for row in done)
    page = environment.get_template("document.html").stream(
        report=report,
        model=report.model,
        evaluation=report.evaluation,
        done=done,
        shared=shared,
        unmatched=unmatched_note(report.reviews, [row.subject for row in report.rows]),
        settings=dict(_flattened(report.model.settings)),
        loss_png=_loss_curve(report.model) if report.model.losses else b"",
        data=_data(report, shared),
    )
    with atomic(path) as partial:
        page.dump(str(partial), "utf-8", errors="replace")


def _data(report: Report, shared: list[str]) -> dict[str, Any]:
    """What the page's scripts work from. Ids are never keys of an object, where some mean something."""
    subjects = [_subject(row, shared) for row in report.rows]
    return {
        "study": report.study_key,
        "subjects": subjects,
        "reviews": [
            [subject, review.decision, review.comment, list(review.columns.items())]
            for subject, review in report.reviews.items()
        ],
        "numbers": [
            {"name": name, "heading": heading, "decimals": decimals, "listed": listed}
            for name, (heading, decimals, listed) in NUMBERS.items()
            if any(name in subject["numbers"] for subject in subjects)
        ],
    }


def _subject(row: Row, shared: list[str]) -> dict[str, Any]:
    """A flag that all subjects share is a note here, since its details are the subject's own."""
    common = [flag for flag in row.flags if flag_phrase(flag) in shared]
    flags = [flag for flag in row.flags if flag not in common]
    numbers = {name: row.numbers[name] for name in NUMBERS if row.numbers.get(name) is not None}
    return {
        "id": row.subject,
        "state": "failed" if row.status == "failed" else "flagged" if flags or row.message else "ok",
        "remarks": [text for text in (row.message, *flags) if text],
        "notes": [*(flag for flag in common if flag not in shared), *row.notes],
        "numbers": {name: round(float(value), 5) for name, value in numbers.items() if math.isfinite(value)},
        "trained": row.trained_on,
        "edited": row.edited,
        "reference": row.reference,
        "sided": row.sides_known,
        "files": {name: path for name, path in asdict(row.files).items() if path},
    }


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _loss_curve(model: Model) -> bytes:
    """A PNG. The first losses run off the top, or they would flatten the rest."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(7, 2.6), dpi=160)
    axes = figure.subplots(gridspec_kw={"left": 0.12, "right": 0.98, "bottom": 0.18, "top": 0.93})
    axes.plot(model.steps, model.losses, color="#c8401e", marker="o" if len(model.steps) == 1 else "")
    settled = model.losses[len(model.losses) // 25 :]
    if (spread := np.ptp(settled)) > 0:
        axes.set_ylim(min(model.losses) - 0.05 * spread, max(settled) + 0.05 * spread)
    axes.set(xlabel="Step", ylabel="Loss", xlim=(0, None))
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png")
    return encoded.getvalue()
