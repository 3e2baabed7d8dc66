"""Finding the subjects in a folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import StudyError
from rvae_mri.study import names
from rvae_mri.study.choice import Choice, choose, listing
from rvae_mri.study.entries import Entry
from rvae_mri.study.folders import Key
from rvae_mri.study.gaps import assign_gaps
from rvae_mri.study.grouping import Candidate, group_by, group_subjects
from rvae_mri.study.source import IMAGE_SUFFIX, Source
from rvae_mri.study.subjects import Found, Subject, safe_id
from rvae_mri.study.visits import find_visits, is_session
from rvae_mri.study.walk import Listing, list_images

_SITE = re.compile(r"(?:site|cent(?:er|re))(?![a-z]{2}).*", re.IGNORECASE)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Discovery:
    found: list[Found]
    notes: list[str]
    has_perfusion: bool = False


def discover(root: Path, masks: str = "") -> Discovery:
    """`masks` is a pattern for the names of the lesion masks."""
    return _discover(root, list_images(root), masks)


def discover_image(file: Path, contrasts: Sequence[str]) -> Discovery:
    """One scan. Its contrast comes from its name, its folder's, or the only one that was asked for."""
    name = IMAGE_SUFFIX.sub("", file.name)
    if names.role(name) in CONTRASTS:
        return _discover(file.parent, Listing([Entry(Source(file), (), name)]), "")
    asked = contrasts[0] if len(contrasts) == 1 else None
    contrast = None if names.role(name) else names.role(file.parent.name) or asked
    if contrast not in CONTRASTS:
        raise StudyError(
            f"The name of {file} does not say that it is a scan of {', '.join(CONTRASTS)}. "
            f"If it is, name it like {name}_flair, or list it in a CSV manifest."
        )
    return _discover(file.parent, Listing([Entry(Source(file), (), name, contrast)]), "")


def _discover(root: Path, listed: Listing, masks: str) -> Discovery:
    groups, notes = group_subjects(listed.entries, root.name, masks), listed.notes
    with_scans = _keys_with_scans(groups)
    everything = [item for items in groups.values() for item in items]
    has_perfusion = any(item.role == names.PERFUSION for item in everything)
    if not with_scans:
        causes = [*map(str, listed.gaps), *notes]
        raise StudyError(" ".join([_why_nothing(root, everything, has_perfusion), *causes[:3]]))
    if masks and not any(item.chosen for item in everything):
        raise StudyError(f"No image in {root} is named {masks}. Write * for any text, as in '*_mask1'.")
    problems, depths = assign_gaps(listed.gaps, with_scans, notes), {len(key) for key in with_scans}
    scanless = {key for key in groups if len(key) in depths and _is_subject_without_scans(groups[key])}
    keys = sorted({*with_scans, *scanless, *problems})
    named = {key: key or (_own_id(root, groups[key]),) for key in keys}
    visits, doubtful = find_visits(named.values())
    found = [
        _subject(
            name, choose(groups.get(key, []), by_pattern=bool(masks)), visits[name], problems.get(key, [])
        )
        for key, name in named.items()
    ]
    strays = [item for key, items in sorted(groups.items()) if key not in named for item in items]
    return Discovery(found, notes + _remarks(groups, with_scans, strays, doubtful), has_perfusion)


def _remarks(
    groups: dict[Key, list[Candidate]], with_scans: set[Key], strays: list[Candidate], doubtful: list[Key]
) -> list[str]:
    notes = []
    if strays:
        notes.append(f"{len(strays)} image(s) belong to no subject with a usable scan: {_some(strays)}.")
    if any(key != groups[key][0].key for key in with_scans):
        notes.append("Subjects that share a folder were told apart by the ids in their file names.")
    if any("_mrtbi_" in item.name for items in groups.values() for item in items):
        notes.append("FITBIR names are matched as a best effort. Check the choices, and correct a manifest.")
    if doubtful:
        notes.append(
            f"Subjects such as {' and '.join('/'.join(key) for key in doubtful[:2])} count as different "
            "people. If they are one person's visits, say so in the person column of a manifest."
        )
    return notes


def _keys_with_scans(groups: dict[Key, list[Candidate]]) -> set[Key]:
    """Beside raw scans, a pipeline's copies, such as FreeSurfer's `mri/T1.mgz`, make no subjects."""
    scans = [(key, item) for key, items in groups.items() for item in items if item.role in CONTRASTS]
    return {key for key, item in scans if "derivatives" not in item.folders} or {key for key, _ in scans}


def _is_subject_without_scans(items: list[Candidate]) -> bool:
    """A mask or an enhanced scan shows that a folder is a subject's, which then gets a failed row."""
    telling = (names.LESION_MASK, names.BARE_MASK, names.OTHER)
    return any(item.role in telling and "derivatives" not in item.folders for item in items)


def _own_id(root: Path, items: list[Candidate]) -> str:
    """The id of a subject whose files lie in the study folder itself: theirs if they agree, or its name."""
    scans = [item for item in items if item.role in CONTRASTS]
    labels = {item.label if item.source.path.name.startswith(item.label) else "" for item in scans}
    label = labels.pop() if len(labels) == 1 else ""
    is_id = label and not is_session(label) and not label.startswith(("VSD.", "SMIR."))
    return label if is_id else root.name


def _subject(key: Key, choice: Choice, visit: tuple[str, str], problems: list[str]) -> Found:
    if undecided := choice.unclear.pop(names.LESION_MASK, None):
        choice.notes.append(f"Not scored. {undecided}")
    undecided = choice.unclear.pop(names.BRAIN_MASK, None)
    person, session = visit
    subject = Subject(
        id=safe_id("_".join(key)),
        images={name: choice.sources[name] for name in CONTRASTS if name in choice.sources},
        lesion_mask=choice.sources.get(names.LESION_MASK),
        brain_mask=choice.sources.get(names.BRAIN_MASK),
        person=safe_id(person),
        session=session,
        site=next((part for part in key[:-1] if _SITE.fullmatch(part)), ""),
        notes=tuple(choice.notes),
        problems=(*problems, undecided) if undecided else tuple(problems),
    )
    return Found(subject, "/".join(key), choice.unclear, choice.bare_masks, choice.not_lesions)


def _some(items: list[Candidate]) -> str:
    """Each by name, or if they are many, counted by the top folder that they are in."""
    if len(items) <= _MOST_NAMED:
        return listing(items)
    tops = group_by(items, lambda item: "/".join(item.folders[:1]) or "the study's folder")
    return ", ".join(f"{len(inside)} in {top} such as {listing(inside[:1])}" for top, inside in tops.items())


def _why_nothing(root: Path, items: list[Candidate], has_perfusion: bool) -> str:
    if has_perfusion:
        return (
            f"{root} holds perfusion or CT images and no structural MRI, which is what lesions are found in."
        )
    if items:
        return (
            f"No name in {root} says which contrast it is ({', '.join(CONTRASTS)}): found {_some(items)}. "
            "List the scans in a CSV manifest with the columns subject, flair, t1, t2."
        )
    return f"No scans in {root}. Looked for NIfTI, Analyze, .mgz, .mha and .nrrd files and DICOM folders."
