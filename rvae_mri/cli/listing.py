"""What `inspect` prints."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from rvae_mri.cli.text import columns, say
from rvae_mri.model_card import flattened
from rvae_mri.outputs.ownership import some
from rvae_mri.study import Study, SubjectCheck

if TYPE_CHECKING:
    from rvae_mri.detector.plan import Plan


def show_study(study: Study, checks: list[SubjectCheck], csv: Path | None) -> None:
    heading = ["subject", "status", "voxels", "mm", *study.contrasts, "lesion_mask", "brain_mask"]
    rows = [heading, *(_row(study, check) for check in checks)]
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    say(columns(list(zip(*filled, strict=True))) + "\n")
    for note in (*study.notes, *_shared_notes(checks)):
        say(note)
    failing = [check for check in checks if check.problems]
    for check in failing:
        for problem in check.problems:
            say(f"Problem: {check.subject.id}: {problem}", "red")
    masks = sum(subject.lesion_mask is not None for subject in study)
    say(f"Usable: {len(checks) - len(failing)} of {len(checks)} subjects. With a lesion mask: {masks}.")
    if csv:
        say(f"The manifest is in {csv}")


def show_plan(plan: "Plan") -> None:
    settings = flattened(plan.settings.model_dump(mode="json"))
    rows = [[key, str(value), "from the scans" * (key in plan.derived)] for key, value in settings.items()]
    say("\n" + columns(rows))
    held_out = f" Held out: {some(subject.id for subject in plan.held_out)}." if plan.held_out else ""
    say(f"\nSubjects to train on: {len(plan.subjects)}.{held_out}")


def _row(study: Study, check: SubjectCheck) -> list[str]:
    subject, grid = check.subject, check.grid
    sources = [*map(subject.images.get, study.contrasts), subject.lesion_mask, subject.brain_mask]
    return [
        subject.id,
        "problem" if check.problems else "ok",
        "x".join(map(str, grid.shape)) if grid else "-",
        "x".join(f"{size:.2g}" for size in grid.spacing_mm) if grid else "-",
        *(source.name if source else "-" for source in sources),
    ]


def _shared_notes(checks: list[SubjectCheck]) -> list[str]:
    """Each note once, after the subjects that have it."""
    subjects = defaultdict(list)
    for check in checks:
        for note in check.notes:
            subjects[note].append(check.subject.id)
    return [f"{some(ids)}: {note}" for note, ids in subjects.items()]
