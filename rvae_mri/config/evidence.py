"""The settings that turn a prepared scan into evidence, and evidence into lesions."""

from pydantic import Field

from rvae_mri.config.section import Fraction, NonNegative, Positive, Section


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


class DecisionSettings(Section):
    """From evidence and the lesion head to whole lesions. Pairs: where fluid is unlike a lesion, and like."""

    core_z: tuple[Positive, Positive] = Field((2.6, 2.5), description="Evidence throughout a lesion's core.")
    peak_z: Positive = Field(4.0, description="Evidence at a core's peak.")
    core_ml: tuple[Positive, Positive] = Field((0.003, 3.0), description="Least volume × z above `core_z`.")
    rival_share: Fraction = Field(0.1, description="Least share of the largest, for a core like fluid.")
    level_quantile: Fraction = Field(0.9, description="Quantile of the cores' change that is their level.")
    edge_share: tuple[Positive, Positive] = Field(
        (0.43, 0.25), description="Change at a lesion's edge, as a share of that level."
    )
    edge_change: Positive = Field(0.33, description="Change that is always past the edge.")
    edge_z: Positive = Field(1.3, description="Least z inside the edge.")
    reach_mm: tuple[Positive, Positive] = Field((2.5, 6.0), description="Reach of any core, and of a mass.")
    join_z: Positive = Field(4.5, description="Asymmetry that joins faint tissue to a mass.")
    peak_share: NonNegative = Field(0.58, description="Least peak change, as a share of the cores' level.")
    speck: NonNegative = Field(0.015, description="Least volume × z, per mm⁴ of the cores' thickness.")
    mass_ml: Positive = Field(5.0, description="Least volume of a mass.")
    mass_thickness_mm: Positive = Field(1.5, description="Least volume over surface of a mass's cores.")
    fill_mm: Positive = Field(3.0, description="Scale at which a mass's rim is closed and filled.")
    head_gain: tuple[NonNegative, NonNegative] = Field(
        (0.15, 0.25),
        description="Gain of the lesion head's logit on the evidence, and on the edge.",
    )
    head_logit: tuple[float, float] = Field((-0.9, -1.5), description="The logit below which it objects.")
