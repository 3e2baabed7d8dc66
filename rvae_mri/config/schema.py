"""Every setting, with its range. The defaults here are the `default` preset's."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from rvae_mri.contrasts import CONTRASTS

Auto = Literal["auto"]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Plane = Literal["sagittal", "coronal", "axial"]
PLANES: tuple[Plane, ...] = get_args(Plane)
"""Plane i lies across axis i of the working grid."""


def _odd(width: int) -> int:
    if width % 2 == 0:
        raise ValueError("must be odd")
    return width


Odd = Annotated[int, Field(gt=0, le=15), AfterValidator(_odd)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PreparationSettings(Section):
    """How scans become network input. Saved with the model, so that detection does the same."""

    contrasts: tuple[str, ...] = Field((), description="Empty takes the cohort's.")
    spacing_mm: Auto | tuple[Positive, Positive, Positive] = Field(
        "auto", description="Working voxel size (left-right, back-front, down-up)."
    )
    ragged: bool = Field(True, description="Let subjects lack contrasts, and keep coarser voxels.")
    field_of_view: Literal["brain"] | Count = Field(
        "brain", description="In-plane size of the working grid, in voxels."
    )
    slices: Literal["all"] | Count = Field("all", description="Central axial slices to analyse.")
    normalisation: Literal["tissue", "p95"] = Field(
        "tissue", description="Divide each contrast by the brain's median, or 95th percentile."
    )
    bias: Literal["auto", "all", "heads", "none"] = Field(
        "auto", description="Scans to correct: `auto` is all, `heads` those with a skull, and DWI."
    )
    guided: bool = Field(True, description="Correct the brain mask and the bias field by the template fit.")
    warp_mm: tuple[Positive, Positive] = Field(
        (3.0, 7.0), description="Smoothing of the template's warp at the ventricles, and elsewhere."
    )

    @property
    def is_ragged(self) -> bool:
        """A fixed field of view is for a network that takes one shape of input."""
        return self.ragged and self.field_of_view == "brain"

    @field_validator("contrasts")
    @classmethod
    def _known_and_ordered(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        wanted = {name.strip().lower() for name in names}
        if unknown := sorted(wanted - CONTRASTS.keys()):
            raise ValueError(f"unknown contrast {', '.join(unknown)}; choose from {', '.join(CONTRASTS)}")
        return tuple(name for name in CONTRASTS if name in wanted)


class NetworkSettings(Section):
    kind: Literal["multiscale", "larsen"] = Field("multiscale", description="The architecture.")
    width: Count = Field(48, description="Channels at the finest scale.")
    latent: Count = Field(8, description="Latent channels per scale (multiscale) or in all (larsen).")
    anatomy: bool = Field(True, description="Give it anatomy, and decide lesion by lesion (multiscale).")
    hidden: Count = Field(2048, description="Units in the encoder's dense layers (larsen).")


class ObjectiveSettings(Section):
    """The loss: a likelihood, a divergence on it, and the latent term."""

    likelihood: Literal[
        "gaussian", "gaussian_learned", "gaussian_map", "student_t", "bernoulli", "continuous_bernoulli"
    ] = Field("gaussian", description="The decoder's distribution.")
    sigma: Positive = Field(0.1, description="Standard deviation, or its start where learned.")
    prior_rate: Positive = Field(1.0, description="b of the Gamma(1, b) prior of `gaussian_map`.")
    divergence: Literal["kl", "beta", "gamma"] = Field("beta", description="The data term's divergence.")
    beta: Auto | NonNegative = Field(0.0, description="The divergence's exponent; 0 is the plain VAE.")
    per: Literal["sample", "element"] = Field(
        "element", description="What is weighted as one: slice or voxel."
    )
    normalised: bool = Field(True, description="Rescale so that the exponent leaves the KL weight alone.")
    kl_weight: NonNegative = Field(1.0, description="Weight of the latent term.")


class TrainingSettings(Section):
    steps: Auto | Count = Field("auto", description="Optimiser steps.")
    batch_size: Count = Field(32, description="Samples a step, on each device.")
    patches: Count = Field(12288, description="Patches kept on the device.")
    learning_rate: Positive = Field(2e-3, description="Peak learning rate.")
    warmup_steps: int = Field(50, ge=0, description="Steps of linear warm-up.")
    decay_fraction: Fraction = Field(0.5, description="Share of the steps over which the rate falls to 0.")
    weight_decay: NonNegative = Field(0.01, description="AdamW's weight decay.")
    clip_norm: NonNegative = Field(5.0, description="Largest gradient norm; 0 does not clip.")
    precision: Literal["auto", "float32"] = Field("auto", description="`auto` is bf16 where it is native.")
    compile: bool = Field(False, description="Use `torch.compile`. No faster on a CPU.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seed of every random choice.")


class OutlierSettings(Section):
    """The paper's simulated outliers, added to the training slices."""

    kinds: tuple[Literal["blobs", "dropout"], ...] = Field(
        (), description="The paper's simulated outliers to add."
    )
    fraction: Fraction = Field(0.1, description="Share of the slices that get one.")


class LesionSettings(Section):
    """What the multi-scale network is told about lesions. The larsen network uses only `polarity`."""

    polarity: Literal["auto", "bright", "dark", "both"] = Field("auto", description="Which lesions to find.")
    radius_mm: Auto | tuple[Positive, Positive] = Field(
        "auto", description="Smallest and largest simulated lesion."
    )
    simulated_fraction: Fraction = Field(0.75, description="Share of the patches given simulated lesions.")
    outlier_weights: bool = Field(True, description="Keep suspected lesions out of the loss.")
    dropout_fraction: Fraction = Field(0.2, description="Share of the patches that lose some contrasts.")
    head_weight: NonNegative = Field(20.0, description="Weight of the lesion head's loss; 0 leaves it out.")
    patch_size: Count = Field(64, multiple_of=16, description="Side of a training patch in voxels.")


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


class ScoringSettings(Section):
    planes: Auto | Annotated[tuple[Plane, ...], Field(min_length=1)] = Field(
        "auto", description="Slice directions to train on and average over."
    )
    median_voxels: Auto | tuple[Odd, Odd, Odd] = Field(
        "auto", description="Median filter, unless lesions are decided whole."
    )


class Settings(Section):
    preparation: PreparationSettings = PreparationSettings()
    network: NetworkSettings = NetworkSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    training: TrainingSettings = TrainingSettings()
    outliers: OutlierSettings = OutlierSettings()
    lesions: LesionSettings = LesionSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    decision: DecisionSettings = DecisionSettings()
    scoring: ScoringSettings = ScoringSettings()
    holdout: float = Field(0.0, ge=0, lt=1, description="Share of the people kept out of training.")

    @property
    def has_head(self) -> bool:
        """Whether the network gives lesion probabilities, and so a heatmap from 0 to 1."""
        return self.network.kind == "multiscale" and self.lesions.head_weight > 0

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        size = self.preparation.field_of_view
        if self.network.kind == "larsen":
            if size == "brain" or size % 8:
                raise ValueError("the larsen network needs preparation.field_of_view, a multiple of 8")
            if self.scoring.planes not in ("auto", ("axial",)):
                raise ValueError("the larsen network takes axial slices only")
        return self
