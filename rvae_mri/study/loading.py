"""From a path to a study: find the subjects, choose the contrasts, and say what was chosen."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SettingsError, StudyError, SubjectError
from rvae_mri.parallel import parallel_map
from rvae_mri.progress import log, stage
from rvae_mri.study.copies import twins, with_roles_checked
from rvae_mri.study.discovery import Discovery, discover, discover_image
from rvae_mri.study.grouping import group_by
from rvae_mri.study.manifest import read_manifest
from rvae_mri.study.masks import is_brain_mask
from rvae_mri.study.source import IMAGE_SUFFIX, Source
from rvae_mri.study.subjects import Found, Study, Subject, require_subjects

LEAST_SHARE = 0.2
"""Of the subjects, for a contrast to be used unasked. A rarer one has too few scans to be learnt from."""


def load_study(
    path: str | Path, *, contrasts: Sequence[str] = (), subjects: Sequence[str] = (), masks: str | None = None
) -> Study:
    """Find the study in a folder, one subject's folder, one scan or a CSV manifest.

    With no `contrasts`, the cohort's own are used. They are chosen before `subjects` narrows the study down,
    so that every part of a cohort gets the same. Each subject has those of them that it can.
    `masks` is a pattern for the names of the lesion masks,
    such as `*_mask1`. A subject that cannot be analysed stays, with `problems`.
    """
    with stage("discovery"):
        asked = _known(contrasts)
        root, discovery = _find(Path(path).expanduser().absolute(), asked, masks or "")
        _require_distinct_ids(discovery.found)
        chosen, why = _asked_for(asked, discovery.found) if asked else _cohorts_own(discovery)
        cohort = [_narrowed(item, chosen) for item in _selected(discovery.found, subjects)]
        members = list(parallel_map(lambda item: with_roles_checked(_with_masks_told_apart(item)), cohort, 4))
        notes = (why, *discovery.notes, *_who_is_who(members))
    for note in notes:
        log.info("%s", note)
    return Study(root, chosen, tuple(members), notes)


def _find(path: Path, contrasts: Sequence[str], masks: str) -> tuple[Path, Discovery]:
    try:
        path.stat()
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Give a study folder or a CSV manifest.") from error
    if path.is_dir():
        return path.resolve(), discover(path.resolve(), masks)
    if path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".7z")):
        raise StudyError(f"{path} is an archive. Unpack it, and give the folder.")
    if masks:
        raise SettingsError("--masks looks in a study folder. A manifest has the column lesion_mask instead.")
    file = path.parent.resolve() / path.name
    if IMAGE_SUFFIX.search(file.name):
        return file.parent, discover_image(file, contrasts)
    return file.parent, Discovery(*read_manifest(file))


def _who_is_who(subjects: list[Subject]) -> list[str]:
    notes = [f"These subjects have the same scan: {', '.join(group)}." for group in twins(subjects)]
    if (people := len({subject.person for subject in subjects})) < len(subjects):
        notes.append(f"{len(subjects)} scans of {people} {'person' if people == 1 else 'people'}.")
    return notes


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


def _known(contrasts: Sequence[str]) -> tuple[str, ...]:
    wanted = {name.strip().lower() for name in _as_list(contrasts)}
    if unknown := sorted(wanted - CONTRASTS.keys()):
        raise SettingsError(f"Unknown contrast {', '.join(unknown)}. Choose from {', '.join(CONTRASTS)}.")
    return tuple(name for name in CONTRASTS if name in wanted)


def _asked_for(chosen: tuple[str, ...], found: list[Found]) -> tuple[tuple[str, ...], str]:
    counts = _counts(found)
    if not counts.keys() & chosen:
        raise StudyError(
            f"One of the contrasts {', '.join(chosen)} is needed, but no subject has {' or '.join(chosen)}. "
            f"The study has {', '.join(counts)}: use a model trained on that, or other --contrasts."
        )
    return chosen, f"Contrasts: {_with_counts(chosen, found)}."


def _with_counts(contrasts: Sequence[str], found: list[Found]) -> str:
    counts, size = _counts(found), sum(bool(item.contrasts) for item in found)
    return ", ".join(
        name if counts.get(name) == size else f"{name} ({counts.get(name, 0)} of {size} subjects)"
        for name in contrasts
    )


def _cohorts_own(discovery: Discovery) -> tuple[tuple[str, ...], str]:
    counts = _counts(discovery.found)
    if discovery.has_perfusion and "flair" not in counts:
        raise StudyError(
            "This is a perfusion or CT study with no FLAIR, like ISLES 2015 SPES, 2017 and 2024. Such masks "
            "mark tissue at risk or a later infarct, which the default, made for structural MRI, does not "
            f"look for. To use its other scans anyway, pass --contrasts {','.join(counts)}."
        )
    size = sum(bool(item.contrasts) for item in discovery.found)
    least = min(LEAST_SHARE * size, max(counts.values()))
    chosen = tuple(name for name, count in counts.items() if count >= least)
    rare = _with_counts([name for name in counts if name not in chosen], discovery.found)
    why = f"Contrasts: {_with_counts(chosen, discovery.found)}, as found in the cohort."
    return chosen, why + (f" Too rare to use unless asked for: {rare}." if rare else "")


def _selected(found: list[Found], subjects: Sequence[str]) -> list[Found]:
    wanted = set(_as_list(subjects))
    require_subjects(wanted, [item.subject.id for item in found])
    return [item for item in found if not wanted or item.subject.id in wanted]


def _as_list(names: Sequence[str]) -> Sequence[str]:
    return names.split(",") if isinstance(names, str) else names


def _narrowed(item: Found, contrasts: tuple[str, ...]) -> Found:
    subject = item.subject
    problems = [item.unclear[name] for name in contrasts if name in item.unclear]
    if not (item.contrasts.intersection(contrasts) or subject.problems):
        has = ", ".join(name for name in CONTRASTS if name in item.contrasts) or "none"
        problems.append(
            f"No {' or '.join(contrasts)} scan (found: {has}). "
            "Add it, name it in a manifest, or train with other --contrasts."
        )
    images = {name: subject.images[name] for name in contrasts if name in subject.images}
    notes = [f"Not used. {why}" for name, why in item.unclear.items() if name not in contrasts]
    if unused := [source.name for name, source in subject.images.items() if name not in contrasts]:
        notes.append(f"Left out {', '.join(unused)}: not among the contrasts in use.")
    subject = replace(subject, notes=(*subject.notes, *notes), problems=(*subject.problems, *problems))
    return replace(item, subject=replace(subject, images=images))


def _with_masks_told_apart(item: Found) -> Subject:
    """Give each file called only `mask` its kind, unless a better-named file already has that place."""
    subject = item.subject
    scan = next(iter(subject.images.values()), None)
    for kind, masks in group_by(item.bare_masks, lambda mask: _kind(mask, scan, item)).items():
        files = ", ".join(mask.name for mask in masks)
        if kind is None:
            note = f"Left out {files}: not known to be a mask of the brain or of lesions. See --masks."
        elif getattr(subject, f"{kind}_mask") or len(masks) > 1:
            note = f"Left out {files}: not the only {kind} mask. Name one in a manifest."
        elif kind == "brain":
            subject = replace(subject, brain_mask=masks[0])
            note = f"Took {files} as the brain mask: it covers most of the brain."
        else:
            subject = replace(subject, lesion_mask=masks[0])
            note = f"Took {files} as the lesion mask: it is not the size of a brain."
        subject = replace(subject, notes=(*subject.notes, note))
    return subject


def _kind(mask: Source, scan: Source | None, item: Found) -> str | None:
    if scan is None:
        return None
    # An unreadable one is reported by evaluation, and does not hold detection up.
    with suppress(SubjectError):
        if is_brain_mask(mask, scan):
            return "brain"
    return None if mask in item.not_lesions else "lesion"
