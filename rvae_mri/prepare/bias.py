"""The smooth gain that a scanner's coils lay over an image.

The field is a quadratic in log intensity, fitted with Tukey's biweight. It is too stiff to flatten a large
lesion, as N4's field does.
"""

import numpy as np
from numpy.polynomial import polynomial
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.lattice import working_grid
from rvae_mri.resample import resample

DEGREE = 2
_CUT = 2.5  # residuals beyond this many robust deviations get no weight
_ITERATIONS = 30
_SAMPLES = 20_000

_SAMPLE_MM = 2.5
_BLOCK_MM = 10
_FEWEST_BLOCKS = 100
_TISSUE_RANGE = (0.55, 1.9)  # of the brain's median
_CENTRE_MM, _RADIUS_MM = np.array([0, -20, 10]), np.array([70, 90, 70])
_STIFFNESS = 2e-3 / np.square([1.5, 1, 1, 3, 3, 3, 1, 0.5, 0.5])
"""Of each of `_terms`: low for a coil's ramp and bright rim, high for what could be a lesion in a corner."""


def bias_field(image: Array) -> Array:
    """From the commonest intensity of an image that is 0 outside the brain. Its geometric mean is 1."""
    axes = [np.linspace(-1, 1, length, dtype=np.float32) for length in image.shape]
    voxels = np.flatnonzero(image > 0)
    voxels = np.random.default_rng(0).choice(voxels, min(_SAMPLES, len(voxels)), replace=False)
    x, y, z = (axis[index] for axis, index in zip(axes, np.unravel_index(voxels, image.shape), strict=True))
    terms = np.indices((DEGREE + 1,) * 3).sum(axis=0) <= DEGREE
    design = polynomial.polyvander3d(x, y, z, [DEGREE] * 3)[:, terms.ravel()].astype(float)
    coefficients = np.zeros(terms.shape, np.float32)
    coefficients[terms] = _robust_fit(design, np.log(image.flat[voxels]))
    coefficients[0, 0, 0] -= (design @ coefficients[terms]).mean()
    return np.exp(polynomial.polygrid3d(axes[0], axes[1], axes[2], coefficients))


def _robust_fit(design: Array, values: Array) -> Array:
    residuals = values - np.median(values)
    for _ in range(_ITERATIONS):
        deviation = max(1.4826 * np.median(np.abs(residuals)), 1e-3)
        weighted = design.T * np.maximum(1 - (residuals / (_CUT * deviation)) ** 2, 0) ** 2
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ values, rcond=None)[0]
        residuals = values - design @ coefficients
    return coefficients


def guided_bias_fields(images: dict[str, Array], grid: Grid, anatomy: Anatomy) -> dict[str, Array]:
    """From what the template's tissues leave unexplained, in images whose median in the brain is 1.

    It is fitted to the means of blocks, among which even a faint lesion stands out and loses its weight.
    """
    import torch

    from rvae_mri.prepare.tissues import tissues_at

    coarse = working_grid(grid, tuple(np.maximum(grid.spacing_mm, _SAMPLE_MM)))
    positions_mm = anatomy.positions(coarse)
    grey, white, fluid, depth_mm, _ = (part.numpy() for part in tissues_at(torch.from_numpy(positions_mm)))
    terms, fields = _terms(positions_mm), {}
    for name, image in images.items():
        values = resample(Volume(image, grid.affine), coarse, nearest=True)
        tissue = (fluid < 0.2) & (depth_mm > 4) & (values > _TISSUE_RANGE[0]) & (values < _TISSUE_RANGE[1])
        columns = [np.log(values[tissue]), grey[tissue], white[tissue], fluid[tissue], *terms[:, tissue]]
        blocks = _block_means(np.array(columns), positions_mm[:, tissue])
        coefficients = _guided_fit(blocks[1:].T, blocks[0])[3:].astype(np.float32)
        fields[name] = np.exp(resample(Volume(np.tensordot(coefficients, terms, 1), coarse.affine), grid))
    return fields


def _terms(positions_mm: Array) -> Array:
    x, y, z = np.clip((positions_mm.T - _CENTRE_MM) / _RADIUS_MM, -1.1, 1.1).T.astype(np.float32)
    return np.stack([x, y, z, x * x, y * y, z * z, y * z, x * y, x * z])


def _block_means(columns: Array, positions_mm: Array) -> Array:
    cells = np.floor(positions_mm / _BLOCK_MM).astype(int)
    _, block, counts = np.unique(np.dot([1, 1000, 1000_000], cells), return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_BLOCKS:
        return columns[:, :0]
    means = np.array([np.bincount(block, column) for column in columns]) / counts
    return means[:, counts > 0.3 * np.median(counts)]


def _guided_fit(design: Array, values: Array) -> Array:
    """The columns are three tissues, then `_terms`. The field starts stiffer, so that lesions are rejected
    first, and their neighbours lose weight with them, as a lesion fades into its surroundings."""
    if not len(values):
        return np.zeros(design.shape[1])
    ridge = np.diag([1e-3, 1e-3, 1e-3, *(_STIFFNESS * len(values))])
    residuals = values - np.median(values)
    places = design[:, 3:6] * _RADIUS_MM
    around = csr_array(cdist(places, places) < 1.8 * _BLOCK_MM).astype(float)
    around = around / around.sum(1)[:, None]
    for stiffer in [100] * 4 + [1] * 11:
        limit = max(_CUT * 1.4826 * np.median(np.abs(residuals)), 0.03)
        weights = np.maximum(1 - (residuals / limit) ** 2, 0) ** 2
        weighted = design.T * weights * (around @ weights) ** 3
        coefficients = np.linalg.solve(weighted @ design + stiffer * ridge, weighted @ values)
        residuals = values - design @ coefficients
    return coefficients
