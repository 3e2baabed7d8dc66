"""DICOM series folders, through dcm2niix. Its output exists only while it is being read."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rvae_mri.errors import SubjectError

_NAME = re.compile(r"[^.]+|.*\.(?:dcm|dicom|ima|\d+)", re.IGNORECASE)
_SCRATCH_PREFIX = "rvae-mri-dicom-"


def is_dicom(file: Path) -> bool:
    """Whether the file is named as scanners name slices and starts as the standard says."""
    if not _NAME.fullmatch(file.name) or file.name.upper() == "DICOMDIR":
        return False
    try:
        with file.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return file.suffix.lower() == ".dcm"  # reported when the series is read


def describe(folder: Path) -> dict[int, str]:
    """The description of each series in the folder, by series number."""
    with _dcm2niix(folder, "-b", "o") as output:
        sidecars = [json.loads(file.read_text("utf-8", "replace"), strict=False) for file in output]
    return {
        sidecar.get("SeriesNumber", 0): sidecar.get("SeriesDescription") or sidecar.get("ProtocolName", "")
        for sidecar in sidecars
    }


@contextmanager
def converted(folder: Path, series: int | None) -> Iterator[Path]:
    """The series as a NIfTI file that is deleted when the block ends."""
    with _dcm2niix(folder, "-b", "n", "-z", "n") as output:
        images = [file for file in output if file.suffix == ".nii"]
        wanted = [file for file in images if series is None or file.name.startswith(f"{series}-")]
        if any("_Eq" in file.name for file in wanted):
            raise SubjectError(f"{folder} has unevenly spaced slices: some are missing. Export it again.")
        if len(wanted) != 1:
            raise SubjectError(
                f"{folder} does not give one image{'' if series is None else f' for series {series}'}, but: "
                f"{', '.join(file.stem for file in images)}. Pick a series in a manifest by adding #series=N "
                "to the path, or convert the folder with dcm2niix and keep the right file."
            )
        yield wanted[0]


@contextmanager
def _dcm2niix(folder: Path, *options: str) -> Iterator[list[Path]]:
    try:
        import dcm2niix
    except ImportError as error:
        raise SubjectError(f"{folder} is DICOM, which needs: pip install 'rvae-mri[dicom]'") from error
    with _scratch() as scratch:
        # Ignore the user's defaults file, stay out of subfolders, and name files by series.
        command = [dcm2niix.bin, "-g", "i", "-d", "0", "-f", "%s-%d", *options, "-o", str(scratch)]
        run = subprocess.run([*command, folder.absolute()], capture_output=True, text=True, errors="replace")
        output = sorted(scratch.iterdir())
        if run.returncode or not output:
            said = [line for line in (run.stdout + run.stderr).splitlines() if re.match("Error|Warn", line)]
            raise SubjectError(
                f"{folder} is not a readable DICOM series. dcm2niix says: {' '.join(said[:2])}"
            )
        yield output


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
