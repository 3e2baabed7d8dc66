"""How lesion-like each voxel is with no network: by anatomy, the mirror and what is usual in the cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.filters import step
from rvae_mri.recipes.hemispheres import dilated, spread_out
from rvae_mri.recipes.scan import Scan, interpolate

WETNESS_EDGES = (0, 0.06, 0.12, 0.2, 0.3, 0.45, 1)
WETNESS_KNOTS = (0.04, 0.09, 0.16, 0.25, 0.37, 0.55)


class Evidence(NamedTuple):
    """For one kind of lesion. Each volume is (X, Y, Z), and rises with the lesion."""

    strength: Tensor
    """That a lesion is there, in deviations, once all that could excuse it is counted."""
    z: Tensor
    """The same before any excuse."""
    change: Tensor
    """In units of the tissue's intensity."""
    excuse: Tensor
    """From 1 up: how many times the usual evidence this place needs."""
    asymmetry: Tensor
    """Of a mass around the voxel, where the voxel itself is changed at all."""
    like_fluid: bool
    seed: Tensor | float = 1.0
    """From 0 to 1: how much of `strength` counts towards starting a lesion, as against extending one."""


@dataclass(frozen=True)
class Contrasting:
    """On FLAIR and DWI, fluid is dark, and little that is healthy is as bright as a lesion."""

    scan: Scan
    contrasts: Sequence[str]

    @cached_property
    def z(self) -> Tensor:
        """Two contrasts are partly independent."""
        return _total([self.scan[name].z for name in self.contrasts]) / len(self.contrasts) ** 0.75

    @cached_property
    def peaks(self) -> Tensor:
        return self.scan.hemispheres.peak(self.z)

    def evidence(self, usual: Tensor) -> Evidence:
        scan, z = self.scan, self.z
        excuse, mixed = self._excuse(usual), self._with_t2()
        asymmetry = self._asymmetry(mixed)
        strength = (z / excuse).lerp(z, step(2 * (asymmetry - scan.settings.mass_z)))
        strength += scan.settings.mass_gain * (asymmetry - 1).clamp(0, 4) * z.clamp(0, 1)
        if "dwi" in self.contrasts and "adc" in scan.images:  # with a high ADC it is no recent stroke
            strength *= step(15 * (scan.settings.adc_excess - scan["adc"].change))
        change = _total([scan[name].change for name in self.contrasts]) / len(self.contrasts)
        return Evidence(strength, z, change, excuse, asymmetry * mixed.clamp(0, 1), like_fluid=False)

    def _excuse(self, usual: Tensor) -> Tensor:
        """Outside deep white matter, a voxel must outshine its twin and most of the cohort's hemispheres.

        Inside it, lesions of the small vessels and of multiple sclerosis are themselves usual and paired.
        """
        scan, settings, depth_mm = self.scan, self.scan.settings, self.scan.tissues.depth_mm
        deep = step(10 * (scan.blur(1 - scan.tissues.grey, 3) - settings.deep_share)) * step(
            (depth_mm - settings.deep_mm) / 2
        )
        bright = scan.hemispheres.both(usual.maximum(self.peaks.amin(0)))
        excuse = 1 + settings.excuse * (bright / settings.usual_z - 1).clamp(min=0) * (1 - deep)
        return excuse / step(0.8 * (depth_mm - settings.edge_mm)).clamp(min=1e-3)

    def _with_t2(self) -> Tensor:
        """A tumour's core can be plain on FLAIR and bright on T2. So is fluid, but that is dark here."""
        if "t2" not in self.scan.images:
            return self.z
        mixed = self.z + self.scan.settings.t2_weight * self.scan["t2"].z.clamp(-1, 5)
        return (mixed / 1.4).where(self.z > -1, self.z)

    def _asymmetry(self, z: Tensor) -> Tensor:
        """Above anything near the mirror position, in deviations of the sides' usual difference."""
        sides, scale_mm, z = self.scan.hemispheres, self.scan.settings.mass_mm, z.clamp(-1, 3)
        means, covered = sides.mean(z, scale_mm), sides.covered(scale_mm)
        spread = 1.4826 * (means[0] - means[1])[covered.all(0)].abs().median().nan_to_num(1)
        twin = sides.twin(dilated(means.where(covered, 1)))
        return (self.scan.local_mean(z, scale_mm) - twin) / spread.clamp(min=0.3) * self.scan.brain


