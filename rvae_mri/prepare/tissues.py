"""What the template holds at each place, at 2 mm, as tensors."""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import grid_sample

from rvae_mri.prepare.scan import filled
from rvae_mri.prepare.template import load_template

CELL_MM = 2.0
_IN_THE_VENTRICLES_MM = ((-8, 4, 18), (8, 4, 18))
_LOADING = threading.Lock()


class Tissues(NamedTuple):
    """The first three are probabilities, which add up to 1 inside the brain and to 0 outside."""

    grey: Tensor
    white: Tensor
    fluid: Tensor
    depth_mm: Tensor
    """Below the brain's surface; negative outside."""
    ventricle_mm: Tensor
    """From the lateral ventricles; 0 inside them."""


def tissues_at(positions_mm: Tensor) -> Tissues:
    """At (3, ...) template positions."""
    return Tissues(*look_up(template_maps(positions_mm.device), positions_mm))


def depth_at(positions_mm: Tensor) -> Tensor:
    return look_up(template_maps(positions_mm.device)[3:4], positions_mm)[0]


def template_maps(device: torch.device) -> Tensor:
    """(5, X, Y, Z), in the order of `Tissues`."""
    with _LOADING:
        return _template_maps(device)


def look_up(maps: Tensor, positions_mm: Tensor) -> Tensor:
    """Interpolate maps that lie on the lattice of `template_maps`.

    Only the 2-D `grid_sample` is vectorised on a CPU, so the sagittal slices are laid end to end as one
    image, and the two beside each position are blended.
    """
    first_mm, (slices, rows, columns) = load_template("t1").affine[:3, 3], maps.shape[1:]
    x, y, z = ((positions_mm[i] - first_mm[i]).div_(CELL_MM) for i in range(3))
    left = x.clamp_(0, slices - 1).floor().clamp_(max=slices - 2)
    row = y.clamp_(0, rows - 1).add_(left, alpha=rows)
    at = torch.stack([z.mul_(2 / (columns - 1)), row.mul_(2 / ((slices - 1) * rows - 1))], -1).sub_(1)
    before, after = (
        grid_sample(side.flatten(1, 2)[None], at.view(1, 1, -1, 2), padding_mode="border", align_corners=True)
        for side in (maps[:, :-1], maps[:, 1:])
    )
    return before.lerp_(after, x.sub_(left).flatten()).view(len(maps), *positions_mm.shape[1:])


@cache
def _template_maps(device: torch.device) -> Tensor:
    t1 = load_template("t1")
    outline, grey, white = map(
        _halved, (t1.data > 0, load_template("grey").data, load_template("white").data)
    )
    brain = filled(outline > 0.5)
    outline[ndimage.binary_erosion(brain)] = 1
    inside, outside = (ndimage.distance_transform_edt(side, CELL_MM) for side in (brain, ~brain))
    depth_mm = np.where(brain, inside - CELL_MM / 2, CELL_MM / 2 - outside)
    fluid = np.clip(1 - grey - white, 0, 1)
    ventricles = _lateral_ventricles((fluid > 0.5) & (depth_mm > 14), t1.affine[:3, 3])
    maps = [grey * outline, white * outline, fluid * outline, depth_mm]
    maps.append(ndimage.distance_transform_edt(~ventricles, CELL_MM))
    return torch.from_numpy(np.stack(maps, dtype=np.float32)).to(device)


def _halved(fine: np.ndarray) -> np.ndarray:
    """Every other voxel, as the mean of the 27 around it."""
    data = np.pad(fine.astype(np.float32, copy=False), 1)
    for _ in range(3):
        data = np.moveaxis(data[..., :-2:2] + data[..., 1:-1:2] + data[..., 2::2], -1, 0)
    return np.ascontiguousarray(data / 27)


def _lateral_ventricles(deep_fluid: np.ndarray, first_mm: np.ndarray) -> np.ndarray:
    """They open into the cisterns only at the midline and below z = 0."""
    x, _, z = (CELL_MM * np.indices(deep_fluid.shape).T + first_mm).T
    labels, _ = ndimage.label(deep_fluid & (np.abs(x) >= 3) & (z > 0))
    seeds = ((np.array(_IN_THE_VENTRICLES_MM) - first_mm) / CELL_MM).astype(int)
    return np.isin(labels, labels[*seeds.T])
