"""The settings that turn scans into network input."""

from typing import Literal

from pydantic import Field, field_validator

from rvae_mri.config.section import Auto, Count, Fraction, NonNegative, Pair, Positive, Section
from rvae_mri.contrasts import CONTRASTS

Triple = tuple[Positive, Positive, Positive]


class PreparationSettings(Section):
    """How scans become network input. Saved with the model, so that detection does the same."""

    contrasts: tuple[str, ...] = Field((), description="Empty takes the cohort's.")
    spacing_mm: Auto | Triple = Field(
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
    warp_mm: Pair = Field(
        (3.0, 7.0), description="Smoothing of the template's warp at the ventricles, and elsewhere."
    )

    # What `guided` mends and spares. Intensities, here and below, are shares of the tissue's.
    rounding: NonNegative = 0.01  # a background up to this comes from a file's slope and intercept
    wrapped: tuple[Count, Fraction, Fraction, Fraction] = (5, 0.9, 0.5, 0.05)  # see `values.unwrapped`
    same_stripping: Positive = 1.1  # a scan up to this many times a stripped reference has no skull either
    same_start_mm: NonNegative = 2.0  # registration does not search again from so near its result

    # The template fit.
    fit_scale_voxels: Count = 300_000  # about so many of the grid give each scan's scale
    fit_cell_mm: Pair = (7.0, 3.5)  # the coarse lattice, and the fine one
    fit_margin_mm: Positive = 10.0  # around the brain
    fit_fewest: int = Field(1000, ge=4)  # fine cells of brain, below which the template is only placed
    fit_facets: Count = 12  # of the brain's hull, the largest, are tried as faces where the scan ended
    # A face's outermost layer over the largest parallel one is under 0.25 in whole brains, over 0.7 in cut.
    fit_face: tuple[Positive, Fraction] = (6.0, 0.4)  # the layers' thickness in mm, and the least such share
    fit_steps: tuple[Count, Count, Count] = (10, 10, 6)  # each stage of the affine; coarse warp; fine warp
    fit_brightest: Positive = 3.5  # scans are clipped here
    fit_inside: tuple[Fraction, Fraction] = (0.9, 0.7)  # brain's and template's share of a cell of tissue
    fit_least: Triple = (0.05, 0.007, 0.02)  # brain's share of a cell; a tissue's prior; a scan's deviation
    fit_sampling: tuple[Count, Count] = (5, 3)  # the tissues' intensities: from one cell in; in rounds
    fit_outline_spread: Positive = 0.15  # the outline's deviation
    fit_cauchy: Triple = (4.0, 9.0, 6.0)  # squared error that halves the weight: tissue; outline; intensity
    affine_scale: Positive = 1.1  # first guess for a cut brain: the template is larger than a real one
    affine_stretch: Pair = (0.8, 1.25)  # range of each axis, about the first guess
    affine_blur_mm: Pair = (8.0, 4.0)  # of the template, in each stage
    affine_scan_blur_mm: Pair = (55**0.5, 7**0.5)  # of the scans, which their lattice has blurred by 3 mm
    affine_trust: Pair = (0.2, 1.0)  # in the tissues, against the outline
    affine_damping: Pair = (0.01, 50.0)  # of the mean curvature; the lever in mm that equates turn and shift
    affine_settled_mm: NonNegative = 0.003  # a stage ends at a step this small
    warp_blur_mm: Triple = (4.0, 1.5, 2.2)  # of the template on each lattice; of the scans
    warp_coarser: Positive = 1.6  # how much smoother the coarse warp is
    warp_update_mm: Positive = 7.0  # smoothing of each step
    warp_step: Triple = (1.2, 0.3, 0.02)  # gain (at 1.5 it swings); damping by mean curvature; by a constant
    warp_ventricle_mm: Pair = (12.0, 3.0)  # reach of the supple part, and width of its edge
    warp_lesion: Pair = (8.0, 1.5)  # width in mm of a misfit that is a lesion; squared error that halves it
    warp_fluid: tuple[Fraction, Positive] = (0.8, 0.4)  # cosine of a misfit to fluid; power of its weight

    # The bias field: the first, and then the guided one.
    bias_cut: Positive = 2.5  # residuals beyond this many robust deviations get no weight
    bias_first: tuple[Count, Count] = (20_000, 30)  # voxels, and iterations
    bias_cell_mm: Pair = (2.5, 10.0)  # of samples, and of the blocks that they are averaged in
    bias_blocks: tuple[Count, Fraction] = (100, 0.3)  # fewest; the least share of the usual samples in one
    bias_tissue: tuple[Fraction, float] = (0.2, 4.0)  # most fluid, and least depth in mm, in the template
    bias_range: Pair = (0.55, 1.9)  # intensities that count as tissue
    bias_ridge: Positive = 2e-3  # on each term, over the square of its freedom
    # High for a coil's ramp and bright rim, low for what could be a lesion in a corner.
    bias_ramp: Triple = (1.5, 1.0, 1.0)  # freedom of x, y, z
    bias_rim: Triple = (3.0, 3.0, 3.0)  # of x², y², z²
    bias_corner: Triple = (1.0, 0.5, 0.5)  # of yz, xy, xz
    bias_steps: tuple[Count, Positive, Count] = (4, 100.0, 11)  # stiffer steps; how much stiffer; the rest
    bias_least_cut: Positive = 0.03  # in log intensity
    bias_around: Pair = (1.8, 3.0)  # reach of a block's neighbours, in blocks; power of their mean weight

    # The correction of an extracted mask. Depths are below the template's surface.
    scalp_pixel_mm: Triple = (1.0, 1.5, 3.0)  # for thick slices; for thin ones; the least that is thick
    scalp_margin_mm: Pair = (6.0, 3.0)  # around the mask: what is looked at; what may be brain
    scalp_smoothing: Pair = (0.8, 3.0)  # of the head, in mm; where it is clipped
    scalp_deep: Triple = (6.0, 0.95, 9.0)  # sure brain: the mask's blur in mm, share and depth in mm
    scalp_cortex: Triple = (2.5, 0.9, 3.0)  # the same, for voxels with the intensity of tissue
    scalp_tissue: Positive = 0.25  # how far from 1 that may be
    scalp_fat: Pair = (1.3, 4.0)  # sure scalp: intensity, and height in mm over the template
    scalp_opening: Count = 2  # in voxels
    cavity_dark: Pair = (0.6, 2.0)  # greatest intensity, and least depth in mm
    cavity_blur_mm: Positive = 3.0  # the scale of `cavity_shares`
    cavity_shares: Triple = (0.9, 0.6, 0.03)  # of brain in the mirror; of dark in a core; of core at its rim
    cavity_ml: Positive = 3.0  # least volume of a core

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
