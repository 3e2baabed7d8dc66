"""Whose folder a dead link, or an empty or unreadable folder, is. A subject out of reach is not gone."""

import re
from collections.abc import Collection

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.study.entries import Gap
from rvae_mri.study.folders import Key, place_by_name

_HOUSEKEEPING = re.compile(
    r"(?:out(?:puts?)?|results?|models?|cache|code|docs?|logs?|te?mp|work|stimuli|phenotype|new folder)",
    re.IGNORECASE,
)


def assign_gaps(gaps: list[Gap], keys: Collection[Key], notes: list[str]) -> dict[Key, list[str]]:
    """The problems of each subject, new ones included. The other gaps that could hide scans get a note."""
    problems: dict[Key, list[str]] = {}
    for gap in gaps:
        key = place_by_name(gap.folders).key
        if _is_subjects(gap, key, keys):
            problems.setdefault(key, []).append(str(gap))
        elif gap.blocked:
            notes.append(f"Skipped: {gap}")
    return problems


def _is_subjects(gap: Gap, key: Key, keys: Collection[Key]) -> bool:
    if not key or "derivatives" in gap.folders or any(map(_HOUSEKEEPING.fullmatch, key)):
        return False
    if key in keys:  # one of its folders for a kind of scan
        role = place_by_name(gap.folders).role
        return gap.blocked and (role in CONTRASTS or (role is None and gap.folders[-1] != key[-1]))
    if any(key[: len(other)] == other or other[: len(key)] == key for other in keys):
        return False
    beside = [other[len(key) - 1] for other in keys if other[: len(key) - 1] == key[:-1]]
    if gap.has_files:
        return _shape(key[-1]) in map(_shape, beside)
    all_numbered = bool(beside) and all("0" in _shape(name) for name in beside)
    return gap.blocked or "0" in _shape(key[-1]) or not all_numbered


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)
