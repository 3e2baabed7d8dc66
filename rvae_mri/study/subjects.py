"""A study and its subjects."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

from rvae_mri.errors import StudyError
from rvae_mri.files import digest
from rvae_mri.study.source import Source
from rvae_mri.study.spool import ScanSpool

_LONGEST_ID_BYTES = 160  # leaves room for suffixes within a file name's 255


class UnknownSubjectError(StudyError, KeyError):
    __str__ = StudyError.__str__  # KeyError's would put the message in quotes


@dataclass(frozen=True)
class Subject:
    """One person's scans from one visit. A subject with `problems` cannot be analysed."""

    id: str
    images: dict[str, Source]
    lesion_mask: Source | None = None
    brain_mask: Source | None = None
    person: str = ""
    session: str = ""
    site: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.person:
            object.__setattr__(self, "person", self.id)


@dataclass(frozen=True)
class Study(Sequence[Subject]):
    """Subjects by position or by id. Each has some of `contrasts`, and its maps lie on its first's grid."""

    root: Path
    contrasts: tuple[str, ...]
    subjects: tuple[Subject, ...]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.subjects)

    @overload
    def __getitem__(self, key: int | str) -> Subject: ...
    @overload
    def __getitem__(self, key: slice) -> "Study": ...
    def __getitem__(self, key: int | str | slice) -> "Subject | Study":
        if isinstance(key, slice):
            return Study(self.root, self.contrasts, self.subjects[key], self.notes)
        if isinstance(key, str):
            by_id = {subject.id: subject for subject in self.subjects}
            require_subjects([key], list(by_id))
            return by_id[key]
        return self.subjects[key]

    def decoded_once(self, folder: Path, others: Collection[str] = ()) -> "Study":
        """Each reference scan, and the contrasts in `others`, wait on `folder`'s disk once they are read."""
        spool = ScanSpool(folder)

        def keeping(subject: Subject) -> Subject:
            names = [name for place, name in enumerate(subject.images) if place == 0 or name in others]
            kept = {name: replace(subject.images[name], spool=spool) for name in names}
            return replace(subject, images=subject.images | kept)

        return replace(self, subjects=tuple(map(keeping, self)))


@dataclass(frozen=True)
class Found:
    """What a folder or a manifest offers for a subject, before the study's contrasts are chosen.

    `unclear` holds, by contrast, why none of several candidates was taken. `bare_masks` are files whose
    name does not say which kind of mask they are; those in `not_lesions` can only be brain masks.
    """

    subject: Subject
    origin: str
    unclear: dict[str, str] = field(default_factory=dict)
    bare_masks: tuple[Source, ...] = ()
    not_lesions: tuple[Source, ...] = ()

    @property
    def contrasts(self) -> set[str]:
        return {*self.subject.images, *self.unclear}


def require_subjects(wanted: Iterable[str], ids: Sequence[str]) -> None:
    if unknown := sorted(set(wanted).difference(ids)):
        nearest = difflib.get_close_matches(unknown[0], ids) or ids[:3]
        raise UnknownSubjectError(
            f"The study has no subject {', '.join(unknown)}. Its ids include {', '.join(nearest)}."
        )


def safe_id(text: str) -> str:
    """The text as one visible path component, changed only where it has to be."""
    name = re.sub(r"[/\\\x00-\x1f\x7f\ud800-\udfff]", "_", text.strip())
    if not name or name.startswith("."):
        name = f"_{name}"
    if len(name.encode()) > _LONGEST_ID_BYTES:
        name = f"{name.encode()[: _LONGEST_ID_BYTES - 9].decode(errors='ignore')}_{digest(name)[:8]}"
    return name
