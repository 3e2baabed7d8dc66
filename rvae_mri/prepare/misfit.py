"""How well the template fits a subject, and what a bad fit says of the header or the brain mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product

import numpy as np
import torch
from nibabel.affines import from_matvec

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.cuts import cut_planes, within
from rvae_mri.prepare.lattice import padded, working_grid
from rvae_mri.prepare.quality import Quality
from rvae_mri.prepare.scan import look_up
from rvae_mri.prepare.template import load_template
from rvae_mri.prepare.template_fit import fit_template
from rvae_mri.prepare.tissues import CELL_MM, Tissues, depth_at, template_maps, tissues_at
from rvae_mri.resample import resample, upright

# Sound scans have a misfit of 0.03 to 0.09, and the same with their axes exchanged 0.1 to 0.3.
SUSPECT_MISFIT, FAILED_MISFIT = 0.08, 0.12
BETTER_TURNED = 0.85  # of the misfit as the header has it
SLACK_MM = 5  # by which a real brain's surface differs from the template's
MOST_BEYOND_ML, MOST_LACKING_ML = 10, 50

_CELL_MM = 5
_MARGIN_MM = 20
_FEWEST_CELLS = 400  # 50 ml
_TURNS_FITTED = 2


@dataclass(frozen=True)
class _Coarse:
    """(C, X, Y, Z) scans and the brain's share of each cell. `seen` ends where the brain was cut off."""

    images: Array
    share: Array
    seen: Array
    grid: Grid

    @property
    def brain(self) -> Array:
        return self.share > 0.5

    def misfit(self, anatomy: Anatomy) -> float:
        """The share of the brain in which the outlines differ, times what the tissues leave unexplained.

        The outline is that of the affine alone, since a warp would follow any.
        """
        differing = (self.brain != (_affine_depth_mm(anatomy, self.grid) > 0)) & self.seen
        full = self.share > 0.95
        tissues = tissues_at(torch.from_numpy(anatomy.positions(self.grid)[:, full]))
        deep = tissues.depth_mm.numpy() > 3
        unexplained = _unexplained(self.images[:, full][:, deep], torch.stack(tissues[:3]).numpy()[:, deep])
        return float(differing.sum() / self.brain.sum()) * unexplained

    def placed(self, affine: Array) -> "_Coarse":
        def turn(data: Array) -> Volume:
            return upright(Volume(data, affine))

        share = turn(self.share)
        images = np.stack([turn(image).data for image in self.images])
        return _Coarse(images, share.data, turn(self.seen).data, share.grid)


def judge_fit(
    images: Sequence[Array],
    brain: Volume,
    anatomy: Anatomy,
    masked: Volume | None,
    settings: PreparationSettings,
    device: str,
) -> Quality:
    """`images` are about 1 in tissue. `masked` is the whole reference, if the user gave the brain mask.

    A brain too small to fit the template to has the misfit 1, and a flag for its volume already.
    """
    grid = padded(working_grid(brain.grid, (_CELL_MM,) * 3), _MARGIN_MM)
    share = resample(brain, grid, order="C")
    if np.sum(share > 0.5) < _FEWEST_CELLS:
        return Quality((), {"template_misfit": 1.0})
    scans = np.stack([resample(brain.holding(image), grid, order="C") for image in images])
    scans = scans.clip(0, settings.fit_brightest)
    planes = cut_planes(Volume(share > 0.5, grid.affine), settings)
    coarse = _Coarse(scans, share, within(planes, grid), grid)
    misfit = coarse.misfit(anatomy)
    flags = [] if masked is None else _mask_flags(coarse, anatomy, masked)
    if misfit > SUSPECT_MISFIT and _misfit_turned(coarse, settings, device) < BETTER_TURNED * misfit:
        flags.append("orientation doubtful (the brain fits the template better with other axes)")
    elif misfit > FAILED_MISFIT:
        flags.append(f"poor template fit (misfit {misfit:.2f})")
    return Quality(tuple(flags), {"template_misfit": round(misfit, 3)})


def _mask_flags(coarse: _Coarse, anatomy: Anatomy, reference: Volume) -> list[str]:
    """Only where the scan has signal does it matter what the mask holds."""
    grid = coarse.grid
    signal = look_up(reference, np.moveaxis(grid.positions_mm(), 0, -1))
    tissue = signal > 0.4 * np.median(signal[coarse.brain])
    depth_mm = _affine_depth_mm(anatomy, grid)
    faults = []
    if np.sum(tissue & ~coarse.brain & (depth_mm > SLACK_MM)) * grid.voxel_ml > MOST_LACKING_ML:
        faults.append("lacks part of the brain")
    if np.sum((signal != 0) & coarse.brain & (depth_mm < -SLACK_MM)) * grid.voxel_ml > MOST_BEYOND_ML:
        faults.append("takes in more than brain")
    return [f"brain mask doubtful (it {' and '.join(faults)})"] if faults else []


def _misfit_turned(coarse: _Coarse, settings: PreparationSettings, device: str) -> float:
    """The least misfit with other axes. All are tried as they are, and the likeliest are fitted."""
    unwarped, scale = np.zeros((3, 2, 2, 2), np.float32), settings.affine_scale
    enlarged = Anatomy(np.diag([scale] * 3 + [1]), unwarped, np.eye(4))
    turns = sorted(
        map(coarse.placed, _other_axes(coarse.brain, scale)), key=lambda turn: turn.misfit(enlarged)
    )
    return min(
        turn.misfit(
            fit_template(list(turn.images), Volume(turn.brain, turn.grid.affine), settings, device, False)
        )
        for turn in turns[:_TURNS_FITTED]
    )


def _other_axes(brain: Array, scale: float) -> Iterator[Array]:
    """Affines that give a brain the template's centre and proportions, which voxel sizes may have spoilt.

    The template is symmetric, so a flip from left to right would change nothing.
    """
    (centre_mm, spread_mm), cells = _template_moments(), np.argwhere(brain)
    for order, signs in product(permutations(range(3)), product([1], (1, -1), (1, -1))):
        turn = np.eye(3)[list(order)] * np.reshape(signs, (3, 1))
        if not np.array_equal(turn, np.eye(3)):
            linear = spread_mm[:, None] * turn / np.maximum(cells.std(0), 1)
            yield from_matvec(linear / scale, (centre_mm - linear @ cells.mean(0)) / scale)


@cache
def _template_moments() -> tuple[Array, Array]:
    depth_mm = Tissues(*template_maps(torch.device("cpu"))).depth_mm.numpy()
    points_mm = load_template("t1").affine[:3, 3] + CELL_MM * np.argwhere(depth_mm > 0)
    return points_mm.mean(0), points_mm.std(0)


def _unexplained(values: Array, tissues: Array) -> float:
    """The share of the variance of its ranks that tissue leaves in the contrast that it explains best."""
    if values.shape[1] < _FEWEST_CELLS // 4:
        return 1.0
    ranks = np.stack([np.searchsorted(np.sort(row), row) for row in values], 1).astype(float)
    design = np.vstack([tissues, np.ones(len(ranks))]).T
    errors = ranks - design @ np.linalg.lstsq(design, ranks, rcond=None)[0]
    return float(((errors.var(0) + 1) / (ranks.var(0) + 1)).min())


def _affine_depth_mm(anatomy: Anatomy, grid: Grid) -> Array:
    return depth_at(torch.from_numpy(Grid(grid.shape, anatomy.matrix @ grid.affine).positions_mm())).numpy()
