"""Traits of a scanner and its protocol, and whether a subject's lie outside a training cohort's."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.geometry import Array
from rvae_mri.prepare.prepared import Prepared

# By the last word of a trait: the factor by which it may lie outside the range of a large cohort.
MARGINS = {"thickness": 1.5, "contrast": 1.12, "signal": 1.25, "noise": 2.0}
_FLOORS = {"signal": 0.05, "noise": 0.005}  # of white matter: smaller values are not told apart
_SAMPLES = 20_000
_FEWEST_VOXELS = 30


def is_site_trait(name: str) -> bool:
    return name.rpartition(" ")[2] in MARGINS


def site_traits(prepared: Prepared) -> dict[str, float]:
    """As the network sees them. Intensities are relative to white matter, and robust to lesions."""
    traits = {"slice thickness": float(prepared.grid.spacing_mm.max())}
    white, grey, fluid = _tissue_voxels(prepared)
    if min(len(white), len(grey), len(fluid)) < _FEWEST_VOXELS:
        return traits
    step = np.eye(3, dtype=int)[np.argmin(prepared.grid.spacing_mm.round(2))]
    for name, image in zip(prepared.contrasts, prepared.images, strict=True):
        before, here, after = (image[*(white + way * step).T].astype(float) for way in (-1, 0, 1))
        level = max(float(np.median(here)), 0.01)
        # The purest fluid, whether dark or bright, since narrow ventricles leave tissue in most voxels.
        darkest, middle, brightest = np.quantile(image[*fluid.T].astype(float), [0.1, 0.5, 0.9])
        found = {
            "grey-white contrast": float(np.median(image[*grey.T])),
            "fluid signal": brightest if middle > 1.25 * level else darkest,
            "noise": float(np.median(np.abs(before + after - 2 * here))),
        }
        for trait, value in found.items():
            traits[f"{name} {trait}"] = max(float(value) / level, 0) + _FLOORS.get(trait.split()[-1], 0)
    return traits


def usual_range(name: str, values: Sequence[float]) -> list[float]:
    """The cohort's whole range, so that each of its sites is inside, widened more the fewer it holds."""
    margin = MARGINS[name.split()[-1]] ** (1 + 2 / len(values))
    return [float(f"{limit:.2g}") for limit in (min(values) / margin, max(values) * margin)]


def outside(traits: dict[str, float], ranges: dict[str, list[float]]) -> list[str]:
    return [
        f"{'lower' if traits[name] < low else 'higher'} {name}"
        for name, (low, high) in ranges.items()
        if name in traits and not low <= traits[name] <= high
    ]


def _tissue_voxels(prepared: Prepared) -> tuple[Array, Array, Array]:
    """(N, 3) samples of where the template has white matter, grey matter and deep fluid."""
    import torch

    from rvae_mri.prepare.tissues import tissues_at

    inner = prepared.brain[1:-1, 1:-1, 1:-1]
    found = np.flatnonzero(inner)
    voxels = 1 + np.stack(np.unravel_index(found[:: 1 + len(found) // _SAMPLES], inner.shape), 1)
    if not len(voxels):
        return voxels, voxels, voxels
    positions_mm = prepared.anatomy.to_template(apply_affine(prepared.grid.affine, voxels))
    at = tissues_at(torch.from_numpy(positions_mm.T).float())
    places = at.white > 0.9, at.grey > 0.75, (at.fluid > 0.6) & (at.depth_mm > 5)
    white, grey, fluid = (voxels[place.numpy()] for place in places)
    return white, grey, fluid
