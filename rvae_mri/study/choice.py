"""Choosing among a subject's images: by a rule that is reported, or not at all."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.study import names
from rvae_mri.study.grouping import Candidate, group_by
from rvae_mri.study.images import count_volumes
from rvae_mri.study.source import Source

_FAMILIES = ("mni", "preprocessed", "plain", "original")  # in order of preference
_RUN = re.compile(r"_run-(\d+)")


@dataclass
class Choice:
    """The source for each role, the roles left undecided and why, and the rules that were applied."""

    sources: dict[str, Source] = field(default_factory=dict)
    unclear: dict[str, str] = field(default_factory=dict)
    bare_masks: tuple[Source, ...] = ()
    not_lesions: tuple[Source, ...] = ()
    notes: list[str] = field(default_factory=list)


def choose(candidates: list[Candidate], *, by_pattern: bool = False) -> Choice:
    """Each candidate is taken, or is named in a note or among the unclear."""
    choice = Choice()
    scans = " ".join(_path_text(item) for item in candidates if item.role in CONTRASTS)
    reasons = group_by(candidates, lambda item: _why_unusable(item, scans))
    usable = reasons.pop("", [])
    for rule in (_raw_before_derived, _without_raw_diffusion, _one_family):
        usable = rule(usable, choice.notes)
    for role, rivals in group_by(usable, lambda item: str(item.role)).items():
        if role == names.BARE_MASK:
            choice.bare_masks = tuple(item.source for item in rivals)
            doubted = [item for item in rivals if by_pattern or _subject_matter(item, scans)]
            choice.not_lesions = tuple(item.source for item in doubted)
        else:
            _settle(role, rivals, choice)
    choice.notes += [f"Left out {listing(items)}: {why}." for why, items in reasons.items()]
    return choice


def listing(items: list[Candidate]) -> str:
    """The images' names, with their folders where those differ."""
    apart = len({item.source.path.parent for item in items}) > 1
    return ", ".join(f"{item.source.path.parent.name}/" * apart + item.source.name for item in items)


def _why_unusable(item: Candidate, scans: str) -> str:
    if item.role is None:
        return "not recognised by name"
    if item.role not in (*CONTRASTS, *names.MASKS):
        return item.unusable or "by name, neither a known contrast nor a mask of lesions or of the brain"
    if item.role == names.LESION_MASK and not item.chosen and (what := _subject_matter(item, scans)):
        return f"a mask of {' '.join(what)!r} may be no lesion mask. If it is one, name it with --masks"
    return ""


def _subject_matter(mask: Candidate, scans: str) -> list[str]:
    sorting = [folder for folder in mask.folders if folder not in mask.key and names.role(folder)]
    return names.other_subject_matter("_".join((*sorting, mask.name)), scans)


def _path_text(item: Candidate) -> str:
    return " ".join((*item.folders, item.source.path.name))


def _without_raw_diffusion(items: list[Candidate], notes: list[str]) -> list[Candidate]:
    """A 4-D diffusion series is not the DWI contrast, and must not fail a subject that has other scans."""
    series = [item for item in items if item.role == "dwi" and _is_4d(item.source)]
    if series:
        notes.append(f"Left out {listing(series)}: a 4-D diffusion series, not one trace image.")
    return [item for item in items if item not in series]


def _is_4d(source: Source) -> bool:
    try:
        return source.channel is None and count_volumes(source) > 1
    except SubjectError:
        return False  # reported when the scan is read


def _family(item: Candidate) -> str:
    found = names.words(item.name)
    folders = {word for folder in item.folders if folder not in item.key for word in names.words(folder)}
    if any(word.startswith("mni") for word in found):
        return "mni"
    if "preprocessed" in found or folders & {"pre", "preprocessed"}:
        return "preprocessed"
    return "original" if folders & {"orig", "raw"} else "plain"


def _raw_before_derived(items: list[Candidate], notes: list[str]) -> list[Candidate]:
    derived = [item for item in items if item.role in CONTRASTS and "derivatives" in item.folders]
    rest = [item for item in items if item not in derived]
    if not derived or not any(item.role in CONTRASTS for item in rest):
        return items
    notes.append(f"Left out {listing(derived)}: scans outside derivatives come first.")
    return rest


