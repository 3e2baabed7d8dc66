"""Naming where a lesion lies, from a label image that the user supplies."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.geometry import Array, Volume
from rvae_mri.study import Source, read_volume


@dataclass(frozen=True)
class Atlas:
    """Whole-number labels, 0 for none. A label without a name is called by its number."""

    labels: Volume
    names: dict[int, str] = field(default_factory=dict)
    place: Callable[[Array], Array] = np.asarray

    def seen_from(self, subject_to_atlas: Callable[[Array], Array]) -> "Atlas":
        """The atlas in a subject's world, given what takes positions there to the atlas's world."""
        return Atlas(self.labels, self.names, subject_to_atlas)

    def region_of(self, points_mm: Array) -> str:
        """The region that holds most of the points, or "" if none holds any."""
        voxels = np.rint(apply_affine(np.linalg.inv(self.labels.affine), self.place(points_mm))).astype(int)
        voxels = voxels[((voxels >= 0) & (voxels < self.labels.data.shape)).all(1)]
        found = self.labels.data[tuple(voxels.T)]
        labels, counts = np.unique(found[found > 0], return_counts=True)
        if len(labels) == 0:
            return ""
        label = int(labels[counts.argmax()])
        return self.names.get(label, str(label))


def read_atlas(path: Path) -> Atlas:
    """Read a label image, and the names in the BIDS-style table beside it (`aal.nii.gz`, `aal.tsv`)."""
    try:
        volume = read_volume(Source(path))
    except SubjectError as error:
        raise SettingsError(f"Cannot use the atlas: {error}") from None
    values = np.nan_to_num(volume.data)
    labels = np.rint(values)
    if np.abs(values - labels).max() > 0.01:
        raise SettingsError(f"The atlas {path} holds fractions. Give an image of whole-number labels.")
    table = path.with_name(path.name.removesuffix(".gz")).with_suffix(".tsv")
    return Atlas(volume.holding(labels.astype(np.int32)), _read_names(table) if table.exists() else {})


def _read_names(table: Path) -> dict[int, str]:
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            return {
                int(row["index"]): row["name"] for row in csv.DictReader(file, delimiter="\t", restval="")
            }
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise SettingsError(
            f"Cannot read the atlas's names from {table} ({error!r}). "
            "It must be tab-separated UTF-8 with the columns `index` and `name`."
        ) from None
