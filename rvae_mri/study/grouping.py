"""Which subject each image belongs to.

A subject's key is its path below the study, less the folders that only sort files by kind. Where one folder
holds several subjects, the id in the file names ends the key. Keys follow from the scans alone, so adding or
deleting a mask never regroups or renames anything.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.study import names
from rvae_mri.study.source import Source
from rvae_mri.study.walk import Entry

Key = tuple[str, ...]
K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

SESSION = re.compile(
    r"ses-(.+)|(?:session|visit|study|timepoint|time|tp)[-_ ]?\d+|baseline|follow[-_ ]?up[-_ ]?\d*"
    r"|(?:19|20)\d\d-?[01]\d-?[0-3]\d",
    re.IGNORECASE,
)
_SORTING_FOLDER = re.compile(
    r"anat|perf|pre|orig|(?:raw|preprocessed)(?:[-_ ]?data)?|derivatives|images|scans|nifti|nii|dicoms?",
    re.IGNORECASE,
)
_STATED_ID = re.compile(
    r"(sub-[^\W_]+)(?:_(ses-[^\W_]+))?(?=_(?:[a-z]+-[^_]+_)*[^\W_]+$)"  # BIDS
    r"|(TBI_?INV[A-Z0-9]{8}|TBI_?[A-Z]{2}\d{3}[A-Z0-9]{3})"  # a FITBIR GUID
)
_LAST_WORD = re.compile(r"(.+)[-_. ]([^\W_]+)")


@dataclass(frozen=True)
class Candidate:
    """An image with a role. `name` is its file's name less the subject's id; `label` may be such an id."""

    source: Source
    folders: tuple[str, ...]
    key: Key
    name: str
    role: str | None
    label: str = ""


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def group_subjects(entries: list[Entry], root_name: str) -> dict[Key, list[Candidate]]:
    """Every image under its subject's key. The empty key is the study folder itself."""
    folders = group_by(entries, lambda entry: entry.folders)
    sorting = _folders_named_for_contents(folders)
    candidates = [
        candidate
        for parts, siblings in folders.items()
        for candidate in _describe(siblings, _key(parts, sorting), root_name)
    ]
    scans = group_by((item for item in candidates if item.role in CONTRASTS), lambda item: item.key)
    shared = {key for key, items in scans.items() if _holds_several(items, nested=bool(key))}
    keys = {_with_label(item) if key in shared else key for key, items in scans.items() for item in items}

    def owner(item: Candidate) -> Key:
        beside_its_subjects_folder = item.role not in CONTRASTS and _with_label(item) in keys
        return _with_label(item) if item.key in shared or beside_its_subjects_folder else item.key

    return group_by(candidates, owner)


def _with_label(item: Candidate) -> Key:
    return (*item.key, item.label) if item.label else item.key


def _folders_named_for_contents(folders: dict[Key, list[Entry]]) -> set[Key]:
    """Folders such as `FLAIR` or `MR_T2.70616`, unlike a subject's folder that has such a word in its id."""
    below: dict[Key, list[Entry]] = defaultdict(list)
    for parts, entries in folders.items():
        for depth in range(1, len(parts) + 1):
            if names.role(parts[depth - 1]):
                below[parts[:depth]] += entries
    return {parts for parts, entries in below.items() if _sorts_by_kind(parts[-1], entries)}


def _sorts_by_kind(folder: str, entries: list[Entry]) -> bool:
    kind = names.role(folder)
    inside = {names.role(_without(entry.name, folder)) for entry in entries} - {None}
    if names.is_vocabulary(folder):
        return len(inside & CONTRASTS.keys()) <= 1
    return inside <= {kind, *names.MASKS} and not any(_extends(entry.name, folder) for entry in entries)


def _extends(name: str, folder: str) -> bool:
    return name.startswith(folder) and names.role(_without(name, folder)) in CONTRASTS


