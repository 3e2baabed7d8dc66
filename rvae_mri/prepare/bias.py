"""The smooth gain that a scanner's coils lay over an image.

The field is a quadratic in log intensity, fitted to the commonest tissue with Tukey's biweight. Lesions
hardly pull on it, and it is too stiff to flatten a large one, as N4's field does.
"""

import numpy as np
from numpy.polynomial import polynomial

from rvae_mri.geometry import Array

DEGREE = 2
_CUT = 2.5  # residuals beyond this many robust deviations get no weight
_ITERATIONS = 30
_SAMPLES = 20_000


def bias_field(image: Array) -> Array:
    """The gain at each voxel of an image that is 0 outside the brain. Its geometric mean there is 1."""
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
        root_weight = np.maximum(1 - (residuals / (_CUT * deviation)) ** 2, 0)
        coefficients = np.linalg.lstsq(design * root_weight[:, None], values * root_weight, rcond=None)[0]
        residuals = values - design @ coefficients
    return coefficients
