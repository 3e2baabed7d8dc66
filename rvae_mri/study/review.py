"""`review.csv`: the user's decisions on subjects, from the report or from a spreadsheet."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rvae_mri.errors import StudyError
from rvae_mri.study.sheets import Row, read_sheet
from rvae_mri.study.subjects import safe_id

Decision = Literal["accept", "reject", ""]

_OURS = {"subject": "subject", "decision": "decision", "comment": "comment", "comments": "comment"}
_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("accept", "accepted"), "accept"),
    **dict.fromkeys(("reject", "rejected"), "reject"),
    **dict.fromkeys(("", "-", "na", "n/a", "#n/a", "nan"), ""),
}


@dataclass(frozen=True)
class Review:
    """One row. `columns` holds the user's own columns, which the report writes back when it saves."""

    decision: Decision = ""
    comment: str = ""
    columns: dict[str, str] = field(default_factory=dict)


def read_reviews(path: Path) -> dict[str, Review]:
    """The rows by subject id; none if there is no such file. Every faulty row is named in one error."""
    if not path.is_symlink() and not path.exists():
        return {}
    columns, rows = read_sheet(
        path, _column, _is_header, "the columns subject and decision", may_be_blank=True
    )
    reviews: dict[str, Review] = {}
    faults = []
    for row in rows:
        try:
            _add(reviews, row, columns)
        except ValueError as fault:
            faults.append(f"line {row.line}: {fault}")
    if faults:
        raise StudyError(f"{path} cannot be used.\n" + "\n".join(faults))
    return reviews


def unmatched_note(reviews: Mapping[str, Review], subjects: Collection[str]) -> str:
    """What to tell the user of rows that name none of `subjects`, as when a spreadsheet made 7 of 007."""
    unknown = sorted(reviews.keys() - set(subjects))
    if not unknown:
        return ""
    listed = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if len(unknown) > 5 else "")
    nearest = difflib.get_close_matches(unknown[0], list(subjects), 1, cutoff=0.4)
    hint = f" The nearest id to {unknown[0]} is {nearest[0]}." if nearest else ""
    return f"review.csv has rows for subjects that are not here, which decide nothing: {listed}.{hint}"


def _add(reviews: dict[str, Review], row: Row, columns: list[str]) -> None:
    """A subject's second row adds to its first, unless they disagree."""
    if any(row.cells[len(columns) :]):
        raise ValueError(f"{len(row.cells)} cells under {len(columns)} columns. Put the comment in quotes.")
    cells = {name: cell for name, cell in zip(columns, row.cells, strict=False) if name}
    subject, given, comment = (cells.pop(name, "") for name in ("subject", "decision", "comment"))
    decision = _DECISIONS.get(given.lower())
    if not subject:
        if decision:
            raise ValueError("the subject cell is empty.")
        return  # a remark, or a row of totals
    if decision is None:
        raise ValueError(
            f"the decision on {subject} is {given!r}. Write accept or reject, or leave it empty."
        )
    first = reviews.get(safe_id(subject), Review())
    if {first.decision, decision} == {"accept", "reject"}:
        raise ValueError(f"{subject} is both accepted and rejected. Delete one of its rows.")
    comments = dict.fromkeys(text for text in (first.comment, comment) if text)
    extra = cells | {name: cell for name, cell in first.columns.items() if cell}
    reviews[safe_id(subject)] = Review(decision or first.decision, "\n".join(comments), extra)


def _column(cell: str) -> str:
    return _OURS.get(re.sub(r"[\s_-]", "", cell.lower()), cell)


def _is_header(columns: set[str]) -> bool:
    return {"subject", "decision"} <= columns
