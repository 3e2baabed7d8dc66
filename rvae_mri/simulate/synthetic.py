"""A synthetic cohort with known lesions, in the layout of ISLES 2015.

Each subject is the template's tissue maps under a random pose, size and smooth warp. Lesions turn tissue
into oedema or fluid, and each contrast then mixes the tissues' signals, with a bias field and Rician noise.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import expit

from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.parallel import parallel_map
from rvae_mri.prepare.template import load_template
from rvae_mri.progress import Progress, silent
from rvae_mri.resample import resample
from rvae_mri.study import write_volume

Lesions = Literal["bright", "dark", "both", "none"]

# The signal of grey matter, white matter, fluid and oedema, under the contrast's name in ISLES 2015.
SIGNALS = {
    "MR_Flair": (1.3, 1.0, 0.25, 1.75),
    "MR_T1": (0.7, 1.0, 0.22, 0.6),
    "MR_T2": (1.35, 1.0, 2.8, 2.1),
}
_FLUID, _OEDEMA = 2, 3
_LESION_TISSUES = {"bright": (_OEDEMA,), "dark": (_FLUID,), "both": (_OEDEMA, _FLUID), "none": ()}
_FIELD_OF_VIEW_MM = np.array([160, 192, 160])
_TEMPLATE_CENTRE_MM = np.array([0, -17, 5])


@dataclass(frozen=True)
class _Anatomy:
    """The brain's outline, and the share of each tissue (first axis, as in `SIGNALS`) in each voxel."""

    brain: Array
    tissues: Array


def write_cohort(
    folder: Path,
    *,
    subjects: int = 8,
    seed: int = 0,
    spacing_mm: float = 2.0,
    lesions: Lesions = "bright",
    progress: Progress = silent,
) -> None:
    """Write skull-stripped, co-registered FLAIR, T1 and T2 and a lesion mask for subjects 1, 2, ...

    A subject depends on the seed and its number only, and has the same anatomy whatever `lesions` is.
    """
    if subjects < 1 or seed < 0 or not 1 <= spacing_mm <= 8:
        raise SettingsError(
            "A synthetic cohort needs a subject or more, a seed from 0, and voxels of 1 to 8 mm."
        )
    grid = _centred_grid(_FIELD_OF_VIEW_MM, spacing_mm)
    template = _template_tissues(spacing_mm)

    def write(number: int) -> None:
        shape, disease, scanner = np.random.default_rng([seed, number]).spawn(3)
        anatomy = _deform(template, grid, shape)
        anatomy, mask = _add_lesions(anatomy, grid, _LESION_TISSUES[lesions], disease)
        images = {name: _acquire(anatomy, grid, signals, scanner) for name, signals in SIGNALS.items()}
        for index, (name, data) in enumerate({**images, "OT": mask}.items()):
            stem = f"VSD.Brain.XX.O.{name}.{70000 + 4 * number + index}"
            write_volume(Path(folder, str(number), stem, f"{stem}.nii"), Volume(data, grid.affine))

    label = "Making subjects"
    progress(label, 0, subjects)
    for done, _ in enumerate(parallel_map(write, range(1, subjects + 1)), start=1):
        progress(label, done, subjects)


def _centred_grid(extent_mm: Array, spacing_mm: float) -> Grid:
    shape = np.ceil(extent_mm / spacing_mm).astype(int)
    affine = np.diag([spacing_mm] * 3 + [1.0])
    affine[:3, 3] = _TEMPLATE_CENTRE_MM - (shape - 1) * spacing_mm / 2
    return Grid(tuple(shape.tolist()), affine)


def _template_tissues(spacing_mm: float) -> list[Volume]:
    """The outline, grey and white matter, averaged over voxels a little finer than the subjects'."""
    t1 = load_template("t1")
    grid = _centred_grid(_FIELD_OF_VIEW_MM, max(1.0, 0.75 * spacing_mm))
    maps = (t1.holding(t1.data > 0), load_template("grey"), load_template("white"))
    return [Volume(np.ascontiguousarray(resample(volume, grid)), grid.affine) for volume in maps]


