"""Splitting a mask into its lesions, and measuring them."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.inference.atlas import NO_LABEL, Atlas
from rvae_mri.inference.load import Lesion, Load, RegionLoad, Side
from rvae_mri.inference.mask import KINDS
from rvae_mri.inference.places import ZONES, Places

BOTH_SIDES_SHARE = 0.2


class _Voxels(NamedTuple):
    """Of a mask, or of one lesion: a row a voxel."""

    world_mm: Array
    template_mm: Array
    score: Array
    kind: Array
    zone: Array

    def part(self, rows: Array) -> "_Voxels":
        return _Voxels(*(column[rows] for column in self))


def label_lesions(mask: Array) -> tuple[Array, int]:
    """Number the 26-connected pieces from 1, and count them."""
    return ndimage.label(mask, np.ones((3, 3, 3)))


def measure_load(
    kinds: Volume, heatmap: Volume, places: Places, atlas: Atlas | None = None, *, sided: bool = True
) -> Load:
    """`kinds` is the mask, with each voxel's kind. `sided` says whether left and right are known."""
    box, voxel_ml = bounding_box(kinds.data), kinds.grid.voxel_ml
    labels, count = label_lesions(kinds.data[box])
    where = np.nonzero(labels)
    world_mm = apply_affine(kinds.affine, np.transpose(where) + np.array([axis.start for axis in box]))
    voxels = _Voxels(
        world_mm,
        places.anatomy.to_template(world_mm),
        heatmap.data[box][where],
        kinds.data[box][where],
        places.zones_at(world_mm),
    )
    ends = np.cumsum(np.bincount(labels[where])[1:])
    pieces = np.split(np.argsort(labels[where], kind="stable"), ends)[:count]
    lesions = (_lesion(voxels.part(rows), voxel_ml, atlas, sided) for rows in pieces)
    return Load(
        tuple(sorted(lesions, key=lambda lesion: (-lesion.volume_ml, lesion.centre_mm))),
        {name: int(np.count_nonzero(voxels.kind == kind)) * voxel_ml for kind, name in KINDS.items()},
        _regions(voxels, voxel_ml, atlas, sided),
    )


def _lesion(voxels: _Voxels, voxel_ml: float, atlas: Atlas | None, sided: bool) -> Lesion:
    count = len(voxels.score)
    shares = atlas.count(voxels.template_mm).most_common() if atlas else []
    return Lesion(
        volume_ml=count * voxel_ml,
        centre_mm=tuple(voxels.world_mm.mean(0).tolist()),
        side=_side(voxels.template_mm[:, 0]) if sided else "",
        peak_score=float(voxels.score.max()),
        region=shares[0][0] if shares and shares[0][0] != NO_LABEL else "",
        region_shares="; ".join(f"{name}: {100 * number / count:.3g}%" for name, number in shares),
        kind=KINDS[int(np.bincount(voxels.kind).argmax())],
        zone=ZONES[int(np.bincount(voxels.zone).argmax())],
        mni_mm=tuple(voxels.template_mm.mean(0).tolist()),
    )


def _regions(voxels: _Voxels, voxel_ml: float, atlas: Atlas | None, sided: bool) -> tuple[RegionLoad, ...]:
    right = voxels.template_mm[:, 0] > 0
    sides: dict[Side, Array] = {"left": ~right, "right": right} if sided else {"": right | ~right}
    rows = [
        RegionLoad("zones", name, side, int(np.count_nonzero(voxels.zone[there] == zone)) * voxel_ml)
        for zone, name in ZONES.items()
        for side, there in sides.items()
    ]
    if atlas:
        counts = atlas.count(voxels.template_mm)
        rows += [RegionLoad("atlas", name, "", counts[name] * voxel_ml) for name in atlas.regions]
    return tuple(rows)


def _side(x_mm: Array) -> Side:
    right = float(np.mean(x_mm > 0))
    if min(right, 1 - right) >= BOTH_SIDES_SHARE:
        return "both"
    return "right" if right > 0.5 else "left"
