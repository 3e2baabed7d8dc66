"""From a path to a study: find the subjects, choose the contrasts, and say what was chosen."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SettingsError, StudyError, SubjectError
from rvae_mri.progress import log, stage
from rvae_mri.study.discovery import Discovery, discover
from rvae_mri.study.grouping import group_by
from rvae_mri.study.manifest import read_manifest
from rvae_mri.study.masks import is_brain_mask
from rvae_mri.study.source import IMAGE_SUFFIX, Source
from rvae_mri.study.subjects import Found, Study, Subject, require_subjects

_STRUCTURAL = ("flair", "t1", "t2")


def load_study(path: str | Path, *, contrasts: Sequence[str] = (), subjects: Sequence[str] = ()) -> Study:
    """Find the study in a folder, one subject's folder or a CSV manifest.

    With no `contrasts`, the cohort's own are used. They are chosen before `subjects` narrows the study down,
    so that every part of a cohort gets the same. A subject that cannot be analysed stays, with `problems`.
    """
    with stage("discovery"):
        root, discovery = _find(Path(path).expanduser().absolute())
        _require_distinct_ids(discovery.found)
        chosen, why = _asked_for(contrasts, discovery.found) if contrasts else _cohorts_own(discovery)
        cohort = [_narrowed(item, chosen) for item in _selected(discovery.found, subjects)]
        if any(item.bare_masks for item in cohort):
            with ThreadPoolExecutor(max_workers=4) as pool:
                members = tuple(pool.map(_with_masks_told_apart, cohort))
        else:
            members = tuple(item.subject for item in cohort)
    study = Study(root, chosen, members, (why, *discovery.notes))
    for note in study.notes:
        log.info("%s", note)
    return study


def _find(path: Path) -> tuple[Path, Discovery]:
    try:
        path.stat()
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Give a study folder or a CSV manifest.") from error
    if path.is_dir():
        return path.resolve(), discover(path.resolve())
    if IMAGE_SUFFIX.search(path.name):
        raise StudyError(f"{path} is one image. Give the folder that holds it, or a CSV manifest.")
    if path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".7z")):
        raise StudyError(f"{path} is an archive. Unpack it, and give the folder.")
    return path.parent.resolve(), Discovery(*read_manifest(path.parent.resolve() / path.name))


def _require_distinct_ids(found: list[Found]) -> None:
    """Ids name output folders, which on some file systems ignore letter case."""
    clashes = [
        f"{same[0].subject.id!r} ({' and '.join(item.origin for item in same)})"
        for same in group_by(found, lambda item: item.subject.id.casefold()).values()
        if len(same) > 1
    ]
    if clashes:
        raise StudyError(
            f"Subjects share an id: {', '.join(clashes)}. Give each its own; "
            "in a manifest, the person column links one person's visits."
        )


def _counts(found: list[Found]) -> dict[str, int]:
    counts = Counter(name for item in found for name in item.contrasts)
    if not counts:
        raise StudyError("No subject has a scan. " + " ".join(found[0].subject.notes))
    return {name: counts[name] for name in CONTRASTS if counts[name]}


def _asked_for(contrasts: Sequence[str], found: list[Found]) -> tuple[tuple[str, ...], str]:
    wanted = {name.strip().lower() for name in _as_list(contrasts)}
    if unknown := sorted(wanted - CONTRASTS.keys()):
        raise SettingsError(f"Unknown contrast {', '.join(unknown)}. Choose from {', '.join(CONTRASTS)}.")
    counts = _counts(found)
    chosen = tuple(name for name in CONTRASTS if name in wanted)
    if absent := [name for name in chosen if name not in counts]:
        raise StudyError(
            f"The contrasts {', '.join(chosen)} are needed, but no subject has {' or '.join(absent)}. "
            f"The study has {', '.join(counts)}."
        )
    return chosen, f"Contrasts: {', '.join(chosen)}."


def _cohorts_own(discovery: Discovery) -> tuple[tuple[str, ...], str]:
    """Those that most subjects have. Exactly half is enough for FLAIR, T1 and T2."""
    counts = _counts(discovery.found)
    if discovery.has_perfusion and "flair" not in counts:
        raise StudyError(
            "This is a perfusion or CT study with no FLAIR, like ISLES 2015 SPES, 2017 and 2024. Such masks "
            "mark tissue at risk or a later infarct, which the default, made for structural MRI, does not "
            f"look for. To use its other scans anyway, pass --contrasts {','.join(counts)}."
        )
    size = sum(bool(item.contrasts) for item in discovery.found)
    common = [name for name, count in counts.items() if 2 * count + (name in _STRUCTURAL) > size]
    chosen = tuple(common or [max(counts, key=counts.__getitem__)])
    rare = [f"{name} ({count} of {size} subjects)" for name, count in counts.items() if name not in chosen]
    why = f"Contrasts: {', '.join(chosen)}, as found in the cohort."
    return chosen, why + (f" Too rare to use unless asked for: {', '.join(rare)}." if rare else "")


def _selected(found: list[Found], subjects: Sequence[str]) -> list[Found]:
    wanted = set(_as_list(subjects))
    require_subjects(wanted, [item.subject.id for item in found])
    return [item for item in found if not wanted or item.subject.id in wanted]


def _as_list(names: Sequence[str]) -> Sequence[str]:
    return names.split(",") if isinstance(names, str) else names


def _narrowed(item: Found, contrasts: tuple[str, ...]) -> Found:
    subject = item.subject
    problems = [item.unclear[name] for name in contrasts if name in item.unclear]
    if missing := [name for name in contrasts if name not in item.contrasts]:
        has = ", ".join(name for name in CONTRASTS if name in item.contrasts) or "none"
        problems.append(
            f"No {' or '.join(missing)} scan (found: {has}). "
            "Add it, name it in a manifest, or choose other --contrasts."
        )
    images = {name: subject.images[name] for name in contrasts if name in subject.images}
    return replace(item, subject=replace(subject, images=images, problems=(*subject.problems, *problems)))


def _with_masks_told_apart(item: Found) -> Subject:
    """Give each file called only `mask` its kind, unless a better-named file already has that place."""
    subject = item.subject
    if not subject.images:
        return subject
    scan = next(iter(subject.images.values()))
    for kind, masks in group_by(item.bare_masks, lambda mask: _kind(mask, scan)).items():
        files = ", ".join(mask.path.name for mask in masks)
        if getattr(subject, f"{kind}_mask") or len(masks) > 1:
            note = f"Left out {files}: not the only {kind} mask. Name one in a manifest."
        elif kind == "brain":
            subject = replace(subject, brain_mask=masks[0])
            note = f"Took {files} as the brain mask: it covers most of the brain."
        else:
            subject = replace(subject, lesion_mask=masks[0])
            note = f"Took {files} as the lesion mask: it is not the size of a brain."
        subject = replace(subject, notes=(*subject.notes, note))
    return subject


def _kind(mask: Source, scan: Source) -> str:
    try:
        return "brain" if is_brain_mask(mask, scan) else "lesion"
    except SubjectError:
        return "lesion"  # evaluation then reports the file, and detection is not held up
