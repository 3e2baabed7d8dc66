"""Where one image is stored."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from rvae_mri.errors import SubjectError
from rvae_mri.files import digest, file_digest
from rvae_mri.study.spool import ScanSpool

IMAGE_SUFFIX = re.compile(r"\.(?:(?:nii|hdr|img)(?:\.gz)?|mha|nrrd|mgz)$", re.IGNORECASE)
_PAIR_SUFFIX = re.compile(r"\.(?:hdr|img)(\.gz)?$", re.IGNORECASE)
_CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file systems


@dataclass(frozen=True)
class Source:
    """An image file or a DICOM folder.

    `channel` picks a volume of a 4-D image, counting from 0. `series` picks a series number in a DICOM folder
    that holds several. `ignore` lists the labels of a lesion mask that are left out of scoring.
    `content` is an uncompressed NIfTI file in memory, for which `path` is only a name. With a `spool`,
    the voxels are decoded only once.
    """

    path: Path
    channel: int | None = None
    series: int | None = None
    ignore: tuple[int, ...] = ()
    content: bytes = field(default=b"", repr=False)
    spool: ScanSpool | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        """The file's name, and which part of it is meant."""
        parts = {"channel": self.channel, "series": self.series}
        return self.path.name + "".join(f"#{key}={n}" for key, n in parts.items() if n is not None)

    def files(self) -> list[Path]:
        """Every file that the image is read from."""
        if self.path.is_dir():
            visible = (file for file in self.path.iterdir() if file.is_file() and file.name[0] != ".")
            return sorted(file for file in visible if not IMAGE_SUFFIX.search(file.name))
        if pair := _PAIR_SUFFIX.search(self.path.name):
            stem, gz = self.path.name[: pair.start()], pair[1] or ""
            case = str.upper if pair[0].isupper() else str.lower
            ends = (f".hdr{gz}", f".img{gz}", ".mat")
            header, voxels, geometry = (self.path.with_name(stem + case(end)) for end in ends)
            return [header, voxels, geometry] if geometry.exists() else [header, voxels]
        return [self.path]

    def digest(self) -> str:
        """A key that changes with the contents, and not with the name or place."""
        with explained(self.path):
            held = [hashlib.sha256(self.content).hexdigest()] if self.content else []
            contents = held or sorted(_digest_once(file) for file in self.files())
        return digest(contents, self.channel, self.series, self.ignore)


def _digest_once(file: Path) -> str:
    """A file is read again only if it has changed, or is so new that a change might not show in its times."""
    status = file.stat()
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS:
        return file_digest(file)
    return _remembered(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=2**17)
def _remembered(file: Path, *state: int) -> str:
    return file_digest(file)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the system's failure to read `path` into a message about that file."""
    try:
        yield
    except FileNotFoundError as error:
        missing = Path(error.filename or path)
        if missing.is_symlink():
            raise SubjectError(
                f"{missing} is a link whose content is not fetched. In a DataLad data set, run `datalad get`."
            ) from error
        raise SubjectError(f"{missing} does not exist.") from error
    except OSError as error:
        raise SubjectError(f"{path} cannot be read: {error.strerror or error}.") from error
