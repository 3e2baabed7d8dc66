"""Separate lesions in a mask, and what a table says of each."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.inference.atlas import Atlas

Side = Literal["left", "right", "both"]

BOTH_SIDES_SHARE = 0.2
LARGEST_HEAD_TURN_DEGREES = 20


@dataclass(frozen=True)
class Lesion:
    """One 26-connected piece of a mask. `centre_mm` is its centre of mass in RAS+ world coordinates."""

    volume_ml: float
    centre_mm: tuple[float, float, float]
    side: Side
    peak_score: float
    region: str = ""


def label_lesions(mask: Array) -> tuple[Array, int]:
    """Number the 26-connected pieces from 1, and count them."""
    return ndimage.label(mask, np.ones((3, 3, 3)))


def find_lesions(mask: Volume, heatmap: Volume, region: Volume, atlas: Atlas | None = None) -> list[Lesion]:
    """The mask's lesions, largest first. Sides are those of the brain that `region` outlines."""
    box = bounding_box(mask.data)
    labels, count = label_lesions(mask.data[box])
    if count == 0:
        return []
    where = np.nonzero(labels)
    order = np.argsort(labels[where], kind="stable")
    ends = np.cumsum(np.bincount(labels[where])[1:-1])
    points = apply_affine(mask.affine, np.transpose(where)[order] + [axis.start for axis in box])
    scores = heatmap.data[box][where][order]
    centre, rightward = midline(region)
    voxel_ml = mask.grid.voxel_ml
    lesions = [
        Lesion(
            volume_ml=len(piece) * voxel_ml,
            centre_mm=tuple(piece.mean(0).tolist()),
            side=_side((piece - centre) @ rightward),
            peak_score=float(score.max()),
            region=atlas.region_of(piece) if atlas else "",
        )
        for piece, score in zip(np.split(points, ends), np.split(scores, ends), strict=True)
    ]
    return sorted(lesions, key=lambda lesion: (-lesion.volume_ml, lesion.centre_mm))


def midline(region: Volume) -> tuple[Array, Array]:
    """A point on the plane between the hemispheres, and the plane's normal towards the subject's right.

    The world's x = 0 is seldom that plane: it lies at the scanner's isocentre or at a corner of the image.
    A brain is longer than it is wide, so its short axial axis shows how the head was turned.
    """
    step = np.maximum(3 // region.grid.spacing_mm, 1).astype(int)
    voxels = np.argwhere(region.data[:: step[0], :: step[1], :: step[2]]) * step
    points = apply_affine(region.affine, voxels if len(voxels) > 1000 else np.argwhere(region.data))
    centre = points.mean(0)
    axial = (points - centre)[:, :2]
    x, y = np.linalg.eigh(axial.T @ axial)[1][:, 0]
    if abs(x) < np.cos(np.radians(LARGEST_HEAD_TURN_DEGREES)):
        x, y = 1, 0
    return centre, np.array([x, y, 0.0]) * np.sign(x)


def _side(distances_mm: Array) -> Side:
    right = float(np.mean(distances_mm > 0))
    if min(right, 1 - right) >= BOTH_SIDES_SHARE:
        return "both"
    return "right" if right > 0.5 else "left"
