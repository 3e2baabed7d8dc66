"""Whose results a folder holds, and what a command may not do to them without `--overwrite`.

A study is known by its scans, not by its path or its ids: studies move, containers mount each at the same
place, and many have a subject `1`. Nothing here writes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rvae_mri.errors import OverwriteError, StudyError, SubjectError
from rvae_mri.files import digest
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import SubjectRecord, read_record, request_key
from rvae_mri.study import Study, Subject
from rvae_mri.study.identity import files_digest, voxels_digest

Records = dict[str, SubjectRecord]


class Identity(NamedTuple):
    """The fields by which a record names its study."""

    study: str
    study_name: str
    origin: str


@dataclass(frozen=True)
class Survey:
    """A folder's records, as one study sees them."""

    folder: ResultFolder
    identity: Identity
    own: Records
    gone: Records  # its own, of subjects that it no longer lists
    rival: Records  # of other studies that share ids with it
    other: Records  # of other studies that do not, or of the rest of a study that this is a part of

    def is_unchanged(self, old: SubjectRecord) -> bool:
        """Whether the subject's result is still that study's. Another shard may have replaced it."""
        now = self.folder.read_record(old.subject)
        return now is not None and now.study_key == old.study_key

    def is_rival(self, subject: str) -> bool:
        return subject in self.rival and self.is_unchanged(self.rival[subject])

    def require_no_rival(self) -> None:
        if self.rival:
            raise OverwriteError(
                f"{self.folder.root} holds results of {_study_of(self.rival)}. The study "
                f"{self.identity.study_name} has other scans under the same ids, so the results of "
                f"{some(self.rival)} would be lost."
            )

    def require_alone(self) -> None:
        """For a command that would put its own model in the place of another study's."""
        if finished(self.other) and not finished(self.own):
            raise OverwriteError(
                f"{self.folder.root} holds results of {_study_of(self.other)}. Training on "
                f"{self.identity.study_name} would replace its model, and the results of "
                f"{some(finished(self.other))} would be lost."
            )

    def on_show(self) -> Records:
        """The finished results of the folder's present model."""
        run = self.folder.find_run()
        records = finished(self.own | self.gone | self.other)
        return {name: record for name, record in records.items() if not run or record.model == run.model}

    def require_model(self, card: ModelCard | None, *, succeeds: bool = True) -> None:
        """The results must be this model's, or those of one that was trained alike and that it succeeds."""
        run, shown = self.folder.find_run(), self.on_show()
        if card and all(record.model == card.fingerprint for record in shown.values()):
            return
        if shown and not (card and run and succeeds and run.request == request_key(card)):
            raise OverwriteError(
                f"{self.folder.root} holds results of another model, for {_study_of(shown)}. "
                f"The results of {some(shown)} would be lost."
            )


def survey(folder: ResultFolder, path: Path, study: Study, chosen: Study) -> Survey:
    """`path` is the study as it was given. Only the chosen subjects' scans are read, if they settle it."""
    place = path.expanduser().resolve()
    origin, subjects = digest(str(place)), {subject.id: subject for subject in study}
    name = study.root.name if place == study.root else f"{study.root.name}/{path.name}"
    identity = Identity(digest(origin, list(subjects)), name, origin)
    own: Records = {}
    gone: Records = {}
    rival: Records = {}
    other: Records = {}
    for key, group in sorted(_by_study(folder).items(), key=lambda item: len(item[1])):
        shared = {name: record for name, record in group.items() if name in subjects}
        rest = {name: record for name, record in group.items() if name not in subjects}
        usual = Counter(record.origin for record in group.values()).most_common(1)[0][0]
        if not shared:
            other |= group
        elif not _is_same_study(finished(shared), subjects, chosen, same_place=usual == origin):
            rival |= group
            identity = identity if own else identity._replace(study=digest(identity.study, key))
        elif usual == origin or len(shared) > len(rest):
            own, gone, identity = own | shared, gone | rest, Identity(key, name, origin)
        else:
            own, other = own | shared, other | rest
            identity = Identity(key, next(iter(rest.values())).study_name, usual)
    return Survey(folder, identity, own, gone, rival, other)


def require_reachable(study: Study) -> None:
    """With no scan to be had, as when a disk is not mounted, nothing can be said of any result."""
    causes = []
    for subject in study:
        try:
            if subject.problems:
                raise SubjectError("; ".join(subject.problems))
            files_digest(subject, study.contrasts)
        except SubjectError as error:
            causes.append(f"{subject.id}: {error}")
        else:
            return
    raise StudyError("\n".join(["No subject's scans can be read, so nothing was changed.", *causes[:5]]))


def finished(records: Records) -> Records:
    return {name: record for name, record in records.items() if record.finished}


def some(ids: Iterable[str]) -> str:
    names = sorted(ids)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


def _by_study(folder: ResultFolder) -> dict[str, Records]:
    groups: dict[str, Records] = defaultdict(dict)
    for name in folder.subjects():
        if record := read_record(folder.successor_record(name), SubjectRecord) or folder.read_record(name):
            groups[record.study_key][name] = record
    return groups


def _is_same_study(
    records: Records, subjects: dict[str, Subject], chosen: Sequence[Subject], *, same_place: bool
) -> bool:
    """Most of the shared ids have the scans that they had. In the same place, half are enough."""
    first = [subject.id for subject in chosen if subject.id in records]
    votes = Counter(_has_same_scans(records[name], subjects[name]) for name in first)
    if votes[False] or not (votes[True] or same_place):
        votes.update(_has_same_scans(records[name], subjects[name]) for name in records.keys() - set(first))
    return not records or votes[True] + same_place > votes[False]


def _has_same_scans(record: SubjectRecord, subject: Subject) -> bool | None:
    """Whether any scan is unchanged. None if they cannot be read."""
    known = {record.reference_digest, *record.scan_digests}
    try:
        if any(source.digest() in known for source in subject.images.values()):
            return True
        return voxels_digest(subject, [record.reference, *subject.images]) == record.voxels_digest
    except SubjectError:
        return None


def _study_of(records: Records) -> str:
    names = {record.study_name for record in records.values()} - {""}
    return f"the study {some(names)}" if names else "an earlier study"
