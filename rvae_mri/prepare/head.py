"""Telling a head from a skull-stripped brain, and finding the brain in a head."""

import threading
import warnings
from functools import cache
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import orientations

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.scan import look_up, measured, volume_ml
from rvae_mri.resample import upright

# No brain is this large, even with a generous mask; an adult head is 3 litres or more.
LARGEST_BRAIN_ML = 2400
# No head is narrower than this in two directions.
SMALLEST_HEAD_MM = 90
# Below the surface of a head lies bone; below the surface of a brain, more brain.
SKULL_DEPTH_MM = (4, 20)
SKULL_SIGNAL = 0.4
SKULL_SHARE = 0.65

_RAY_MM = 200
_RAYS = 200
_EXTRACTING = threading.Lock()  # deepbet keeps state between its steps, and takes over 1 GB


def is_head(volume: Volume, scan: Volume) -> bool:
    """Whether there is more in a volume than brain. `scan` is its trimmed form."""
    if not head_sized(scan):
        return False
    too_large = volume_ml(scan) > LARGEST_BRAIN_ML
    return bool(too_large or skull_share(volume, scan) > SKULL_SHARE)


def head_sized(scan: Volume) -> bool:
    return bool(np.median(scan.grid.spacing_mm * scan.grid.shape) >= SMALLEST_HEAD_MM)


def skull_share(volume: Volume, scan: Volume) -> float:
    """The share of rays, cast up and outwards from the centre, that cross a dark layer near their end.

    That holds for every contrast, with or without fat suppression, a face or noise in the air. Rays that
    end at the edge of the image saw no surface; if nearly all do, nothing was stripped.
    """
    centre_mm = nib.affines.apply_affine(scan.affine, (np.array(scan.grid.shape) - 1) / 2)
    radii_mm = np.arange(_RAY_MM)
    points_mm = centre_mm + _directions()[:, None] * radii_mm[:, None]
    rays = look_up(scan, points_mm)
    surface_mm = ((rays != 0) * radii_mm).max(axis=1)
    beyond = nib.affines.apply_affine(
        np.linalg.inv(volume.affine), centre_mm + _directions() * (surface_mm[:, None] + 1)
    )
    ended = ((beyond > -0.5) & (beyond < np.array(volume.grid.shape) - 0.5)).all(axis=1)
    if ended.mean() < 0.05:
        return 1.0
    depth_mm = surface_mm[:, None] - radii_mm
    deep = rays[(depth_mm > SKULL_DEPTH_MM[1]) & (rays != 0)]
    if not deep.size:
        return 0.0
    shallow = (depth_mm >= SKULL_DEPTH_MM[0]) & (depth_mm <= SKULL_DEPTH_MM[1])
    dark = (shallow & (rays < SKULL_SIGNAL * np.median(deep))).any(axis=1)
    return float(dark[ended].mean())


def extract_brain(head: Volume) -> Array:
    """The brain mask, on the head's own grid, by deepbet."""
    turned = upright(head)
    data = np.where(measured(turned.data), turned.data, 0)
    with _EXTRACTING:
        extractor = _extractor()
        import torch

        try:
            # TorchScript would optimise after the first run, and masks would depend on the subjects' order.
            with torch.jit.optimized_execution(False):
                _, mask, _ = extractor.run(nib.Nifti1Image(data, turned.affine))
        except (AssertionError, ValueError) as error:  # how deepbet reports an empty mask
            raise SubjectError(
                "no brain was found in it. Check that it shows a head, "
                "or give a mask in the manifest's brain_mask column."
            ) from error
    back = orientations.ornt_transform(
        orientations.axcodes2ornt("RAS"), orientations.io_orientation(head.affine)
    )
    return orientations.apply_orientation(np.asarray(mask.dataobj) > 0, back)


@cache
def _extractor() -> Any:
    try:
        from deepbet import BrainExtraction
        from torch.jit import load  # noqa: F401  It opens deepbet's networks, and torch 2.16 lacks it.
    except ImportError as error:
        raise SubjectError(
            "brain extraction is not installed. Install rvae-mri with its `heads` extra "
            '(`pip install deepbet "torch<2.16"`), or give a mask in the manifest\'s brain_mask column.'
        ) from error
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # that TorchScript is deprecated
        # On the CPU, so that it neither competes with training for the GPU nor breaks a CUDA graph's capture.
        return BrainExtraction(no_gpu=True)


def _directions() -> Array:
    """Unit vectors spread evenly, by the golden angle, from a little below the horizon to the top."""
    height = np.linspace(-0.2, 1, _RAYS)
    angle = np.pi * (3 - np.sqrt(5)) * np.arange(_RAYS)
    width = np.sqrt(1 - height**2)
    return np.stack([width * np.cos(angle), width * np.sin(angle), height], axis=1)