def _key(parts: Key, sorting: set[Key]) -> tuple[Key, str]:
    """The folders that identify a subject, and the innermost one that names a kind of image."""
    key: list[str] = []
    kind, in_pipeline = "", False
    for depth, part in enumerate(parts, 1):
        if parts[:depth] in sorting:
            kind = part
        elif part == "derivatives":
            in_pipeline = True
        elif not _SORTING_FOLDER.fullmatch(part):
            in_pipeline = in_pipeline and depth < len(parts) and not part.startswith("sub-")
            key += [] if in_pipeline else [part]
    return tuple(key), kind


def _describe(siblings: list[Entry], place: tuple[Key, str], root_name: str) -> list[Candidate]:
    key, kind = place
    ids = _ids_before_contrasts(siblings)
    candidates = []
    for entry in siblings:
        item = Candidate(entry.source, entry.folders, key, entry.name, entry.role, label=entry.name)
        if entry.role:
            candidates.append(replace(item, key=(*key, entry.name), label=""))
            continue
        item = _split_name(item, ids, root_name)
        role = _role(item.name, kind)
        source = replace(item.source, ignore=(2,)) if item.name.lower() == "wmh" else item.source
        candidates.append(replace(item, role=role, source=source))
    return candidates


def _split_name(item: Candidate, ids: list[str], root_name: str) -> Candidate:
    """Take the subject's id out of the name, so that a word in it is never read as a contrast."""
    if stated := _STATED_ID.match(item.name):
        own = tuple(filter(None, stated.groups()))
        above = tuple(part for part in item.key if part not in own and part != "_".join(own))
        name = item.name if stated[1] else item.name[stated.end() :]
        return replace(item, key=(*above, *own), name=name, label="")
    name = item.name
    for folder in (*reversed(item.key), root_name):
        if names.role(shorter := _without(name, folder)) and shorter != name:
            return replace(item, name=shorter, label=names.label(shorter) if item.key else names.label(name))
    if prefix := next((prefix for prefix in ids if _without(name, prefix) != name), None):
        return replace(item, name=_without(name, prefix), label=prefix)
    return replace(item, label=names.label(name))


def _role(name: str, folder: str) -> str | None:
    """The name decides, unless the folder says more: `Masks/p1_flair` is a mask, `T1_post/t1` is not T1."""
    own, given = names.role(name), names.role(folder)
    if given in (*names.MASKS, names.OTHER) and own in (None, names.BARE_MASK, *CONTRASTS):
        return given
    return own or given


def _without(name: str, prefix: str) -> str:
    """The name less a prefix that ends where a word does."""
    rest = name[len(prefix) :]
    return rest[1:] if name.startswith(prefix) and rest and not rest[0].isalnum() else name


def _ids_before_contrasts(siblings: list[Entry]) -> list[str]:
    """Prefixes that are followed by two different contrasts, longest first: `X` in `X_t1` and `X_flair`."""
    contrasts = defaultdict(set)
    for entry in siblings:
        if (split := _LAST_WORD.fullmatch(entry.name)) and names.role(split[2]) in CONTRASTS:
            contrasts[split[1]].add(names.role(split[2]))
    found = (prefix for prefix, kinds in contrasts.items() if len(kinds) > 1)
    return sorted((prefix for prefix in found if not names.is_vocabulary(prefix)), key=len, reverse=True)


def _holds_several(scans: list[Candidate], *, nested: bool) -> bool:
    """Whether labels are ids, and not series numbers or protocol names that differ in one subject's files."""
    by_label = group_by((scan for scan in scans if scan.label), lambda scan: scan.label)
    contrasts = [{scan.role for scan in group} for group in by_label.values()]
    distinct = set().union(*contrasts)
    if len(by_label) < 2 or (any(not scan.label for scan in scans) and nested):
        return False
    if len(distinct) == 1:
        return True
    return any(len(group) > 1 for group in contrasts) and sum(map(len, contrasts)) > len(distinct)
