"""Listing the images below a folder."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.study import dicom, names
from rvae_mri.study.source import IMAGE_SUFFIX, Source

MARKER = ".rvae-mri"
"""A file in each folder that this tool writes. Such a folder inside a study is no part of the study."""

_SKIPPED = {"__macosx", "sourcedata", "func", "fmap", "@eadir"}
_OUR_MAP = re.compile(r".*_(?:(mask)|heatmap|reconstruction|region)")
_OUR_COHORT_MAP = "lesion_frequency_mni"
_CHANNEL_FILE = re.compile(r"(.+)_(\d{4})")


@dataclass(frozen=True)
class Entry:
    """An image, the folders between the study and it, and its name without a suffix.

    `role` is set where a `dataset.json` states it; the name is then the subject's id.
    """

    source: Source
    folders: tuple[str, ...]
    name: str
    role: str | None = None


def list_images(root: Path, notes: list[str]) -> list[Entry]:
    """Every image below `root`, in a fixed order. What had to be passed over is added to `notes`."""
    return list(_walk(root, (), frozenset(), notes))


def _walk(folder: Path, parts: tuple[str, ...], above: frozenset[int], notes: list[str]) -> Iterator[Entry]:
    try:
        status = folder.stat()
        with os.scandir(folder) as listing:
            children = sorted((child.name, child.is_dir()) for child in listing)
    except OSError as error:
        notes.append(f"Skipped {folder}: {error.strerror}.")
        return
    if (identity := hash((status.st_dev, status.st_ino))) in above:  # a link back up the tree
        return
    if parts and (MARKER, False) in children:
        return
    children = [child for child in children if not child[0].startswith(".")]
    files = [name for name, is_folder in children if not is_folder]
    entries = _images(folder, parts, files) or _series(folder, parts, files, notes)
    if not _is_our_output(folder, entries):
        yield from (entry for entry in entries if entry.name != _OUR_COHORT_MAP)
    stated = _Description.read(folder / "dataset.json") if "dataset.json" in files else None
    for name, is_folder in children:
        if is_folder and name.lower() not in _SKIPPED:
            for entry in _walk(folder / name, (*parts, name), above | {identity}, notes):
                yield from stated.apply(entry) if stated else [entry]


def _images(folder: Path, parts: tuple[str, ...], files: list[str]) -> list[Entry]:
    present = {file.lower() for file in files}
    entries = []
    for file in files:
        if suffix := IMAGE_SUFFIX.search(file):
            stem, end = file[: suffix.start()], suffix[0].lower()
            if "img" not in end or stem.lower() + end.replace("img", "hdr") not in present:
                entries.append(Entry(Source(folder / file), parts, stem))
    return entries


def _series(folder: Path, parts: tuple[str, ...], files: list[str], notes: list[str]) -> list[Entry]:
    """A DICOM folder counts as one file, named by the folder if that tells, and else by its description."""
    if not any(dicom.is_dicom(folder / file) for file in files):
        return []
    if parts and names.role(folder.name):
        return [Entry(Source(folder), parts[:-1], folder.name)]
    try:
        described = dicom.describe(folder)
    except SubjectError as error:
        notes.append(str(error))
        return []
    if parts and len(described) == 1:
        return [Entry(Source(folder), parts[:-1], f"{folder.name}_{text}") for text in described.values()]
    return [Entry(Source(folder, series=number), parts, text) for number, text in described.items()]


def _is_our_output(folder: Path, entries: list[Entry]) -> bool:
    """Whether the folder holds our maps and nothing else, even if the run that wrote them was killed."""
    maps = [_OUR_MAP.fullmatch(entry.name) for entry in entries]
    if not all(maps):
        return False
    return folder.parent.name == "subjects" or any(match and not match[1] for match in maps)


@dataclass(frozen=True)
class _Description:
    """The `dataset.json` of the Decathlon or of nnU-Net."""

    roles: dict[int, str]
    ignore: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> "_Description | None":
        if not any(path.parent.glob("imagesT[rs]")):
            return None
        try:
            stated = json.loads(path.read_bytes())
            channels = stated.get("channel_names") or stated["modality"]
            roles = {int(index): names.role(name) or names.OTHER for index, name in channels.items()}
            ignore = stated.get("labels", {}).get("ignore")
            return cls(roles, () if ignore is None else (int(ignore),))
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise StudyError(
                f"{path} does not give the order of the channels ({error!r}). "
                'It needs, for example, "channel_names": {"0": "FLAIR", "1": "T1"}.'
            ) from error

    def apply(self, entry: Entry) -> list[Entry]:
        path, kind, above = entry.source.path, entry.folders[-1:], entry.folders[:-1]
        if kind in {("labelsTr",), ("labelsTs",)}:
            return [Entry(Source(path, ignore=self.ignore), above, entry.name, names.LESION_MASK)]
        if kind not in {("imagesTr",), ("imagesTs",)}:
            return [entry]
        if (single := _CHANNEL_FILE.fullmatch(entry.name)) and int(single[2]) in self.roles:
            return [Entry(entry.source, above, single[1], self.roles[int(single[2])])]
        return [
            Entry(Source(path, channel if len(self.roles) > 1 else None), above, entry.name, role)
            for channel, role in self.roles.items()
            if role in CONTRASTS
        ]