@dataclass(frozen=True)
class LikeFluid:
    """Where a lesion looks like a sulcus, it must be wider than one, and lie where tissue should."""

    scan: Scan
    contrasts: Sequence[str]
    cavities_only: bool = False
    """Where another contrast shows damaged tissue as bright, only lost tissue and blood are left to find."""

    @cached_property
    def change(self) -> Tensor:
        return self.scan.towards_fluid(self.contrasts)

    @cached_property
    def z(self) -> Tensor:
        """The change that the template's fluid does not explain, against places as near to fluid."""
        scan, (grey, white, fluid, depth_mm, away_mm) = self.scan, self.scan.tissues
        level = scan.fluid_level(self.change)
        change = self.change.clamp(-0.1, level + 0.3) - level * fluid / (grey + white + fluid + 1e-3)
        smooth = scan.local_mean(change * (1 - scan.ventricles) * step(depth_mm - 3), scan.settings.fluid_mm)
        shading = scan.hemispheres.mean(smooth, scan.settings.shading_mm / 2, self.change < 0.3)
        smooth -= scan.hemispheres.both(shading.amin(0).clamp(min=0 if self.cavities_only else None, max=1))
        wetness = scan.local_mean(fluid * (away_mm > 3) + grey / 4, 3.5)
        counted = scan.brain & (depth_mm > 3) & (away_mm > 4)
        levels, spreads = scan.healthy_levels(
            smooth, counted, wetness, list(pairwise(WETNESS_EDGES)), trimmed=False
        )
        spreads = [(spread**2 + scan.settings.least_spread**2 / 4) ** 0.5 for spread in spreads]
        usual, spread = (interpolate(wetness, WETNESS_KNOTS, values) for values in (levels, spreads))
        return (smooth - usual) / spread * scan.brain

    @cached_property
    def peaks(self) -> Tensor:
        return spread_out(self.scan.hemispheres.mean(self.z, 1.5))

    def evidence(self, usual: Tensor) -> Evidence:
        """The mirror's excuse has a limit, because contusions come in pairs."""
        usual_z = 0.75 * self.scan.settings.usual_z
        wet = self.scan.hemispheres.both(usual.maximum(self.peaks.amin(0).clamp(max=4 * usual_z)))
        strength = self.z / (wet / usual_z).clamp(min=1)
        change, one = self.change * (self.scan.ventricles < 0.5), torch.ones_like(strength)
        found = Evidence(strength, strength, change, one, 0 * one, like_fluid=True)
        if not self.cavities_only:
            return found
        pooled = self.scan.local_mean(self.scan.fluid, self.scan.settings.fluid_mm)  # low along a sulcus
        return found._replace(
            change=change * self.scan.fluid * step(20 * (pooled - 0.5)), seed=self._hollow()
        )

    def _hollow(self) -> Tensor:
        """From 0 to 1: the middle of a pool of fluid that is wider and deeper than a sulcus.

        A slice that is dark throughout has lost its signal, as the last of a stack can.
        """
        scan, (grey, white, _, depth_mm, _) = self.scan, self.scan.tissues
        tissue = (grey + white) * scan.brain
        misplaced = scan.fluid * (1 - scan.ventricles) * tissue
        lit = step(20 * (0.45 - misplaced.sum((0, 1)) / (tissue.sum((0, 1)) + 1)))
        deep = step(depth_mm - scan.settings.hollow_mm)
        return step(20 * (scan.blur(misplaced * lit, 3) - scan.settings.hollow_share)) * deep


Witness = Contrasting | LikeFluid


def witnesses(scan: Scan) -> dict[str, Witness]:
    """For each kind of lesion that the subject's contrasts show, how they show it."""
    rows = [CONTRASTS[name] for name in scan.images]
    contrasting = [row.name for row in rows if row.bright > 0 > row.dark]
    watery = [row.name for row in rows if row.bright > 0]
    dark = [row.name for row in rows if row.dark < 0] or [row.name for row in rows if not watery]
    found: dict[str, Witness] = {}
    if watery:
        found["bright"] = Contrasting(scan, contrasting) if contrasting else LikeFluid(scan, watery)
    if dark:
        found["dark"] = LikeFluid(scan, dark, cavities_only=bool(watery))
    return found


def _total(volumes: Sequence[Tensor]) -> Tensor:
    return sum(volumes[1:], volumes[0])
