"""Reasons to doubt a subject's result. Each flag starts with a fixed phrase."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.alignment import Alignment
from rvae_mri.prepare.brain import Scans
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.scan import volume_ml
from rvae_mri.prepare.site import is_site_trait, outside, site_traits, usual_range

THICK_MM = 2.95  # 3 mm, as headers round it
THICK_RATIO = 1.5
BRAIN_ML = (800, 2100)
MOST_MISSING = 0.03
# A whole brain tapers: its outermost slice is far smaller than its largest.
CUT_FACE = 0.3
# How much smaller than another stripped contrast the reference may be.
LEAST_OF_OTHERS = 0.85
# A trait is unlike the cohort's beyond this many robust deviations, and never within the least difference.
TRAIT_DEVIATIONS = 3.5
LEAST_TRAIT_DIFFERENCE = 0.6
# How much nearer to the cohort's the traits must come, in sum, for two contrasts to be taken as swapped.
LEAST_SWAP_GAIN = 0.3

Profile = dict[str, float]
CohortProfile = dict[str, list[float]]
"""A site trait's lower and upper limit; any other's median, and how far from it a subject may lie."""


@dataclass(frozen=True)
class Quality:
    flags: tuple[str, ...]
    measures: dict[str, float]


def assess(scans: Scans, alignment: Alignment, missing: dict[str, float]) -> Quality:
    """`missing` holds the share of the brain that lay beyond each contrast's scan."""
    brain_ml = volume_ml(scans.outline)
    flags = list(scans.flags)
    if thick := [f"{name} {_slice_mm(scan):.1f} mm" for name, scan in scans.images.items() if _thick(scan)]:
        flags.append(f"thick slices ({', '.join(thick)})")
    if gaps := _coverage_gaps(scans, missing):
        flags.append(f"partial coverage ({', '.join(gaps)})")
    if not BRAIN_ML[0] <= brain_ml <= BRAIN_ML[1]:
        flags.append(f"implausible brain volume ({brain_ml:.0f} ml)")
    if alignment.doubtful:
        flags.append(f"poor registration ({', '.join(alignment.doubtful)})")
    measures = {
        "brain_volume_ml": round(brain_ml, 1),
        "slice_thickness_mm": round(max(_slice_mm(scan) for scan in scans.images.values()), 2),
        "registration_mm": round(max(alignment.displacements_mm.values(), default=0.0), 2),
    }
    return Quality(tuple(flags), measures)


def contrast_profile(prepared: Prepared) -> Profile:
    return _contrast_traits(prepared) | site_traits(prepared)


def _contrast_traits(prepared: Prepared) -> Profile:
    """Traits from -1 to 1 that tell contrasts apart, whatever the scanner's gain and offset.

    For each contrast, the skew of its quantiles: fluid gives T1 a dark tail and T2 a bright one. For each
    pair, the correlation of their ranks.
    """
    voxels = np.flatnonzero(prepared.brain)
    values = prepared.images.reshape(len(prepared.contrasts), -1)[:, voxels[:: 1 + len(voxels) // 30_000]]
    low, middle, high = np.quantile(values.astype(np.float32), [0.03, 0.5, 0.97], axis=1)
    skews = (high + low - 2 * middle) / np.maximum(high - low, 1e-3)
    ranks = [np.searchsorted(np.sort(row), row) for row in values.astype(np.float32)]
    centred = {name: rank - rank.mean() for name, rank in zip(prepared.contrasts, ranks, strict=True)}
    unit = {name: rank / max(float(np.linalg.norm(rank)), 1) for name, rank in centred.items()}
    traits = dict(zip(prepared.contrasts, skews, strict=True))
    traits |= {f"{one} against {other}": unit[one] @ unit[other] for one, other in combinations(unit, 2)}
    return {name: round(float(value), 3) for name, value in traits.items()}


def cohort_profile(profiles: Sequence[Profile]) -> CohortProfile:
    result = {}
    for name in dict.fromkeys(name for profile in profiles for name in profile):
        values = [profile[name] for profile in profiles if name in profile]
        result[name] = usual_range(name, values) if is_site_trait(name) else _centre_and_reach(values)
    return result


def _centre_and_reach(values: Sequence[float]) -> list[float]:
    centre = float(np.median(values))
    deviation = 1.4826 * float(np.median(np.abs(np.subtract(values, centre))))
    return [round(centre, 3), round(max(TRAIT_DEVIATIONS * deviation, LEAST_TRAIT_DIFFERENCE), 3)]


def unlike_cohort(prepared: Prepared, cohort: CohortProfile) -> tuple[str, ...]:
    """A flag if two contrasts look swapped; else for another scanner or protocol; else for an odd contrast.

    The skew of FLAIR or DWI is never odd, because a large lesion alone can turn it round.
    """
    profile = _contrast_traits(prepared)
    usual = {name: limits for name, limits in cohort.items() if name in profile}
    if swap := _better_swapped(prepared.contrasts, profile, usual):
        return (f"contrast unlike the training cohort ({' and '.join(swap)} look swapped)",)
    set_by_lesions = {name for name in prepared.contrasts if CONTRASTS[name].bright == 1}
    odd = [
        name
        for name, (typical, allowed) in usual.items()
        if name not in set_by_lesions and abs(profile[name] - typical) > allowed
    ]
    ranges = {name: limits for name, limits in cohort.items() if is_site_trait(name)}
    if ranges and (foreign := outside(site_traits(prepared), ranges)):
        return (f"unlike the training cohort ({', '.join(foreign + odd)})",)
    return (f"contrast unlike the training cohort ({', '.join(odd)})",) if odd else ()


def _better_swapped(contrasts: Sequence[str], profile: Profile, usual: CohortProfile) -> dict[str, str]:
    def distance(swap: dict[str, str]) -> float:
        return sum(abs(profile[_renamed(name, swap)] - typical) for name, (typical, _) in usual.items())

    swaps = [{one: other, other: one} for one, other in combinations(contrasts, 2)]
    best = min(swaps, key=distance, default={})
    return best if distance({}) - distance(best) > LEAST_SWAP_GAIN else {}


def _renamed(trait: str, swap: dict[str, str]) -> str:
    names = [swap.get(name, name) for name in trait.split(" against ")]
    return " against ".join(sorted(names, key=list(CONTRASTS).index))


def _coverage_gaps(scans: Scans, missing: dict[str, float]) -> list[str]:
    gaps = [
        f"{name} lacks {share:.0%} of the brain" for name, share in missing.items() if share > MOST_MISSING
    ]
    stripped = {name: volume_ml(scan) for name, scan in scans.images.items() if name not in scans.heads}
    reference = next(iter(scans.images))
    if reference in stripped and (share := stripped[reference] / max(stripped.values())) < LEAST_OF_OTHERS:
        gaps.append(f"{reference} holds {share:.0%} of the brain in the other scans")
    elif _cut_off(scans.outline.data):
        gaps.append(f"the brain is cut off in {reference}")
    return gaps


def _cut_off(brain: Array) -> bool:
    areas = (np.count_nonzero(brain, axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    return any(max(area[0], area[-1]) > CUT_FACE * area.max() for area in areas)


def _slice_mm(scan: Volume) -> float:
    return float(scan.grid.spacing_mm.max())


def _thick(scan: Volume) -> bool:
    return _slice_mm(scan) >= max(THICK_MM, THICK_RATIO * float(scan.grid.spacing_mm.min()))
