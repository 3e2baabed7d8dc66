"""What the parts share: the options, and the studies that they make in the work folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Grid, Volume
from rvae_mri.resample import resample
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import Source, Subject, load_study, read_volume, write_volume

Row = dict[str, Any]

KINDS = ("1mm", "thick", "raw")
SLICE_MM = 5


@dataclass(frozen=True)
class Bench:
    """`steps` is how long a command trains, or None for the preset's own schedule.

    Without `data`, the stripped studies are synthetic, with voxels of `synthetic_mm`.
    """

    work: Path
    data: Path | None
    device: str
    steps: int | None
    synthetic_mm: float

    def study(self, kind: str, count: int) -> Path:
        """`count` subjects, made by repeating a few. The copies differ, so that no cache can tell."""
        folder = self.work / f"{kind}-{count}"
        if not folder.exists():
            originals = sorted(self._originals(kind).iterdir())
            for number in range(count):
                _copy(originals[number % len(originals)], folder / f"{number:04}", number)
        return folder

    def _originals(self, kind: str) -> Path:
        folder = self.work / f"{kind}-originals"
        if not folder.exists():
            for subject in load_study(self._source(kind)):
                _write(subject, folder / subject.id, thick=kind == "thick")
        return folder

    def _source(self, kind: str) -> Path:
        if self.data:
            return self.data / ("raw_heads" if kind == "raw" else "glioma_1mm")
        if kind == "raw":
            raise SettingsError("There are no synthetic raw heads: give --data.")
        write_cohort(self.work / "synthetic", subjects=3, spacing_mm=self.synthetic_mm)
        return self.work / "synthetic"


def _write(subject: Subject, folder: Path, *, thick: bool) -> None:
    """Files that need no change keep their own bytes, since reading them is part of what is timed."""
    folder.mkdir(parents=True)
    masks = {"lesion_mask": subject.lesion_mask} if subject.lesion_mask else {}
    for name, source in (subject.images | masks).items():
        path = folder / f"{name}.nii.gz"
        if source.path.name.endswith(".nii.gz") and not thick:
            path.write_bytes(source.path.read_bytes())
        else:
            write_volume(path, _thickened(source, name in masks) if thick else read_volume(source))


def _thickened(source: Source, is_mask: bool) -> Volume:
    volume = read_volume(source)
    factor = SLICE_MM / volume.grid.spacing_mm[2]
    shape = (*volume.data.shape[:2], int(volume.data.shape[2] / factor))
    grid = Grid(shape, volume.affine @ np.diag([1, 1, factor, 1]))
    return Volume(resample(volume, grid, nearest=is_mask), grid.affine)


def _copy(original: Path, folder: Path, number: int) -> None:
    """The FLAIR gets the copy's number as the time in its gzip header. The other files are links."""
    folder.mkdir(parents=True)
    for path in original.iterdir():
        if path.name == "flair.nii.gz":
            content = path.read_bytes()
            (folder / path.name).write_bytes(content[:4] + number.to_bytes(4, "little") + content[8:])
        else:
            (folder / path.name).hardlink_to(path)
