"""Putting every scan on one intensity scale."""

import math

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array

# In working units. No tissue is this bright; a hot voxel can be, and would overflow float16.
LIMIT = 10.0
# Interpolation leaves under 1% of a brain negative; z-scoring leaves about half.
MOST_NEGATIVE = 0.2
SAMPLED_EVERY = 61
UNDO = "Lesions are found by ratios of intensity: give the scan as it was before that step."


def find_scales(images: dict[str, Array], normalisation: str) -> dict[str, float]:
    """Each contrast's divisor. The images are 0 but for the brain voxels that they measured."""
    return {name: _scale(name, image[image != 0], normalisation) for name, image in images.items()}


def normalise(image: Array, scale: float) -> Array:
    scaled = image / np.float32(scale)
    return converted(np.clip(scaled, -LIMIT, LIMIT, out=scaled), np.float16)


def converted(array: Array, dtype: type[np.floating]) -> Array:
    """A copy by torch, which uses the processor's instructions for float16 where NumPy does not."""
    import torch

    result = np.empty(array.shape, dtype)
    torch.from_numpy(result).copy_(torch.from_numpy(array))
    return result


def median(values: Array) -> np.floating:
    """Of finite values. `np.median` asks for several ranks of them all, and takes ten times as long."""
    lower, upper = _ranked(values, (len(values) - 1) // 2, len(values) // 2)
    return (lower + upper) / 2


def _ranked(values: Array, *ranks: int) -> Array:
    """`np.sort(values)[ranks]`, for ranks close together. A sample says which few values to look among."""
    sample = np.sort(values[::SAMPLED_EVERY])
    at, margin = ranks[0] // SAMPLED_EVERY, 2 * math.isqrt(len(sample))
    low, high = sample[np.clip([at - margin, at + margin], 0, len(sample) - 1)]
    reaching = values >= low
    near = values.compress(reaching & (values <= high))
    among = np.subtract(ranks, len(values) - np.count_nonzero(reaching))
    return np.sort(near)[among] if among.min() >= 0 and among.max() < len(near) else np.sort(values)[[*ranks]]


def _scale(name: str, values: Array, normalisation: str) -> float:
    share = np.count_nonzero(values <= 0) / values.size
    if share > MOST_NEGATIVE:
        raise SubjectError(
            f"{share:.0%} of the brain is zero or negative in {name}, as after z-scoring or subtraction. "
            + UNDO
        )
    return float(_ranked(values, int((0.95 if normalisation == "p95" else 0.5) * (values.size - 1)))[0])