def _one_family(items: list[Candidate], notes: list[str]) -> list[Candidate]:
    """Keep one stage of processing whole, since different stages need not lie in one space."""
    scans = group_by((item for item in items if item.role in CONTRASTS), _family)
    offered = {family: {item.role for item in scans[family]} for family in _FAMILIES if family in scans}
    everything = set().union(*offered.values())
    repeated = sum(map(len, offered.values())) > len(everything)
    if not repeated and not ("mni" in scans and len(scans) > 1):
        return _masks_in_the_scans_space(items, "mni" in scans, notes) if scans else items
    reference = next(name for name in CONTRASTS if name in everything)
    best = max(offered, key=lambda family: (reference in offered[family], len(offered[family]) > 1))
    for_masks = {best} if best == "mni" else {best, "plain"}
    kept = [item for item in items if _family(item) in (for_masks if item.role in names.MASKS else {best})]
    others = listing([item for item in items if item not in kept])
    notes.append(f"Took the {best} family whole ({listing(scans[best])}), and so left out {others}.")
    return kept


def _masks_in_the_scans_space(items: list[Candidate], in_mni: bool, notes: list[str]) -> list[Candidate]:
    """An unmarked mask may go with MNI scans, unless a marked one does. An MNI mask goes with no others."""
    marked = [item for item in items if _family(item) == "mni"]
    roles = {item.role for item in marked}
    stray = [item for item in items if item not in marked and item.role in roles] if in_mni else marked
    if stray:
        notes.append(f"Left out {listing(stray)}: named for another space than the scans.")
    return [item for item in items if item not in stray]


def _consensus(rivals: list[Candidate]) -> list[Candidate]:
    return [item for item in rivals if "consensus" in names.words(item.name)]


def _of_first_contrast(rivals: list[Candidate]) -> list[Candidate]:
    made_from = group_by(rivals, lambda item: names.contrast_in(item.name))
    if rivals[0].role != names.BRAIN_MASK or None in made_from:
        return rivals
    return next(made_from[name] for name in CONTRASTS if name in made_from)


def _unenhanced(rivals: list[Candidate]) -> list[Candidate]:
    return [item for item in rivals if not names.is_enhanced(item.name)]


def _last_run(rivals: list[Candidate]) -> list[Candidate]:
    runs = group_by(rivals, lambda item: int(run[1]) if (run := _RUN.search(item.name)) else 0)
    return runs[max(runs)] if len({_RUN.sub("", item.name) for item in rivals}) == 1 else rivals


def _plainest(rivals: list[Candidate]) -> list[Candidate]:
    """`T1` before `T1_brain` and `3DT1`, but not `scan1_T1` before `scan11_T1`."""

    def is_within(item: Candidate, other: Candidate) -> bool:
        pattern = rf"(?<!\d){re.escape(item.name)}(?!\d)"
        return re.search(pattern, other.name, re.IGNORECASE) is not None

    return [item for item in rivals if all(is_within(item, other) for other in rivals)]


def _compressed(rivals: list[Candidate]) -> list[Candidate]:
    packed = [item for item in rivals if item.source.path.suffix == ".gz"]
    paths = {str(item.source.path).removesuffix(".gz") for item in rivals}
    return packed if len(paths) == 1 else rivals


_RULES: tuple[tuple[str, Callable[[list[Candidate]], list[Candidate]]], ...] = (
    ("it is the consensus", _consensus),
    ("it belongs to the preferred contrast", _of_first_contrast),
    ("it is not enhanced", _unenhanced),
    ("it is the last run", _last_run),
    ("it has the plainest name", _plainest),
    ("it is the compressed copy", _compressed),
)


def _settle(role: str, rivals: list[Candidate], choice: Choice) -> None:
    left, reason = rivals, ""
    for why, rule in _RULES:
        if 0 < len(kept := rule(left) if len(left) > 1 else []) < len(left):
            left, reason = kept, why
    if len(left) > 1:
        if others := [item for item in rivals if item not in left]:
            choice.notes.append(f"Left out {listing(others)}: another {role} comes first, because {reason}.")
        choice.unclear[role] = (
            f"{len(left)} files could be the {role}: {listing(left)}. Name one in a manifest."
        )
        return
    choice.sources[role] = left[0].source
    if reason:
        choice.notes.append(f"Of {listing(rivals)}, took {listing(left)} as the {role}: {reason}.")
