"""Which of a study's subjects a job is for."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rvae_mri.errors import SettingsError
from rvae_mri.study import Study
from rvae_mri.study.subjects import require_subjects


def select(study: Study, subjects: Sequence[str] = (), shard: str | None = None) -> Study:
    """The named subjects, or all, and of those every Nth from number I if `shard` is "I/N"."""
    require_subjects(subjects, [subject.id for subject in study])
    chosen = tuple(subject for subject in study if not subjects or subject.id in subjects)
    index, count = _parse_shard(shard or "0/1")
    return replace(study, subjects=chosen[index::count])


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise SettingsError(f"A shard is I/N with I from 0 to N-1, such as 0/4, but got {text!r}.")
    return int(match[1]), int(match[2])
