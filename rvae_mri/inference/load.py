"""What the tables say of a mask: its separate lesions, and its volume by kind and by region."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Side = Literal["left", "right", "both", ""]


@dataclass(frozen=True)
class Lesion:
    """One 26-connected piece of a mask. `kind`, `zone` and `region` are those of most of its voxels.

    `centre_mm` is its centre of mass in the scan's RAS+ coordinates, and `mni_mm` in the template's.
    """

    volume_ml: float
    centre_mm: tuple[float, float, float]
    side: Side
    peak_score: float
    region: str = ""
    region_shares: str = ""
    kind: str = ""
    zone: str = ""
    mni_mm: tuple[float, float, float] | None = None


class RegionLoad(NamedTuple):
    source: Literal["zones", "atlas"]
    region: str
    side: Side
    volume_ml: float


class Load(NamedTuple):
    lesions: tuple[Lesion, ...]
    """Largest first."""
    kinds_ml: dict[str, float]
    regions: tuple[RegionLoad, ...]
    """Every region, with lesion in it or not. Those of each source add up to the whole."""
