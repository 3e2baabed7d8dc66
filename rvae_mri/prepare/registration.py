"""Rigid registration by Mattes mutual information, from coarse to fine, in SimpleITK.

Samples are seeded and summed on one thread, so the result is the same on every run.
"""

from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.lattice import working_grid
from rvae_mri.prepare.scan import moved, sample
from rvae_mri.resample import resample

# By voxel size in mm: the number of samples, and the step in mm at which the search stops.
_LEVELS = {6.0: (8_000, 0.1), 3.0: (15_000, 0.04), 1.5: (40_000, 0.015)}
_TISSUE_MM = (3.0, 1.5)
_MARGIN_MM = 12


def match_shapes(fixed: Volume, moving: Volume) -> Array:
    """Register whole scans rigidly, background included, starting with their centres together.

    Like `match_tissue`, this returns the 4x4 matrix from world positions in `moving` to those in `fixed`.
    The outline draws the search in from far away, but misleads it where a scan is cut off.
    """
    motion = from_matvec(np.eye(3), _centroid_mm(fixed) - _centroid_mm(moving))
    for spacing_mm in (6.0, 3.0):
        target, source = _padded(fixed, spacing_mm), _padded(moving, spacing_mm)
        motion = _search(_method(spacing_mm, target.data.size), target, source, motion)
    return motion


def match_outlines(fixed: Volume, moving: Volume, start: Array) -> tuple[Array, float]:
    """Refine a rigid `start` by the outlines alone. Also return the share of `fixed` where they differ."""
    target, source = (_padded(scan.holding(scan.data != 0), 3.0) for scan in (fixed, moving))
    method = _method(3.0, target.data.size)
    method.SetMetricAsMeanSquares()
    method.SetMetricSamplingStrategy(method.NONE)
    motion = _search(method, target, source, start)
    # Interpolation swells an outline evenly, by less than a voxel of this grid; that does not count.
    differing = np.abs(resample(moved(source, motion), target.grid) - target.data) > 0.9
    return motion, float(differing.sum() / target.data.sum())


def tissue_levels(scan: Volume, brain: Volume | None = None) -> list[Volume]:
    """What `match_tissue` compares of a scan, from coarse to fine: all of it, or what lies in the brain."""
    levels = []
    for spacing_mm in _TISSUE_MM:
        grid = working_grid((brain or scan).grid, (spacing_mm,) * 3)
        levels.append(Volume(sample(scan, grid) * (resample(brain, grid) > 0.5 if brain else 1), grid.affine))
    return levels


def match_tissue(fixed: list[Volume], moving: list[Volume], start: Array) -> Array:
    """Refine a rigid `start`, comparing only what both scans measured inside the brain."""
    motion = start
    for spacing_mm, target, source in zip(_TISSUE_MM, fixed, moving, strict=True):
        method = _method(spacing_mm, int(np.count_nonzero(target.data)))
        method.SetMetricFixedMask(_mask(target))
        method.SetMetricMovingMask(_mask(moved(source, motion)))
        motion = _search(method, target, source, motion)
    return motion


def _search(method: Any, target: Volume, source: Volume, start: Array) -> Array:
    import SimpleITK as sitk

    centre_mm = apply_affine(target.affine, (np.array(target.grid.shape) - 1) / 2)
    transform = sitk.Euler3DTransform()
    transform.SetCenter(centre_mm.tolist())
    method.SetInitialTransform(transform, inPlace=True)
    try:
        method.Execute(_image(target), _image(moved(source, start)))
    except RuntimeError:  # ITK's word for scans that do not overlap, or hold one value
        return start
    matrix = np.reshape(transform.GetMatrix(), (3, 3))
    return np.linalg.solve(
        from_matvec(matrix, centre_mm + transform.GetTranslation() - matrix @ centre_mm), start
    )


def _centroid_mm(scan: Volume) -> Array:
    """The centre of the tissue, whether the air around it is 0 or noise."""
    coarse = _padded(scan, 6.0)
    return apply_affine(coarse.affine, np.argwhere(coarse.data >= coarse.data.mean()).mean(axis=0))


def _padded(scan: Volume, spacing_mm: float) -> Volume:
    grid = working_grid(scan.grid, (spacing_mm,) * 3)
    margin = round(_MARGIN_MM / spacing_mm)
    return Volume(np.pad(resample(scan, grid), margin), grid.affine @ from_matvec(np.eye(3), [-margin] * 3))


def _method(spacing_mm: float, voxels: int) -> Any:
    import SimpleITK as sitk

    samples, last_step_mm = _LEVELS[spacing_mm]
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(samples / max(voxels, samples), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        spacing_mm / 3,
        last_step_mm,
        numberOfIterations=150,
        relaxationFactor=0.7,
        gradientMagnitudeTolerance=1e-9,
    )
    method.SetOptimizerScalesFromPhysicalShift()
    return method


def _image(volume: Volume) -> Any:
    """Intensities from 0 to 1, so that neither their units nor a hot voxel changes the histogram."""
    values = volume.data[volume.data != 0]
    top = np.quantile(values, 0.995) if values.size else 1
    return _to_itk(volume.holding(np.clip(volume.data / top, 0, 1).astype(np.float32)))


def _mask(volume: Volume) -> Any:
    return _to_itk(volume.holding((volume.data != 0).astype(np.uint8)))


def _to_itk(volume: Volume) -> Any:
    """The image in our own RAS world: ITK minds which way its axes point only in files."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.data.T))
    image.SetSpacing(volume.grid.spacing_mm.tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.grid.spacing_mm).ravel().tolist())
    return image
