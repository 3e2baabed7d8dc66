"""Finding the subjects in a folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import StudyError
from rvae_mri.study import names
from rvae_mri.study.choice import choose, listing
from rvae_mri.study.folders import Key
from rvae_mri.study.grouping import Candidate, group_subjects
from rvae_mri.study.subjects import Found, Subject, safe_id
from rvae_mri.study.walk import list_images

_VISIT = (
    r"ses-(.+)|(?:session|visit|timepoint|tp)[-_ ]?\d+"
    r"|baseline|follow[-_ ]?up[-_ ]?\d*|(?:pre|post)[-_ ]?op"
)
_ENDS_IN_VISIT = re.compile(rf"(.+?)[-_ ]({_VISIT})", re.IGNORECASE)
# As a folder of its own, more is taken for a visit than at the end of an id, such as `ms_study1`.
_SESSION = re.compile(
    rf"{_VISIT}|(?:study|time)[-_ ]?\d+|v\d|post|(?:19|20)\d\d-?[01]\d-?[0-3]\d", re.IGNORECASE
)
_SITE = re.compile(r"(?:site|cent(?:er|re))(?![a-z]{2}).*", re.IGNORECASE)
_BRATS_VISIT = re.compile(r"(BraTS-[A-Z]+-\d{5})-(\d{3})")


@dataclass(frozen=True)
class Discovery:
    found: list[Found]
    notes: list[str]
    has_perfusion: bool = False


def discover(root: Path) -> Discovery:
    notes: list[str] = []
    groups = group_subjects(list_images(root, notes), root.name)
    with_scans = _keys_with_scans(groups)
    everything = [item for items in groups.values() for item in items]
    has_perfusion = any(item.role == names.PERFUSION for item in everything)
    if not with_scans:
        raise StudyError(" ".join([_why_nothing(root, everything, has_perfusion), *notes[:3]]))
    depths = {len(key) for key in with_scans}
    found, strays = [], []
    for key, items in sorted(groups.items()):
        if key in with_scans or (len(key) in depths and _is_subject_without_scans(items)):
            found.append(_subject(key or (_own_id(root, items),), items))
        else:
            strays += items
    if strays:
        notes.append(f"{len(strays)} image(s) belong to no subject with a usable scan: {_some(strays)}.")
    if any(key != items[0].key for key, items in groups.items() if key in with_scans):
        notes.append("Subjects that share a folder were told apart by the ids in their file names.")
    if any("_mrtbi_" in item.name for item in everything):
        notes.append("FITBIR names are matched as a best effort. Check the choices, and correct a manifest.")
    return Discovery(found, notes, has_perfusion)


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
    is_id = label and not _SESSION.fullmatch(label) and not label.startswith(("VSD.", "SMIR."))
    return label if is_id else root.name


def _subject(key: Key, items: list[Candidate]) -> Found:
    choice = choose(items)
    unknown = [item for item in items if item.role is None]
    if unknown:
        choice.notes.append(f"Not recognised by name: {_some(unknown)}.")
    if undecided := choice.unclear.pop(names.LESION_MASK, None):
        choice.notes.append(f"Not scored. {undecided}")
    undecided = choice.unclear.pop(names.BRAIN_MASK, None)
    person, session = _person_and_session(key)
    subject = Subject(
        id=safe_id("_".join(key)),
        images={name: choice.sources[name] for name in CONTRASTS if name in choice.sources},
        lesion_mask=choice.sources.get(names.LESION_MASK),
        brain_mask=choice.sources.get(names.BRAIN_MASK),
        person=safe_id(person),
        session=session,
        site=next((part for part in key[:-1] if _SITE.fullmatch(part)), ""),
        notes=tuple(choice.notes),
        problems=(undecided,) if undecided else (),
    )
    return Found(subject, "/".join(key), choice.unclear, choice.bare_masks)


def _person_and_session(key: Key) -> tuple[str, str]:
    if len(key) > 1 and (session := _SESSION.fullmatch(key[-1])):
        return "_".join(key[:-1]), session[1] or session[0]
    if visit := _ENDS_IN_VISIT.fullmatch("_".join(key)):
        return visit[1], visit[3] or visit[2]
    if visit := _BRATS_VISIT.fullmatch(key[-1]):
        return visit[1], visit[2]
    return "_".join(key), ""


def _some(items: list[Candidate]) -> str:
    return listing(items[:4]) + (f" and {len(items) - 4} more" if len(items) > 4 else "")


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