def _deform(template: list[Volume], grid: Grid, random: Generator) -> _Anatomy:
    # The template is larger than a real brain, by about a tenth each way.
    size = random.uniform(0.87, 0.93) + random.uniform(-0.025, 0.025, 3)
    pose = Rotation.from_rotvec(random.uniform(-4, 4, 3), degrees=True).as_matrix() / size
    from_mm = np.tensordot(pose, _positions_mm(grid), axes=1)
    for axis in range(3):
        from_mm[axis] += 2.0 * _field(grid, 40, random) + 1.0 * _field(grid, 14, random)
    source = template[0].grid
    voxels = from_mm / source.spacing_mm[0] + (np.reshape(source.shape, (3, 1, 1, 1)) - 1) / 2
    outline, grey, white = (ndimage.map_coordinates(volume.data, voxels, order=1) for volume in template)
    # An average of many brains has blurred borders; one brain has sharper ones, and its own share of fluid.
    fluid = random.uniform(0.9, 1.5) * np.maximum(1 - grey - white, 0)
    tissues = np.stack([grey, white, fluid, np.zeros_like(fluid)]) ** 1.5
    return _Anatomy(outline > 0.5, tissues / tissues.sum(axis=0))


def _add_lesions(
    anatomy: _Anatomy, grid: Grid, kinds: tuple[int, ...], random: Generator
) -> tuple[_Anatomy, Array]:
    """For each kind of lesion tissue, one large lesion and up to four small ones, seeded in white matter."""
    tissues, mask = anatomy.tissues.copy(), np.zeros(grid.shape, bool)
    positions_mm = _positions_mm(grid)
    seeds_mm = positions_mm[:, anatomy.brain & (tissues[1] > 0.8)].T
    for kind in kinds:
        ragged, texture = _field(grid, 10, random), _field(grid, 8, random)
        for radius_mm in (random.uniform(11, 24), *random.uniform(4, 9, random.integers(1, 5))):
            offset_mm = positions_mm - random.choice(seeds_mm).reshape(3, 1, 1, 1)
            stretch = Rotation.from_quat(random.normal(size=4)).as_matrix() * random.uniform(
                0.75, 1.3, (3, 1)
            )
            distance_mm = np.linalg.norm(np.tensordot(stretch, offset_mm, axes=1), axis=0)
            extent = expit((radius_mm * (1 + 0.2 * ragged) - distance_mm) / random.uniform(0.5, 1.2))
            mask |= anatomy.brain & (extent * (tissues[0] + tissues[1]) > 0.5)
            severity = random.uniform(0.35, 0.8) if kind == _OEDEMA else random.uniform(0.7, 0.95)
            lost = tissues[:2] * extent * np.clip(severity + 0.1 * texture, 0, 1)
            tissues[:2] -= lost
            tissues[kind] += lost.sum(axis=0)
    return _Anatomy(anatomy.brain, tissues), mask


def _acquire(anatomy: _Anatomy, grid: Grid, signals: tuple[float, ...], random: Generator) -> Array:
    signal = np.tensordot(signals * random.normal(1, 0.02, len(signals)), anatomy.tissues, axes=1)
    signal *= np.exp(0.045 * _field(grid, 90, random) + 0.015 * _field(grid, 12, random))
    real, imaginary = random.uniform(0.02, 0.035) * random.standard_normal((2, *grid.shape), np.float32)
    magnitude = random.uniform(300, 900) * np.hypot(signal + real, imaginary)
    return (np.ceil(magnitude) * anatomy.brain).astype(np.int16)


def _positions_mm(grid: Grid) -> Array:
    """Each voxel's position from the centre of the grid, shaped (3, X, Y, Z)."""
    centre = (np.reshape(grid.shape, (3, 1, 1, 1)) - 1) / 2
    return ((np.indices(grid.shape) - centre) * grid.spacing_mm[0]).astype(np.float32)


def _field(grid: Grid, scale_mm: float, random: Generator) -> Array:
    """Smooth Gaussian noise of unit variance, with features about `scale_mm` across."""
    knots = np.ceil(_FIELD_OF_VIEW_MM / scale_mm).astype(int) + 2
    field = random.standard_normal(knots, np.float32)
    for length, count in zip(grid.shape, knots, strict=True):
        offsets = np.linspace(0.5, count - 1.5, length)[:, None] - np.arange(count)
        weights = np.exp(-(offsets**2)).astype(np.float32)
        field = np.tensordot(field, weights / np.linalg.norm(weights, axis=1, keepdims=True), axes=(0, 1))
    return field
