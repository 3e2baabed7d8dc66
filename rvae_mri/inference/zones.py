"""The brain's four zones, from the subject's own ventricles and the template's cortex and tentorium."""

import threading
from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch
from nibabel.affines import apply_affine
from nibabel.gifti import GiftiImage
from scipy import ndimage
from torch import Tensor

from rvae_mri.geometry import Array, Grid, Volume, bounding_box
from rvae_mri.inference.places import ZONES
from rvae_mri.prepare.template import load_template
from rvae_mri.prepare.tissues import CELL_MM, Tissues, look_up, template_maps

PERIVENTRICULAR_MM = 10
JUXTACORTICAL_MM = 4
# Grey matter that is both this far from fsaverage's cortex and this deep belongs to the deep nuclei.
NUCLEI_MM = (4.5, 14)
# In the template, nothing infratentorial lies in front of this y or above this z.
POSTERIOR_FOSSA_MM = (-10, 2)
# The midbrain, which the surfaces cut across: its y and its top, then its half width and half length.
MIDBRAIN_MM = ((-24, -7), (17, 13))
_LOADING = threading.Lock()


def find_zones(grid: Grid, positions_mm: Tensor, ventricles: Tensor) -> Volume:
    """uint8, from each voxel's (3, ...) template position and whether it lies in a lateral ventricle."""
    with _LOADING:
        maps = _landmarks()
    cortex_mm, below_tentorium = look_up(maps, positions_mm.cpu()).numpy()
    near = _near(ventricles.cpu().numpy(), grid.spacing_mm)
    code = {name: number for number, name in ZONES.items()}
    rules = [
        (below_tentorium > 0.5, code["infratentorial"]),
        (near & (cortex_mm > CELL_MM / 2), code["periventricular"]),
        (cortex_mm <= JUXTACORTICAL_MM, code["juxtacortical"]),
    ]
    zones = np.select([where for where, _ in rules], [zone for _, zone in rules], code["deep"])
    return Volume(zones.astype(np.uint8), grid.affine)


def _near(ventricles: Array, spacing_mm: Array) -> Array:
    near = np.zeros_like(ventricles)
    if ventricles.any():
        box = bounding_box(ventricles, int(PERIVENTRICULAR_MM / spacing_mm.min()) + 1)
        near[box] = ndimage.distance_transform_edt(~ventricles[box], spacing_mm) <= PERIVENTRICULAR_MM
    return near


@cache
def _landmarks() -> Tensor:
    """On the lattice of `template_maps`: the distance from the cortex, and 1 below the tentorium."""
    tissues = Tissues(*template_maps(torch.device("cpu")))
    grey, depth_mm = tissues.grey.numpy(), tissues.depth_mm.numpy()
    affine = load_template("t1").affine * [CELL_MM, CELL_MM, CELL_MM, 1]
    cerebrum, ribbon = _fsaverage(Grid(grey.shape, affine))
    below = _below(cerebrum, depth_mm > 0, Grid(grey.shape, affine))
    outer = ndimage.distance_transform_edt(~ribbon, CELL_MM) < NUCLEI_MM[0]
    cortex = ((grey > 0.5) & (outer | (depth_mm < NUCLEI_MM[1]))) | (depth_mm < CELL_MM)
    cortex_mm = ndimage.distance_transform_edt(~cortex | below, CELL_MM)
    return torch.from_numpy(np.stack([cortex_mm, below], dtype=np.float32))


def _fsaverage(grid: Grid) -> tuple[Array, Array]:
    """The voxels on the pial surface, which closes each hemisphere, and those where it is cortex."""
    closed, ribbon = np.zeros((2, *grid.shape), bool)
    for side in ("left", "right"):
        points_mm, thickness_mm = (_surface_file(f"{kind}_{side}") for kind in ("pial", "thick"))
        voxels = np.rint(apply_affine(np.linalg.inv(grid.affine), points_mm)).astype(int)
        closed[*voxels.T] = True
        ribbon[*voxels[thickness_mm > 1].T] = True
    return closed | closed[::-1], ribbon | ribbon[::-1]


def _surface_file(name: str) -> Array:
    """Its first array. Read as a file, because importing nilearn takes seconds."""
    path = distribution("nilearn").locate_file(f"nilearn/datasets/data/fsaverage5/{name}.gii.gz")
    return GiftiImage.from_filename(str(path)).darrays[0].data


def _below(cerebrum: Array, brain: Array, grid: Grid) -> Array:
    """What lies under the cerebrum in the posterior fossa, less the shell that the two outlines differ by."""
    x, y, z = grid.positions_mm()
    underside = ndimage.minimum_filter(np.where(cerebrum, z, np.inf).min(2), 3)
    under = (z < underside[..., None]) & (y < POSTERIOR_FOSSA_MM[0]) & (z < POSTERIOR_FOSSA_MM[1])
    labels, _ = ndimage.label(ndimage.binary_opening(under & brain, iterations=3))
    body = labels == np.bincount(labels[labels > 0]).argmax()
    room = under & (~brain | ndimage.binary_dilation(body, iterations=2))
    (centre_y, top), (across, along) = MIDBRAIN_MM
    stem = ((x / across) ** 2 + ((y - centre_y) / along) ** 2 < 1) & (z < top)
    return ndimage.binary_dilation(body, iterations=6, mask=room) | stem
