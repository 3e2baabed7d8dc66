"""Listing the images below a folder."""

import errno
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rvae_mri.errors import SubjectError
from rvae_mri.study import dicom, names
from rvae_mri.study.entries import Description, Entry, Gap
from rvae_mri.study.source import IMAGE_SUFFIX, Source

MARKER = ".rvae-mri"
"""A file in each folder that this tool writes, which lists what the folder was used for."""

_CLUTTER = {"__macosx", "@eadir", "lost+found", "$recycle.bin", "system volume information"}
_NOT_ANATOMY = {"sourcedata", "func", "fmap"}
_USES_WITHOUT_SCANS = {"results", "model"}
_OUR_FOLDERS = {"subjects", "model", "cache"}
_OUR_MAP = re.compile(r".*_(?:(mask|mask_edited)|heatmap|reconstruction|region|kinds|filled)")
_OUR_COHORT_MAP = re.compile(r"lesion_(?:frequency|coverage)_mni")
_FOREIGN_SUFFIX = re.compile(r"\.(?:(?:mnc|mif|brik|gipl)(?:\.gz)?|mgh|mhd|nhdr|par)$", re.IGNORECASE)
_FILE_SUFFIX = re.compile(r"\.(?:[a-z]{2,4}|IMA|DCM)$")
_EQUALISED = re.compile(r"(.+)_Eq_\d+")


@dataclass
class Listing:
    """The images in a fixed order, the folders that gave none, and what was passed over."""

    entries: list[Entry] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: set[str] = field(default_factory=set)


def list_images(root: Path) -> Listing:
    listing = Listing()
    listing.entries = list(_walk(root, (), frozenset(), listing))
    if listing.skipped:
        listing.notes.append(f"Skipped the folders named {', '.join(sorted(listing.skipped))}.")
    return listing


def _walk(folder: Path, parts: tuple[str, ...], above: frozenset[int], listing: Listing) -> Iterator[Entry]:
    try:
        status = folder.stat()
        if (identity := hash((status.st_dev, status.st_ino))) in above:  # a link back up the tree
            return
        files, folders, uses = _contents(folder)
    except OSError as error:
        _report(error, parts, listing)
        return
    if uses and uses <= _USES_WITHOUT_SCANS:
        folders = [name for name in folders if name not in _OUR_FOLDERS]
    elif uses is not None and parts:
        listing.notes.append(f"Skipped {'/'.join(parts)}: rvae-mri wrote it, as its file {MARKER} says.")
        return
    entries = _images(folder, parts, files)
    if entries and _is_our_output(folder, entries):
        return
    yield from (entry for entry in entries if not _OUR_COHORT_MAP.fullmatch(entry.name))
    series = _series(folder, parts, files, entries, listing)
    yield from series or []
    if parts and not (entries or folders or uses) and series is None:
        cause = "holds no image." if files else "is empty."
        listing.gaps.append(Gap(parts, cause, blocked=False, has_files=bool(files)))
    stated = Description.read(folder / "dataset.json") if "dataset.json" in files else None
    for name in folders:
        if name.lower() in _NOT_ANATOMY:
            listing.skipped.add(name)
            continue
        for entry in _walk(folder / name, (*parts, name), above | {identity}, listing):
            yield from stated.apply(entry) if stated else [entry]


def _contents(folder: Path) -> tuple[list[str], list[str], set[str] | None]:
    """The visible files and folders, and the uses that this tool has marked the folder for."""
    with os.scandir(folder) as listing:
        children = sorted((child.name, _is_folder(child)) for child in listing)
    marked = (MARKER, False) in children
    uses = set((folder / MARKER).read_text("utf-8", "replace").split()) if marked else None
    visible = [child for child in children if child[0][0] != "." and child[0].lower() not in _CLUTTER]
    files, folders = ([name for name, is_folder in visible if is_folder == kind] for kind in (False, True))
    return files, folders, uses


def _is_folder(child: os.DirEntry[str]) -> bool:
    """A link that leads nowhere is taken for a folder, unless it is named like a file."""
    if child.is_symlink() and not os.path.exists(child):  # noqa: PTH110  Path.exists raises if access is denied
        return not (IMAGE_SUFFIX.search(child.name) or _FILE_SUFFIX.search(child.name))
    return child.is_dir()


def _report(error: OSError, parts: tuple[str, ...], listing: Listing) -> None:
    if error.errno == errno.ELOOP:
        listing.notes.append(f"Skipped {'/'.join(parts)}: it is a link to itself.")
    elif isinstance(error, FileNotFoundError):
        listing.gaps.append(Gap(parts, "is a link that leads nowhere. Is its disk mounted?"))
    else:
        listing.gaps.append(Gap(parts, f"cannot be read: {error.strerror}."))


def _images(folder: Path, parts: tuple[str, ...], files: list[str]) -> list[Entry]:
    present = {file.lower() for file in files}
    entries = []
    for file in files:
        if suffix := IMAGE_SUFFIX.search(file):
            stem, end = file[: suffix.start()], suffix[0].lower()
            if "img" not in end or stem.lower() + end.replace("img", "hdr") not in present:
                entries.append(Entry(Source(folder / file), parts, stem))
        elif suffix := _FOREIGN_SUFFIX.search(file):
            why = "this format is not read, so convert it to NIfTI"
            entries.append(Entry(Source(folder / file), parts, file[: suffix.start()], unusable=why))
    return _equalised(entries)


def _equalised(entries: list[Entry]) -> list[Entry]:
    """dcm2niix writes uneven slices as they are, and again, evenly spaced, as NAME_Eq_1."""
    even = {entry: match[1] for entry in entries if (match := _EQUALISED.fullmatch(entry.name))}
    why = "its slices are uneven, and dcm2niix's equalised copy is there"
    return [
        replace(entry, unusable=why)
        if entry.name in even.values()
        else replace(entry, name=even.get(entry, entry.name))
        for entry in entries
    ]


def _series(
    folder: Path, parts: tuple[str, ...], files: list[str], images: list[Entry], listing: Listing
) -> list[Entry] | None:
    """A DICOM folder counts as one file, named by the folder if that tells, and else by its description."""
    if not any(dicom.is_dicom(folder / file) for file in files):
        return None
    if any(names.role(image.name) not in names.MASKS for image in images):
        return [
            replace(images[0], source=Source(folder), unusable="its DICOM files lie beside converted ones")
        ]
    if parts and names.role(folder.name):
        return [Entry(Source(folder), parts[:-1], folder.name)]
    try:
        described, fault = dicom.describe(folder)
    except SubjectError as error:
        listing.gaps.append(Gap(parts, str(error).removeprefix(f"{folder} ")))
        return []
    if fault:
        listing.notes.append(f"Left out a damaged series of {'/'.join(parts) or folder.name}. {fault}")
    if parts and len(described) == 1 and not (fault or images):
        return [Entry(Source(folder), parts[:-1], f"{folder.name}_{text}") for text in described.values()]
    return [Entry(Source(folder, series=number), parts, text) for number, text in described.items()]


def _is_our_output(folder: Path, entries: list[Entry]) -> bool:
    """Whether the folder holds our maps and nothing else, even if the run that wrote them was killed."""
    maps = [_OUR_MAP.fullmatch(entry.name) for entry in entries]
    if not all(maps):
        return False
    return folder.parent.name == "subjects" or any(match and not match[1] for match in maps)
