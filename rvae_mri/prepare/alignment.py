"""Deciding which contrasts to register to the reference, and whether to trust the result."""

from dataclasses import dataclass

import numpy as np

from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.agreement import LEAST_INFORMATION, Probe
from rvae_mri.prepare.brain import Scans
from rvae_mri.prepare.head import head_sized
from rvae_mri.prepare.registration import match_outlines, match_shapes, match_tissue, tissue_levels
from rvae_mri.prepare.scan import moved

# A misfit above this is a few millimetres; up to it, it is what published co-registered data sets show.
CLEAR_MISFIT = 1.15
# Stripped scans that share an outline were stripped with one mask, so someone has registered them.
SHARED_OUTLINE = 0.99
# After alignment, two outlines made by one mask differ in less of the brain than this; two masks differ more.
SAME_OUTLINE = 0.0005
SMALLEST_MOTION_MM = 0.2
# Scans on one lattice score a little higher in place than after any motion, however right it is.
LEAST_INFORMATION_KEPT = 0.85


@dataclass(frozen=True)
class Alignment:
    """The scans in the reference's world, the motions that took them there, and those still in doubt."""

    scans: dict[str, Volume]
    motions: dict[str, Array]
    displacements_mm: dict[str, float]
    doubtful: tuple[str, ...]

    @property
    def notes(self) -> list[str]:
        return [f"Registration moved {name} by {mm:.1f} mm." for name, mm in self.displacements_mm.items()]


def align(scans: Scans, same_start_mm: float) -> Alignment:
    """Register every contrast of a raw head, and those of a stripped brain that are out of place."""
    (reference_name, reference), *others = scans.images.items()
    probe = Probe.of(reference, scans.outline)
    if not head_sized(scans.outline) or not len(probe.points_mm):
        return Alignment(scans.images, {}, {}, ())
    images, motions, displacements_mm, doubtful = dict(scans.images), {}, {}, []
    levels: list[Volume] = []
    for name, scan in others:
        raw = name in scans.heads or reference_name in scans.heads
        if not raw and probe.misfit(scan) <= (CLEAR_MISFIT if probe.coverage(scan) >= SHARED_OUTLINE else 1):
            continue
        levels = levels or tissue_levels(reference, scans.outline)
        motion = _register(reference, levels, scan, probe, raw, same_start_mm)
        needed = max(LEAST_INFORMATION, LEAST_INFORMATION_KEPT * probe.information(scan))
        displacement_mm = probe.displacement_mm(motion)
        if displacement_mm >= SMALLEST_MOTION_MM and probe.information(moved(scan, motion)) >= needed:
            images[name], motions[name], displacements_mm[name] = moved(scan, motion), motion, displacement_mm
        if probe.misfit(images[name]) > (1 if raw else CLEAR_MISFIT):
            doubtful.append(name)
    return Alignment(images, motions, displacements_mm, tuple(doubtful))


def _register(
    reference: Volume, levels: list[Volume], scan: Volume, probe: Probe, raw: bool, same_start_mm: float
) -> Array:
    """The better of two searches: from where the headers put the scan, and from where its shape does."""
    by_shape = match_shapes(reference, scan)
    if not raw:
        by_outline, difference = match_outlines(reference, scan, by_shape)
        if difference <= SAME_OUTLINE and probe.misfit(moved(scan, by_outline)) <= CLEAR_MISFIT:
            return by_outline  # registered and stripped together once, and displaced since
    own_levels = tissue_levels(scan)
    motions = [match_tissue(levels, own_levels, np.eye(4))]
    if probe.displacement_mm(by_shape @ np.linalg.inv(motions[0])) >= same_start_mm:
        motions.append(match_tissue(levels, own_levels, by_shape))
    return max(motions, key=lambda motion: probe.information(moved(scan, motion)))
