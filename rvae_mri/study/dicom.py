"""DICOM series folders, through dcm2niix. No file of its output outlives the conversion."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from isal import igzip

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.study import names
from rvae_mri.study.source import Source
from rvae_mri.study.spool import Spool

_NAME = re.compile(r"[^.]+|.*\.(?:dcm|dicom|ima|\d+)", re.IGNORECASE)
_SCRATCH_PREFIX = "rvae-mri-dicom-"
_SOME_SERIES_FAILED = 8  # dcm2niix's exit status
_UNEVEN = re.compile(r"Interslice distance varies.*?Convert \d+ DICOM as (.*?) \(\d+x", re.DOTALL)


@dataclass(frozen=True)
class _Output:
    """The files that dcm2niix wrote, the names of those with gaps, and its complaint if a series failed."""

    files: list[Path]
    uneven: set[str]
    fault: str


_spool = Spool()


def is_dicom(file: Path) -> bool:
    """Whether the file is named as scanners name slices and starts as the standard says."""
    if not _NAME.fullmatch(file.name) or file.name.upper() == "DICOMDIR":
        return False
    try:
        with file.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return file.suffix.lower() == ".dcm"  # reported when the series is read


def describe(folder: Path) -> tuple[dict[int, str], str]:
    """The description of each readable series in the folder, by number, and what is wrong with the rest."""
    with _dcm2niix(folder, "-b", "o") as output:
        sidecars = [json.loads(file.read_text("utf-8", "replace"), strict=False) for file in output.files]
    described = {
        sidecar.get("SeriesNumber", 0): sidecar.get("SeriesDescription") or sidecar.get("ProtocolName", "")
        for sidecar in sidecars
    }
    return described, output.fault


def converted(folder: Path, series: int | None) -> bytes:
    """The series as a compressed NIfTI file. One conversion serves the folder's other scans as well."""
    contents = Source(folder).digest()
    if packed := _spool.get((contents, series)):
        return packed
    with _dcm2niix(folder, "-b", "n", "-z", "n") as output:
        wanted = _only_image(folder, output, series)
        packed = igzip.compress(wanted.read_bytes(), 1)
        _spool.put((contents, series), packed)
        for file in output.files:
            number, _, description = file.stem.partition("-")
            if file != wanted and number.isdigit() and names.role(description) in CONTRASTS:
                with suppress(SubjectError):
                    other = _only_image(folder, output, int(number))
                    _spool.put((contents, int(number)), igzip.compress(other.read_bytes(), 1))
    return packed


def _only_image(folder: Path, output: _Output, series: int | None) -> Path:
    images = [file for file in output.files if file.suffix == ".nii"]
    wanted = [file for file in images if series is None or file.name.startswith(f"{series}-")]
    if any(file.stem in output.uneven or "_Eq" in file.name for file in wanted):
        raise SubjectError(f"{folder} has unevenly spaced slices: some are missing. Export it again.")
    if output.fault and (series is None or not wanted):
        raise SubjectError(_unreadable(folder, output.fault))
    if len(wanted) != 1:
        raise SubjectError(
            f"{folder} does not give one image{'' if series is None else f' for series {series}'}, but: "
            f"{', '.join(file.stem for file in images)}. Pick a series in a manifest by adding #series=N "
            "to the path, or convert the folder with dcm2niix and keep the right file."
        )
    return wanted[0]


def _unreadable(folder: Path, fault: str) -> str:
    return f"{folder} is not a readable DICOM series. {fault}"


@contextmanager
def _dcm2niix(folder: Path, *options: str) -> Iterator[_Output]:
    try:
        import dcm2niix
    except ImportError as error:
        raise SubjectError(f"{folder} is DICOM, which needs: pip install 'rvae-mri[dicom]'") from error
    with _scratch() as scratch:
        # Ignore the user's defaults file, stay out of subfolders, and name files by series.
        command = [dcm2niix.bin, "-g", "i", "-d", "0", "-f", "%s-%d", *options, "-o", str(scratch)]
        run = subprocess.run([*command, folder.absolute()], capture_output=True, text=True, errors="replace")
        output = sorted(scratch.iterdir())
        said = [line for line in (run.stdout + run.stderr).splitlines() if re.match("Error|Warn", line)]
        fault = f"dcm2niix says: {' '.join(said[:2])}".replace(f"{folder.absolute()}{os.sep}", "")
        if run.returncode not in (0, _SOME_SERIES_FAILED) or not output:
            raise SubjectError(_unreadable(folder, fault))
        uneven = {Path(name).name for name in _UNEVEN.findall(run.stdout)}
        yield _Output(output, uneven, fault if run.returncode else "")


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private temporary folder, locked while in use. Unlocked ones are a killed run's, and are deleted."""
    from filelock import FileLock

    for left in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/output"):
        with suppress(OSError), FileLock(left.with_name("lock"), blocking=False):
            shutil.rmtree(left.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, "lock")),
    ):
        (output := Path(folder, "output")).mkdir()
        yield output
