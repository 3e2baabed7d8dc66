"""Which subject each image belongs to.

A subject's key is its path below the study, less the folders that only sort files by kind. Where one folder
holds several subjects, the id in the file names ends the key. Keys follow from the scans alone, so adding or
deleting a mask never regroups or renames them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.study import names
from rvae_mri.study.entries import Entry
from rvae_mri.study.folders import Key, Place, places
from rvae_mri.study.source import IMAGE_SUFFIX, Source

_BIDS_ID = re.compile(r"(sub-[^\W_]+)(?:_(ses-[^\W_]+))?(?=_(?:[a-z]+-[^_]+_)*[^\W_]+$)")
_FITBIR_GUID = re.compile(r"TBI_?INV[A-Z0-9]{8}|TBI_?[A-Z]{2}\d{3}[A-Z0-9]{3}")
_LAST_WORD = re.compile(r"(.+)[-_. ]([^\W_]+)")
_WORD_END = re.compile(r"[\W_]|$")
_WMH_OTHER_PATHOLOGY = 2


@dataclass(frozen=True)
class Candidate:
    """An image and its role. `name` is its file's name less any known id; `label` may be its subject's id.

    `unusable` says why it is left out, and `chosen` that the user's pattern names it as a lesion mask.
    """

    source: Source
    folders: Key
    key: Key
    name: str
    role: str | None
    label: str
    unusable: str = ""
    chosen: bool = False


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def group_subjects(entries: list[Entry], root_name: str, masks: str = "") -> dict[Key, list[Candidate]]:
    """Every image under its subject's key. The empty key is the study folder itself."""
    candidates = _candidates(entries, root_name)
    if masks:
        candidates = [_under_pattern(item, masks) for item in candidates]
    scans = group_by((item for item in candidates if item.role in CONTRASTS), lambda item: item.key)
    shared = {key for key, items in scans.items() if _holds_several(items, nested=bool(key))}

    def owner(item: Candidate) -> Key:
        labelled = (*item.key, item.label) if item.label else item.key
        outside_its_subjects_folder = item.role not in CONTRASTS and labelled in scans
        return labelled if item.key in shared or outside_its_subjects_folder else item.key

    keys = {owner(item) for items in scans.values() for item in items}

    def final_owner(item: Candidate) -> Key:
        key = owner(item)
        return _named_in_path(item, keys) or key if item.chosen and key not in keys else key

    return group_by(candidates, final_owner)


def _under_pattern(item: Candidate, pattern: str) -> Candidate:
    """A shell's pattern for the end of the path, in any letter case, with or without the suffix."""
    path = item.source.path.as_posix().lower()
    if any(PurePosixPath(text).match(pattern.lower()) for text in (path, IMAGE_SUFFIX.sub("", path))):
        return item if item.unusable else replace(item, role=names.LESION_MASK, chosen=True)
    if item.role == names.LESION_MASK:
        return replace(item, role=names.OTHER, unusable=f"the lesion masks are those named {pattern}")
    return item


