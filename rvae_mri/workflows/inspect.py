"""What a study holds and what is wrong with it, from its headers."""

import filecmp
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rvae_mri.errors import SettingsError
from rvae_mri.files import atomic
from rvae_mri.study import Study, SubjectCheck, check_study, load_study, write_manifest
from rvae_mri.workflows.options import Recipe

if TYPE_CHECKING:
    from rvae_mri.detector.plan import Plan


def inspect(
    study: str | Path,
    *,
    contrasts: Sequence[str] = (),
    subjects: Sequence[str] = (),
    masks: str | None = None,
    csv: Path | None = None,
) -> tuple[Study, list[SubjectCheck]]:
    """Check each subject, and write the study to `csv` as a manifest."""
    cohort = load_study(study, contrasts=contrasts, subjects=subjects, masks=masks)
    if csv is not None:
        _export(cohort, csv)
    return cohort, check_study(cohort)


def planned(study: Study, recipe: Recipe, device: str) -> "Plan":
    """What `run` would train. This alone imports torch."""
    from rvae_mri.detector.plan import make_plan

    return make_plan(study, recipe.requested(device))


def _export(study: Study, csv: Path) -> None:
    """A manifest is there to be edited, so one that differs is never replaced."""
    if csv.is_dir():
        raise SettingsError(f"{csv} is a folder. Name a file, such as {csv / 'manifest.csv'}.")
    with atomic(csv) as fresh:
        write_manifest(study, fresh)
        if csv.exists() and not filecmp.cmp(fresh, csv, shallow=False):
            raise SettingsError(f"{csv} exists and differs from what was found. Delete it, or name another.")
