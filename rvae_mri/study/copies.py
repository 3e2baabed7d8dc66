"""One image in two roles, or under two ids: as the same file, a link, or a copy, compressed or not."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from rvae_mri.study.formats import gzip_trailer, unpacked
from rvae_mri.study.grouping import group_by
from rvae_mri.study.source import Source
from rvae_mri.study.subjects import Subject

_BLOCK = 1 << 16
_GZIP_TIME_ENDS = 8  # the bytes up to here say when a file was packed
_UNREADABLE: tuple[Any, ...] = (OSError, EOFError, zlib_ng.error)  # reported when the image is read


def with_roles_checked(subject: Subject) -> Subject:
    """Which of two roles is the true one is not guessed. A stripped scan may serve as its own brain mask."""
    problems = [
        f"The {first} ({one.name}) and the {second} ({other.name}) are the same image. Correct one of them."
        for (first, one), (second, other) in combinations(subject.images.items(), 2)
        if is_same_image(one, other)
    ]
    if mask := subject.lesion_mask:
        if subject.brain_mask and is_same_image(mask, subject.brain_mask):
            problems.append(f"The lesion mask ({mask.name}) is also the brain mask. Correct one of them.")
        elif twin := next((name for name, scan in subject.images.items() if is_same_image(mask, scan)), None):
            note = f"Not scored. The lesion mask ({mask.name}) is the same image as the {twin}."
            subject = replace(subject, lesion_mask=None, notes=(*subject.notes, note))
    return replace(subject, problems=(*subject.problems, *problems))


def twins(subjects: list[Subject]) -> list[list[str]]:
    """The ids of subjects whose first scans are copies of one file."""
    scans = {subject.id: next(iter(subject.images.values())) for subject in subjects if subject.images}
    alike = group_by(scans, lambda name: _sample(scans[name]))
    groups = [
        [first, *(name for name in rest if is_same_image(scans[first], scans[name]))]
        for first, *rest in alike.values()
    ]
    return [group for group in groups if len(group) > 1]


def is_same_image(one: Source, other: Source) -> bool:
    """Different images nearly always differ in gzip's checksum or in their first blocks."""
    if (one.channel or 0, one.series) != (other.channel or 0, other.series):
        return False
    try:
        files = one.files(), other.files()
        return 0 < len(files[0]) == len(files[1]) and all(map(_same_bytes, *files))
    except _UNREADABLE:
        return False


def _same_bytes(one: Path, other: Path) -> bool:
    trailers = gzip_trailer(one), gzip_trailer(other)
    if not one.stat().st_size or (all(trailers) and trailers[0] != trailers[1]):
        return False
    if all(trailers) and one.read_bytes()[_GZIP_TIME_ENDS:] == other.read_bytes()[_GZIP_TIME_ENDS:]:
        return True
    with unpacked(one) as first, unpacked(other) as second:
        while (block := first.read(_BLOCK)) == second.read(_BLOCK):
            if not block:
                return True
    return False


def _sample(source: Source) -> object:
    """Equal for copies, and quick."""
    try:
        files = source.files()
        file = max(files[len(files) // 2 :][:2], key=lambda path: path.stat().st_size)
        with file.open("rb") as stream:
            stream.seek(file.stat().st_size // 2)
            return source.channel, source.series, gzip_trailer(file) or hash(stream.read(_BLOCK))
    except (OSError, ValueError):
        return source
