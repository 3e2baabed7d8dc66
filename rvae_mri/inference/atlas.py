"""Naming where a lesion lies, from a label image that the user supplies."""

import csv
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.geometry import Array, Volume
from rvae_mri.study import Source, read_volume

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Atlas:
    """Whole-number labels, 0 for none. A label without a name is called by its number."""

    labels: Volume
    names: dict[int, str] = field(default_factory=dict)

    @cached_property
    def regions(self) -> list[str]:
        """Every name that `count` can give, once."""
        labels = np.unique(self.labels.data)
        return list(dict.fromkeys(map(self._name, [*labels[labels > 0].tolist(), 0])))

    def count(self, points_mm: Array) -> Counter[str]:
        """How many of the (N, 3) template positions lie in each region."""
        voxels = np.rint(apply_affine(np.linalg.inv(self.labels.affine), points_mm)).astype(int)
        inside = ((voxels >= 0) & (voxels < self.labels.data.shape)).all(1)
        labels, numbers = np.unique(self.labels.data[*voxels.T * inside] * inside, return_counts=True)
        counts: Counter[str] = Counter()
        for label, number in zip(labels.tolist(), numbers.tolist(), strict=True):
            counts[self._name(label)] += number
        return counts

    def _name(self, label: int) -> str:
        return (self.names.get(label) or str(label)) if label > 0 else NO_LABEL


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
