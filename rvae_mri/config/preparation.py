"""The settings that turn scans into network input."""

from typing import Literal

from pydantic import Field, field_validator

from rvae_mri.config.section import Auto, Count, Positive, Section
from rvae_mri.contrasts import CONTRASTS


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
