"""The smooth gain that a scanner's coils lay over an image.

The field is a quadratic in log intensity, fitted with Tukey's biweight. It is too stiff to flatten a large
lesion, as N4's field does.
"""

from functools import reduce

import numpy as np
from numpy.polynomial import polynomial
from scipy.sparse import csr_array, eye_array
from scipy.spatial import KDTree

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.intensity import median
from rvae_mri.prepare.lattice import working_grid
from rvae_mri.resample import resample

DEGREE = 2
_CENTRE_MM, _RADIUS_MM = np.array([0, -20, 10], np.float32), np.array([70, 90, 70], np.float32)
"""The ellipsoid of the template's brain."""
_REACH = 1.1  # of the radius: no brain lies beyond


def bias_field(image: Array, settings: PreparationSettings) -> Array:
    """From the commonest intensity of an image that is 0 outside the brain. Its geometric mean is 1."""
    samples, iterations = settings.bias_first
    powers = [polynomial.polyvander(np.linspace(-1, 1, n, dtype=np.float32), DEGREE).T for n in image.shape]
    voxels = np.flatnonzero(image > 0)
    voxels = np.random.default_rng(0).choice(voxels, min(samples, len(voxels)), replace=False)
    x, y, z = (
        axis[:, index] for axis, index in zip(powers, np.unravel_index(voxels, image.shape), strict=True)
    )
    i, j, k = terms = np.nonzero(np.indices((DEGREE + 1,) * 3).sum(axis=0) <= DEGREE)
    design = np.ascontiguousarray(x[i] * y[j] * z[k])
    coefficients: Array = np.zeros((DEGREE + 1,) * 3, np.float32)
    coefficients[terms] = _robust_fit(design, np.log(image.flat[voxels]), iterations, settings.bias_cut)
    coefficients[0, 0, 0] -= (coefficients[terms] @ design).mean()
    field = reduce(lambda partial, axis: np.tensordot(partial, axis, (0, 0)), powers, coefficients)
    return np.exp(field, out=field)


def _robust_fit(design: Array, values: Array, iterations: int, cut: float) -> Array:
    """`design` has a row for each term."""
    residuals = values - np.median(values)
    for _ in range(iterations):
        weighted = design * _biweight(residuals, cut, cut * 1e-3)
        coefficients = np.linalg.lstsq(weighted @ design.T, weighted @ values, rcond=None)[0]
        residuals = values - coefficients @ design
    return coefficients


def _biweight(residuals: Array, cut: float, least: float) -> Array:
    """0 from `cut` robust deviations, but never before `least`."""
    limit = np.maximum(cut * 1.4826 * median(np.abs(residuals)), least)
    return np.maximum(1 - (residuals / limit) ** 2, 0) ** 2


def guided_bias_fields(
    images: dict[str, Array],
    scales: dict[str, float],
    grid: Grid,
    anatomy: Anatomy,
    settings: PreparationSettings,
) -> dict[str, Array]:
    """From what the template's tissues leave unexplained. `scales` are the images' medians in the brain.

    It is fitted to the means of blocks, among which even a faint lesion stands out and loses its weight.
    """
    coarse = working_grid(grid, tuple(np.maximum(grid.spacing_mm, settings.bias_cell_mm[0])))
    samples = {
        name: resample(Volume(image, grid.affine), coarse, nearest=True).ravel() / scales[name]
        for name, image in images.items()
    }
    positions_mm = anatomy.positions(coarse).reshape(3, -1)
    voxels, tissues = _tissue(positions_mm, np.flatnonzero(np.any([*samples.values()], 0)), settings)
    terms, fields = _terms(positions_mm), {}
    design = np.concatenate([tissues, terms.take(voxels, 1)]).T.astype(float, order="C")
    cells = np.floor(positions_mm.take(voxels, 1) / settings.bias_cell_mm[1]).astype(int)
    blocks = np.unique((cells * [[1], [1000], [1000_000]]).sum(0), return_inverse=True)[1]
    for name, sample in samples.items():
        values, (low, high) = sample[voxels], settings.bias_range
        means = _block_means(blocks, (values > low) & (values < high), settings)
        coefficients = _guided_fit(means @ design, means @ np.log(values.clip(low)), settings)
        field = np.exp(coefficients[3:].astype(np.float32) @ terms).reshape(coarse.shape)
        fields[name] = resample(Volume(field, coarse.affine), grid, order="C")
    return fields


def _tissue(positions_mm: Array, voxels: Array, settings: PreparationSettings) -> tuple[Array, Array]:
    """Those of the voxels at which the template has tissue, and its grey matter, white matter and fluid."""
    import torch

    from rvae_mri.prepare.tissues import tissues_at

    at = tissues_at(torch.from_numpy(positions_mm.take(voxels, 1)))
    kept = ((at.fluid < settings.bias_tissue[0]) & (at.depth_mm > settings.bias_tissue[1])).numpy()
    return voxels[kept], np.stack([part.numpy()[kept] for part in at[:3]])


def _terms(positions_mm: Array) -> Array:
    x, y, z = np.clip((positions_mm - _CENTRE_MM[:, None]) / _RADIUS_MM[:, None], -_REACH, _REACH)
    return np.stack([x, y, z, x * x, y * y, z * z, y * z, x * y, x * z])


def _block_means(blocks: Array, counted: Array, settings: PreparationSettings) -> csr_array:
    """The matrix that averages the counted samples of each block that has enough of them."""
    (fewest, least_share), samples = settings.bias_blocks, np.flatnonzero(counted)
    rows = blocks[samples]
    counts = np.bincount(rows)
    if np.count_nonzero(counts) < fewest:
        return csr_array((0, len(blocks)))
    means = csr_array((1 / counts[rows], (rows, samples)), (len(counts), len(blocks)))
    return means[counts > least_share * np.median(counts[counts > 0])]


def _guided_fit(design: Array, values: Array, settings: PreparationSettings) -> Array:
    """The columns are three tissues, then `_terms`. The field starts stiffer, so that lesions are rejected
    first, and their neighbours lose weight with them, as a lesion fades into its surroundings."""
    if not len(values):
        return np.zeros(design.shape[1])
    (stiff_steps, stiffness, steps), (reach, power) = settings.bias_steps, settings.bias_around
    freedom = np.array([*settings.bias_ramp, *settings.bias_rim, *settings.bias_corner])
    ridge = np.diag([1e-3, 1e-3, 1e-3, *(settings.bias_ridge * len(values) / freedom**2)])
    residuals = values - np.median(values)
    pairs = KDTree(design[:, 3:6] * _RADIUS_MM).query_pairs(
        reach * settings.bias_cell_mm[1], output_type="ndarray"
    )
    around = csr_array((np.ones(len(pairs)), pairs.T), (len(values),) * 2)
    around = around + around.T + eye_array(len(values))
    counts = around.sum(1)
    for stiffer in [stiffness] * stiff_steps + [1] * steps:
        weights = _biweight(residuals, settings.bias_cut, settings.bias_least_cut)
        weighted = design.T * (weights * (around @ weights / counts) ** power)
        coefficients = np.linalg.solve(weighted @ design + stiffer * ridge, weighted @ values)
        residuals = values - design @ coefficients
    return coefficients
