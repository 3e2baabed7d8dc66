"""The settings that turn a prepared scan into evidence, and evidence into lesions."""

from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from rvae_mri.config.section import Count, Fraction, NonNegative, Pair, Positive, Section


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError("each must be above the one before")
    return values


Knots = Annotated[tuple[float, ...], AfterValidator(_rising)]
Range = Annotated[Knots, Field(min_length=2, max_length=2)]
Gate = tuple[float, Positive]
"""Where a soft step is one half, and its width."""


class EvidenceSettings(Section):
    """How unusual a voxel is, without a network. z counts deviations of the subject's healthy tissue."""

    least_spread: Positive = Field(0.04, description="Least standard deviation, over the tissue's intensity.")
    shading_mm: Positive = Field(12.0, description="Scale of the shading that both hemispheres share.")
    usual_z: Positive = Field(2.0, description="Brightness of the mirror or cohort that excuses a place.")
    excuse: NonNegative = Field(0.7, description="How fast that excuse grows.")
    deep_mm: Positive = Field(15.0, description="Depth from which white matter is never excused.")
    deep_share: Fraction = Field(0.6, description="Share of it that is not grey, within about 3 mm.")
    edge_mm: float = Field(2.0, description="Depth at which evidence is halved by the brain's edge.")
    mass_mm: Positive = Field(4.0, description="Scale of left-right asymmetry.")
    mass_z: Positive = Field(3.0, description="Asymmetry that overrules an excuse.")
    mass_gain: NonNegative = Field(0.25, description="What a unit of asymmetry adds to the evidence.")
    t2_weight: NonNegative = Field(0.7, description="Weight of T2 in the asymmetry.")
    adc_excess: float = Field(0.0, description="Rise of the ADC that halves DWI's evidence.")
    fluid_mm: Positive = Field(2.0, description="Scale of evidence where fluid looks like a lesion.")
    hollow_share: Fraction = Field(0.6, description="Share of fluid, within about 3 mm, in a cavity's core.")
    hollow_mm: float = Field(8.0, description="Depth of that core.")
    ventricle_mm: Positive = Field(5.0, description="Reach of the ventricles beyond the template's.")

    # Healthy tissue. Intensities, here and below, are shares of the tissue's.
    halved_below_mm: NonNegative = 1.3  # such voxels are paired for what is smooth
    noisy_below_mm: NonNegative = 1.9  # such voxels get a median filter
    samples: tuple[Count, Count] = (140_000, 30)  # of the grid, for a level and spread; the fewest for one
    dither: NonNegative = 0.02  # or medians would jump between the levels of a scan that has few
    healthy_z: Positive = 2.5
    trimmings: Count = 4
    tissue: tuple[Fraction, float] = (0.25, 3.0)  # most fluid, and least depth in mm, in the template
    grey_prior: tuple[Positive, Positive, Positive] = (0.02, 0.01, 1.5)  # added to grey; to weight; blur, mm
    grey_shares: Knots = Field((0.1, 0.45, 0.8), min_length=3, max_length=3)  # white matter, mixed, grey
    grey_ranges: tuple[Range, Range, Range] = ((0, 0.2), (0.3, 0.6), (0.65, 1))
    fluid_level: tuple[Fraction, Positive, Positive] = (0.8, 0.7, 0.5)  # its prior; change if none; least
    fluid_gate: Gate = (0.5, 1 / 15)  # as a share of that level
    ventricle_edge_mm: Pair = (1 / 1.5, 1.0)  # width of `ventricle_mm`; reach that holds whatever is there

    # The hemispheres' tables.
    table_least: Fraction = 0.01  # of the fullest cell's count, at which a mean is halved
    table_covered: tuple[Fraction, Fraction] = (0.02, 0.5)  # a cell in the brain, of the fullest; of usual
    table_blur_mm: Positive = 2.8  # of the peaks

    # Where fluid is dark and lesions are bright.
    independence: Fraction = 0.75  # the sum of n contrasts' z is divided by n to this power
    deep_blur_mm: Positive = 3.0
    excuse_widths: tuple[Positive, Positive, Positive] = (0.1, 2.0, 1.25)  # of deep_share, deep_mm, edge_mm
    mass_width: Positive = 0.5  # of `mass_z`
    mass_range: Range = (1.0, 5.0)  # of the asymmetry that adds to the evidence
    asymmetry_z: Range = (-1.0, 3.0)  # z is clipped to this
    asymmetry_least: Positive = 0.3  # spread of the sides' difference
    t2_z: Range = (-1.0, 5.0)  # T2's is clipped to this, and counts where the other is above its start
    t2_scale: Positive = 1.4  # the deviation of their sum
    adc_width: Positive = 1 / 15

    # Where lesions look like fluid.
    wet_change: tuple[float, float] = (-0.1, 0.3)  # the least change that counts, and the most beyond fluid's
    # From the surface; from the ventricles; from those, for tissue that counts as healthy.
    wet_margin_mm: tuple[float, float, float] = (3.0, 3.0, 4.0)
    wet_width_mm: Positive = 1.0  # of the first
    wet_shading: Pair = (0.5, 0.3)  # its scale, as a share of `shading_mm`; most change that counts in it
    wetness: Pair = (0.25, 3.5)  # grey matter's, beside fluid's 1; blur in mm
    # The ranges that are compared, and the usual wetness of each.
    wetness_edges: Knots = Field((0, 0.06, 0.12, 0.2, 0.3, 0.45, 1), min_length=7, max_length=7)
    wetness_knots: Knots = Field((0.04, 0.09, 0.16, 0.25, 0.37, 0.55), min_length=6, max_length=6)
    wet_least_spread: Positive = 0.02
    wet_peak_mm: Positive = 1.5
    wet_usual_z: Pair = (1.5, 6.0)  # the `usual_z` here; the most that the mirror counts for
    pool_gate: Gate = (0.5, 0.05)  # share of fluid, within `fluid_mm`, in a pool as against a sulcus
    unlit_gate: Gate = (0.45, 0.05)  # share of a slice that is dark where it has lost its signal
    hollow_blur_mm: Positive = 3.0
    hollow_least: Fraction = 0.1  # hollowness that some place must have for cavities to be sought
    hollow_widths: Pair = (0.05, 1.0)  # of `hollow_share` and `hollow_mm`

    # What the network is shown of the mirror.
    mirror: Pair = (4.0, 2.5)  # the most z; blur in mm


