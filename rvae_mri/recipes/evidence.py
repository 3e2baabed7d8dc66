"""How lesion-like each voxel is with no network: by anatomy, the mirror and what is usual in the cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.filters import gate
from rvae_mri.recipes.hemispheres import dilated
from rvae_mri.recipes.scan import DEVIATIONS_A_MAD, Scan, interpolate


class Evidence(NamedTuple):
    """For one kind of lesion. Each volume is (X, Y, Z) or a single value, and rises with the lesion."""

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
    bright_on: str | None = None
    """A contrast in which these lesions are bright and fluid is dark. DWI comes before FLAIR."""
    seed: Tensor | float = 1.0
    """From 0 to 1: how much of `strength` counts towards starting a lesion, as against extending one."""

    @property
    def like_fluid(self) -> bool:
        return self.bright_on is None


@dataclass(frozen=True)
class Contrasting:
    """On FLAIR and DWI, fluid is dark, and little that is healthy is as bright as a lesion."""

    scan: Scan
    contrasts: Sequence[str]
    is_blank = False

    @cached_property
    def z(self) -> Tensor:
        total = _total([self.scan[name].z for name in self.contrasts])
        return total.div_(len(self.contrasts) ** self.scan.settings.independence)

    @cached_property
    def peaks(self) -> Tensor:
        return self.scan.hemispheres.peak(self.scan.halving.peak(self.z))

    def evidence(self, usual: Tensor) -> Evidence:
        scan, settings, z = self.scan, self.scan.settings, self.z
        excuse, mixed, (low, high) = self._excuse(usual), self._with_t2(), settings.mass_range
        asymmetry = self._asymmetry(mixed)
        strength = (z / excuse).lerp_(z, gate(asymmetry, settings.mass_z, settings.mass_width))
        strength.addcmul_(asymmetry.clamp(low, high).sub_(low), z.clamp(0, 1), value=settings.mass_gain)
        if "dwi" in self.contrasts and "adc" in scan.images:
            strength *= scan.restricted(scan["adc"].change)
        change = _total([scan[name].change for name in self.contrasts]) / len(self.contrasts)
        return Evidence(strength, z, change, excuse, asymmetry * mixed.clamp(0, 1), self.contrasts[-1])

    def _excuse(self, usual: Tensor) -> Tensor:
        """Outside deep white matter, a voxel must outshine its twin and most of the cohort's hemispheres.

        Inside it, lesions of the small vessels and of multiple sclerosis are themselves usual and paired.
        """
        scan, settings, (grey, _, _, depth_mm, _) = self.scan, self.scan.settings, self.scan.tissues
        share_width, deep_width_mm, edge_width_mm = settings.excuse_widths
        deep = gate(scan.halving.blur(1 - grey, settings.deep_blur_mm), settings.deep_share, share_width)
        deep *= gate(depth_mm, settings.deep_mm, deep_width_mm)
        bright = scan.hemispheres.both(usual.maximum(self.peaks.amin(0)))
        excuse = 1 + settings.excuse * (bright / settings.usual_z - 1).clamp(min=0) * (1 - deep)
        within = gate(depth_mm, settings.edge_mm, edge_width_mm).clamp(min=1e-3)
        return scan.fine(within / excuse).reciprocal_()

    def _with_t2(self) -> Tensor:
        """A tumour's core can be plain on FLAIR and bright on T2. So is fluid, but that is dark here."""
        if "t2" not in self.scan.images:
            return self.z
        settings, (low, high) = self.scan.settings, self.scan.settings.t2_z
        mixed = self.z.add(self.scan["t2"].z.clamp_(low, high), alpha=settings.t2_weight)
        return mixed.div_(settings.t2_scale).where(self.z > low, self.z)

    def _asymmetry(self, z: Tensor) -> Tensor:
        """Above anything near the mirror position, in deviations of the sides' usual difference."""
        scan, settings, sides = self.scan, self.scan.settings, self.scan.hemispheres
        z = scan.coarse(z.clamp(*settings.asymmetry_z))
        means, covered = sides.mean(z, settings.mass_mm), sides.covered(settings.mass_mm)
        spread = DEVIATIONS_A_MAD * (means[0] - means[1])[covered.all(0)].abs().median().nan_to_num(1)
        above = scan.local_mean(z, settings.mass_mm) - sides.twin(dilated(means.where(covered, 1)))
        return scan.fine(above / spread.clamp(min=settings.asymmetry_least)).mul_(scan.inside)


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
    def _outside_ventricles(self) -> Tensor:
        return (1 - self.scan.ventricles).mul_(self.scan.inside)

    @cached_property
    def _z(self) -> Tensor:
        """Coarse: the unexplained change, against places as near to fluid."""
        scan, settings, (grey, _, fluid, depth_mm, away_mm) = self.scan, self.scan.settings, self.scan.tissues
        smooth, (grey_wetness, blur_mm) = self._unexplained(), settings.wetness
        surface_mm, ventricle_mm, healthy_mm = settings.wet_margin_mm
        wetness = scan.local_mean(fluid * (away_mm > ventricle_mm) + grey_wetness * grey, blur_mm)
        counted = (depth_mm > surface_mm) & (away_mm > healthy_mm)
        ranges = list(pairwise(settings.wetness_edges))
        levels, spreads = scan.healthy_levels(smooth, counted, wetness, ranges, trimmed=False)
        spreads = [(spread**2 + settings.wet_least_spread**2) ** 0.5 for spread in spreads]
        usual, spread = (interpolate(wetness, settings.wetness_knots, values) for values in (levels, spreads))
        return (smooth - usual) / spread

    def _unexplained(self) -> Tensor:
        """Coarse: the smoothed change, less the template's fluid and the shading that both sides share."""
        scan, settings, (grey, white, fluid, depth_mm, _) = self.scan, self.scan.settings, self.scan.tissues
        (least, beyond), (scale, most) = settings.wet_change, settings.wet_shading
        level = scan.fluid_level(self.change)
        change = scan.coarse(self.change.clamp(least, level + beyond).mul_(self._outside_ventricles))
        change -= level * fluid / (grey + white + fluid + 1e-3) * scan.coarse(self._outside_ventricles)
        change *= gate(depth_mm, settings.wet_margin_mm[0], settings.wet_width_mm)
        smooth = scan.local_mean(change, settings.fluid_mm)
        dry = scan.halving.pick(self.change) < most
        shading = scan.hemispheres.mean(smooth, scale * settings.shading_mm, dry).amin(0)
        return smooth - scan.hemispheres.both(shading.clamp(min=0) if self.cavities_only else shading)

    @cached_property
    def peaks(self) -> Tensor:
        sides = self.scan.hemispheres
        return sides.spread_out(sides.mean(self._z, self.scan.settings.wet_peak_mm))

    @property
    def is_blank(self) -> bool:
        """Whether no place is hollow enough to start a cavity, as in most subjects."""
        return self.cavities_only and float(self._hollow.max()) < self.scan.settings.hollow_least

    def evidence(self, usual: Tensor) -> Evidence:
        """The mirror's excuse has a limit, because contusions come in pairs."""
        scan, settings, (usual_z, most_z) = self.scan, self.scan.settings, self.scan.settings.wet_usual_z
        wet = scan.hemispheres.both(usual.maximum(self.peaks.amin(0).clamp(max=most_z)))
        strength = scan.fine(self._z / (wet / usual_z).clamp(min=1)).mul_(scan.inside)
        change, one = self.change.masked_fill(scan.ventricles >= 0.5, 0), strength.new_ones(())
        found = Evidence(strength, strength, change, one, 0 * one)
        if not self.cavities_only:
            return found
        pooled = scan.fine(scan.local_mean(scan.coarse(scan.fluid), settings.fluid_mm))  # low along a sulcus
        change = change.mul_(scan.fluid).mul_(gate(pooled, *settings.pool_gate))
        return found._replace(change=change, seed=scan.fine(self._hollow))

    @cached_property
    def _hollow(self) -> Tensor:
        """Coarse, from 0 to 1: the middle of a pool of fluid that is wider and deeper than a sulcus.

        A slice that is dark throughout has lost its signal, as the last of a stack can.
        """
        scan, settings, (grey, white, _, depth_mm, _) = self.scan, self.scan.settings, self.scan.tissues
        tissue = (grey + white) * scan.share
        misplaced = (grey + white) * scan.halving.shrink(scan.fluid * self._outside_ventricles)
        *in_plane, _ = sorted(range(3), key=lambda axis: round(scan.spacing_mm[axis], 1))
        dark, whole = (part.sum(in_plane, keepdim=True) for part in (misplaced, tissue))
        unlit = gate(dark / (whole + 1), *settings.unlit_gate)
        share = scan.halving.blur(misplaced * (1 - unlit), settings.hollow_blur_mm)
        deep = gate(depth_mm, settings.hollow_mm, settings.hollow_widths[1])
        return gate(share, settings.hollow_share, settings.hollow_widths[0]).mul_(deep)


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
