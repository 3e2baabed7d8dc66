"""Voxel values that are not what the scanner measured: wrapped, offset, or those of another contrast."""

from itertools import combinations

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume
from rvae_mri.study import Subject

SAMPLES = 50_000
# Shares of the level of tissue.
OFFSET, FAR_BELOW_ZERO = 0.15, -0.5
MOST_FAR_BELOW = 0.002  # of the brain
# An offset raises the darkest thousandth of the brain, and narrows the range from its 2nd to its 98th
# percentile. Both are shares of the median. PD and SWI are too flat to tell.
BRIGHTEST_FLOOR = 0.4
LEAST_RANGE = {"flair": 0.9, "t1": 0.65, "t2": 0.9, "dwi": 0.9, "adc": 0.9}
SAME_CORRELATION = 0.98

_LEAST_BACKGROUND = 0.1  # of the image


def thinned(data: Array) -> Array:
    """Values from all over an array, on a regular lattice."""
    stride = max(round((data.size / SAMPLES) ** (1 / data.ndim)), 1)
    return data[(slice(None, None, stride),) * data.ndim].ravel()


def unwrapped(scan: Volume, fewest: int, end: float, middle: float, slack: float) -> Volume | None:
    """The scan before its brightest voxels overflowed a signed integer, or None if they did not.

    Then its values reach as far below 0 as above, but for `slack`, and the negative ones crowd at the far
    end: half are beyond `middle` of the way, and on each side at least `fewest` are beyond `end`.
    """
    if not (bottom := scan.data.min()) < 0:  # also for NaN, which integers cannot hold
        return None
    top, negative = scan.data.max(), scan.data[scan.data < 0]
    at_the_ends = min(np.sum(negative < end * bottom), np.count_nonzero(scan.data > end * top))
    crowded = at_the_ends >= fewest and np.median(negative) < middle * bottom
    if not crowded or not abs(top + bottom) < slack * top or np.ptp(negative) == 0:
        return None
    return scan.holding(np.where(scan.data < 0, scan.data + 2 * max(top, -bottom), scan.data))


def background(volume: Volume) -> tuple[float, float]:
    """The corners' value if it fills much of the image, else that of air far below 0, else 0.

    Also return its size as a share of the level of tissue. Padding that has darker air beside it is none.
    """
    fill = float(np.sort(volume.data[np.ix_([0, -1], [0, -1], [0, -1])], axis=None)[3])
    values = thinned(volume.data)
    values = values[np.isfinite(values)]
    if fill == 0 or not np.isfinite(fill) or not (values != fill).any():
        return 0, 0
    darkest, air = np.quantile(values, [0.01, _LEAST_BACKGROUND]).tolist()
    filled = np.mean(values == fill) > _LEAST_BACKGROUND and not darkest < fill - abs(fill) / 2
    floor = fill if filled else air
    share = floor / (float(np.quantile(np.abs(values[values != fill] - floor), 0.75)) or 1)
    return (floor, abs(share)) if filled or share < -OFFSET else (0, 0)


def intensity_flags(images: dict[str, Array], brain: Array) -> list[str]:
    """`images` are 0 where nothing was measured."""
    faults, inside = [], thinned(brain)
    for name, image in images.items():
        values = thinned(image)[inside]
        values = values[values != 0]
        if not values.size:
            continue
        floor, low, middle, high = np.quantile(values, [0.001, 0.02, 0.5, 0.98])
        if np.mean(values < FAR_BELOW_ZERO * middle) > MOST_FAR_BELOW:
            faults.append(f"{name} has values far below 0")
        elif floor > BRIGHTEST_FLOOR * middle and high - low < LEAST_RANGE.get(name, 0) * middle:
            faults.append(f"{name} looks offset")
    return [f"intensities doubtful ({', '.join(faults)})"] if faults else []


def require_distinct(subject: Subject, images: dict[str, Array]) -> None:
    """Refuse two contrasts whose voxels are the same but for scale, offset and interpolation."""
    for (first, one), (second, other) in combinations(images.items(), 2):
        if one.shape == other.shape and _correlation(thinned(one), thinned(other)) > SAME_CORRELATION:
            raise SubjectError(
                f"The {first} ({subject.images[first].name}) and the {second} "
                f"({subject.images[second].name}) are the same image. Correct one of them."
            )


def _correlation(one: Array, other: Array) -> float:
    """Within what is bright in both, since tissue against air is alike in all contrasts."""
    one, other = (np.nan_to_num(values.astype(float), posinf=0, neginf=0) for values in (one, other))
    both = (one > one.mean()) & (other > other.mean())
    if both.sum() < 100 or not (np.ptp(one[both]) and np.ptp(other[both])):
        return 0.0
    return float(np.corrcoef(one[both], other[both])[0, 1])