class DecisionSettings(Section):
    """From evidence and the lesion head to whole lesions. Pairs: where fluid is unlike a lesion, and like."""

    core_z: Pair = Field((2.6, 2.5), description="Evidence throughout a lesion's core.")
    peak_z: Positive = Field(4.0, description="Evidence at a core's peak.")
    core_ml: Pair = Field((0.003, 3.0), description="Least volume × z above `core_z`.")
    rival_share: Fraction = Field(0.1, description="Least share of the largest, for a core like fluid.")
    level_quantile: Fraction = Field(0.9, description="Quantile of the cores' change that is their level.")
    edge_share: Pair = Field((0.43, 0.25), description="Change at a lesion's edge, as a share of that level.")
    edge_change: Positive = Field(0.33, description="Change that is always past the edge.")
    mass_edge: Pair = Field((0.32, 0.45), description="Those two for a bright mass, whose edge fades.")
    edge_z: Positive = Field(1.3, description="Least z inside the edge.")
    reach_mm: Pair = Field((2.5, 6.0), description="Reach of any core, and of a mass.")
    join_z: Positive = Field(4.5, description="Asymmetry that joins faint tissue to a mass.")
    peak_share: NonNegative = Field(0.58, description="Least peak change, as a share of the cores' level.")
    speck: NonNegative = Field(0.015, description="Least volume × z, beside cores 1 mm thick.")
    mass_ml: Positive = Field(5.0, description="Least volume of a mass.")
    mass_thickness_mm: Positive = Field(1.5, description="Least volume over surface of a mass's cores.")
    fill_mm: Positive = Field(3.0, description="Scale at which a mass's rim is closed and filled.")
    spot_change: Positive = Field(0.125, description="How far a spot stands out from white matter.")
    head_gain: tuple[NonNegative, NonNegative] = Field(
        (0.15, 0.25),
        description="Gain of the lesion head's logit on the evidence, and on the edge.",
    )
    head_logit: tuple[float, float] = Field((-0.9, -1.5), description="The logit below which it objects.")

    head_least: float = Field(0.01, gt=0, lt=0.5)  # its probability is kept this far from 0 and 1
    head_band: Positive = 0.15  # around the edge, in which its usual logit is taken
    strongest_z: Positive = 6.0  # more than this above a level adds no more to a piece's weight
    level_range: Pair = (0.05, 1.0)  # the least level; the most that `peak_share` is a share of
    mass_range_mm: Range = (1.3, 2.0)  # of the cores' thickness, over which `mass_edge` takes over
    near: Pair = (0.1, 0.02)  # share of cores at which nothing is excused; the least at the wider scale
    reached: Pair = (0.2, 2.0)  # the edge may lie where that share is reached so far, or at this evidence
    ratio_most: Positive = 2.0  # to the edge's change
    speck_z: Positive = 2.0  # above which a piece's weight counts
    speck_growth: Pair = (5.0, 0.5)  # power of the thickness; most share of the heaviest piece
    fill_shares: tuple[Fraction, Count, Positive] = (0.35, 4, 0.85)  # closed; of six sides; filled
    heat_power: Positive = 3.0  # how steeply the heatmap passes one half

    spot_blur_mm: Positive = 0.6
    spot_shell_mm: Pair = (1.8, 2.5)  # the voxels that a spot is compared with
    spot_fewest: Count = 8  # of those
    spot_quantile: Fraction = 0.8  # of those
    spot_noise: NonNegative = 5.0  # it must also stand out by this many times what the median filter removes
    spot_least: tuple[Positive, float] = (0.15, 4.0)  # its change from what is expected; its depth in mm
    spot_t1: Pair = (1.2, 0.6)  # white matter's T1, and what a unit less in the shell costs
    spot_white: Positive = 0.3  # what a shell with none of the template's white matter costs, without a T1
    spot_head: NonNegative = 0.17  # what the logit adds, as a share of its gain on the evidence
