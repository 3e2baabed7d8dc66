"""Which folders of a path identify a subject, and which only sort files by kind."""

import re
from collections import defaultdict
from dataclasses import dataclass

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.study import names

Key = tuple[str, ...]

_SORTING = re.compile(
    r"anat|perf|pre|orig|(?:raw|preprocessed)(?:[-_ ]?data)?|images|scans|nifti|nii|dicoms?", re.IGNORECASE
)


@dataclass(frozen=True)
class Place:
    """The folders that identify a subject, and the role that the others give to the files in them."""

    key: Key
    role: str | None


def places(contents: dict[Key, list[str]]) -> dict[Key, Place]:
    """The place of each folder, given the names of the images in each."""
    nested: dict[Key, list[str]] = defaultdict(list)
    for parts, images in contents.items():
        for depth in range(1, len(parts)):
            nested[parts[:depth]] += [name if names.role(name) else parts[-1] for name in images]
    named = {
        parts
        for parts in {*contents, *nested}
        if parts and _is_named_for_contents(parts, contents.get(parts, []), nested[parts])
    }
    return {parts: _place(parts, named) for parts in contents}


def place_by_name(parts: Key) -> Place:
    """The place of a folder whose contents are unknown."""
    depths = [depth for depth, part in enumerate(parts, 1) if names.role(part) and names.is_vocabulary(part)]
    return _place(parts, {parts[:depth] for depth in depths})


def _is_named_for_contents(parts: Key, direct: list[str], nested: list[str]) -> bool:
    """True of `FLAIR` and `MR_T2.70616`, and not of a subject or a group whose name has such a word."""
    folder = parts[-1]
    role, own = names.role(folder), names.contrast_in(folder)
    if role is None:
        return False

    def contrasts(images: list[str]) -> set[str | None]:
        return {names.role(names.without(name, folder)) for name in images} & CONTRASTS.keys()

    visit = "_".join(parts[-2:])  # as in P1/T1/P1_T1_FLAIR, where T1 is the first time point
    if len(contrasts([names.without(name, visit) for name in direct if name.startswith(visit)])) > 1:
        return False
    if not names.is_vocabulary(folder):
        if contrasts([name for name in direct if names.without(name, folder) != name]):
            return False
    elif role in names.MASKS:  # a mask may be named after the one scan that it was drawn on
        last_words = [word for name in direct for word in names.words(name)[-1:]]
        return len(contrasts(last_words)) <= 1 and not contrasts(nested)
    return contrasts(direct + nested) <= {role, own, "adc" if own == "dwi" else None}


def _place(parts: Key, named: set[Key]) -> Place:
    key: list[str] = []
    role, pipeline = None, False
    for depth, part in enumerate(parts, 1):
        if parts[:depth] in named:
            role = names.role(part)
        elif part == "derivatives":
            pipeline = True
        elif not _SORTING.fullmatch(part):
            pipeline = pipeline and depth < len(parts) and not part.startswith("sub-")
            if not pipeline:
                key.append(part)
    return Place(tuple(key), role)