def _named_in_path(item: Candidate, keys: set[Key]) -> Key | None:
    """The key whose every part is in the image's path, if there is one, or one that includes the others."""
    path = "/".join((*item.folders, item.source.path.name))

    def is_in(text: str, key: Key) -> bool:
        return all(re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", text) for part in key)

    named = [key for key in keys if is_in(path, key)]
    return next((key for key in named if all(is_in("/".join(key), other) for other in named)), None)


def _candidates(entries: list[Entry], root_name: str) -> list[Candidate]:
    folders = group_by(entries, lambda entry: entry.folders)
    place_of = places({parts: [entry.name for entry in inside] for parts, inside in folders.items()})
    together = group_by(entries, lambda entry: place_of[entry.folders].key)
    ids = {key: _ids_before_contrasts([entry.name for entry in inside]) for key, inside in together.items()}
    for key in together:
        ids.setdefault(key[:-1], set()).update(key[-1:])
    if not names.is_vocabulary(root_name):
        ids.setdefault((), set()).add(root_name)
    return [
        _candidate(entry, place_of[entry.folders], ids[key]) for key in together for entry in together[key]
    ]


def _candidate(entry: Entry, place: Place, ids: set[str]) -> Candidate:
    if entry.role:
        return Candidate(entry.source, entry.folders, (*place.key, entry.name), entry.name, entry.role, "")
    key, name, label = _split_name(entry.name, place.key, ids)
    role = names.role(name)
    # The folder may say more than the name: `Masks/p1_flair` is a mask, and `T1_post/t1` is no plain T1.
    if role is None or (place.role in (*names.MASKS, names.OTHER) and role in (names.BARE_MASK, *CONTRASTS)):
        role = place.role
    source = replace(entry.source, ignore=(_WMH_OTHER_PATHOLOGY,)) if name == "wmh" else entry.source
    return Candidate(
        source, entry.folders, key, name, names.OTHER if entry.unusable else role, label, entry.unusable
    )


def _split_name(name: str, key: Key, ids: set[str]) -> tuple[Key, str, str]:
    """The key, name and label. An id is taken out of the name, so that no word of it reads as a contrast."""
    if bids := _BIDS_ID.match(name):
        return _ending_in(key, tuple(filter(None, bids.groups()))), name, ""
    if guid := _FITBIR_GUID.match(name):
        return _ending_in(key, (guid[0],)), name[guid.end() :], ""
    for folder in ("_".join(key[-2:]), *reversed(key)) if key else ():
        if (rest := names.without(name, folder)) != name and names.role(rest):
            first = _WORD_END.split(rest, maxsplit=1)[0]
            if first.lower() == "post" and name[: len(folder) + 1 + len(first)] in ids:
                return key, names.without(rest, first), first  # a visit, whose T1 is not enhanced
            return key, rest, names.label(rest)
    prefixes = [name[: end.start()] for end in _WORD_END.finditer(name)]
    for prefix in filter(ids.__contains__, reversed(prefixes)):
        if names.role(rest := name[len(prefix) + 1 :]) or not rest:
            return key, rest, _joined(prefix, rest)
    return key, name, names.label(name)


def _joined(prefix: str, rest: str) -> str:
    """The label of a name that starts with an id: `p1_b_t1` is not `p1`'s, and `p1_t1_b` is."""
    more = names.label(rest)
    return f"{prefix}_{more}" if more and rest.startswith(more) else prefix


def _ending_in(key: Key, own: Key) -> Key:
    return (*(part for part in key if part not in (*own, "_".join(own))), *own)


def _ids_before_contrasts(images: list[str]) -> set[str]:
    """What precedes a last word that is a contrast, if it ends in a number or precedes two contrasts."""
    endings = defaultdict(set)
    for name in images:
        if (split := _LAST_WORD.fullmatch(name)) and names.role(split[2]) in CONTRASTS:
            endings[names.trimmed(split[1])].add(split[2].lower())
    return {prefix for prefix, last in endings.items() if _is_id(prefix, last)}


def _is_id(prefix: str, endings: set[str]) -> bool:
    if names.is_vocabulary(prefix):
        return False
    if names.words(prefix)[-1].isdigit():
        return True
    # `p1_t1` before `flair` and `mprage` is the start of two protocols' names. Before `t2`, it is not.
    protocol = names.contrast_in(prefix) and not endings & {"t1", "t2", "t1w", "t2w"}
    return len(set(map(names.role, endings))) > 1 and not protocol


def _holds_several(scans: list[Candidate], *, nested: bool) -> bool:
    """Whether labels are ids, and not series numbers or steps of processing in one subject's files."""
    by_label = group_by((scan for scan in scans if _has_own_label(scan)), lambda scan: scan.label)
    if len(by_label) < 2 or (nested and not all(map(_has_own_label, scans))):
        return False
    contrasts = [{scan.role for scan in group} for group in by_label.values()]
    distinct = len(set().union(*contrasts))
    return distinct == 1 or (max(map(len, contrasts)) > 1 and sum(map(len, contrasts)) > distinct)


def _has_own_label(scan: Candidate) -> bool:
    """After the contrast, only a number makes an id: `flair_07`, not `flair_normalised`."""
    follows = scan.label in scan.name and not scan.name.startswith(scan.label)
    leads_file = scan.source.path.name.startswith(scan.label)
    return bool(scan.label) and (leads_file or not follows or any(map(str.isdigit, scan.label)))
