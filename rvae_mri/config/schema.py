"""Every setting, with its range. The defaults here are the `default` preset's."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from rvae_mri.config.evidence import DecisionSettings, EvidenceSettings
from rvae_mri.config.preparation import PreparationSettings
from rvae_mri.config.section import Auto, Count, Fraction, NonNegative, Odd, Positive, Section

Plane = Literal["sagittal", "coronal", "axial"]
PLANES: tuple[Plane, ...] = get_args(Plane)
"""Plane i lies across axis i of the working grid."""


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
    compile: bool = Field(False, description="Use `torch.compile`. It seldom pays on a CPU.")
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
