"""What the default method's network sees of a subject, and the patches that it learns from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from rvae_mri.config import Settings
from rvae_mri.filters import step
from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.evidence import Evidence
from rvae_mri.recipes.scan import Scan

KINDS = ("bright", "dark")
PLACE_CHANNELS = 7
SLICES = 3
FOCUS = 0.35  # of the patches are centred on something that looks like a lesion, excused or not
DOUBTFUL_Z = (2.0, 2.5)  # where fluid is unlike a lesion, and like
ARTEFACT_EXCUSE = 1.8


class Context(NamedTuple):
    """What is known beside the scans. Each has channels, then the volume's or the patch's axes."""

    expected: Tensor  # for each contrast
    spread: Tensor
    mirror: Tensor  # z in the other hemisphere
    excuse: Tensor  # from 0 to 2
    place: Tensor  # tissues, depth, nearness to the ventricles, and position

    def beside(self, images: Tensor, axis: int, *ahead: Tensor) -> Tensor:
        """The network's float16 channels: those `ahead`, then the context of the images.

        It is linear in the images, so painting needs nothing more.
        """
        z = (images - self.expected).div_(self.spread.clamp(min=0.01).mul_(4)).clamp_(-2.5, 2.5)
        z *= images.sign().abs_()  # several times as fast as a mask
        return torch.cat([part.half() for part in (*ahead, z, self.excuse, self.place, self.mirror)], axis)


class Patches(NamedTuple):
    """`images` is (n, contrast, slice, rows, columns); the rest is of the middle slice."""

    images: Tensor
    expected: Tensor
    spread: Tensor
    mirror: Tensor
    excuse: Tensor
    place: Tensor
    suspected: Tensor  # π: where the evidence finds each kind of lesion
    weight: Tensor  # w: how far the voxel is trusted as healthy
    tissue: Tensor
    free: Tensor  # where each kind of lesion may be painted
    spacing_mm: Tensor


def context_channels(contrasts: int) -> int:
    return 2 * contrasts + 1 + PLACE_CHANNELS


def stacked(scan: Scan, volumes: Mapping[str, Tensor], contrasts: Sequence[str]) -> Tensor:
    """One channel for each of the model's contrasts, blank for those that the subject lacks."""
    channels = scan.inside.new_empty(len(contrasts), *scan.brain.shape, dtype=torch.float16)
    for channel, name in zip(channels, contrasts, strict=True):
        channel[:] = volumes.get(name, 0)
    return channels


def context_of(scan: Scan, evidence: Mapping[str, Evidence], contrasts: Sequence[str]) -> Context:
    (grey, white, _, depth_mm, ventricle_mm), (x, y, z) = scan.tissues, scan.positions_mm
    place = [white, grey, (depth_mm / 20).clamp(-0.5, 1.5), (1 - ventricle_mm / 15).clamp(min=0)]
    place += [x.abs() / 50, (y + 20) / 70, z / 60]
    excuse, inside = next(iter(evidence.values())).excuse, scan.inside.half()
    return Context(
        expected=stacked(scan, {name: scan[name].expected for name in scan.images}, contrasts),
        spread=stacked(scan, {name: scan[name].spread for name in scan.images}, contrasts),
        mirror=scan.fine(torch.stack([_mirror(scan, name) for name in contrasts]).half()).mul_(inside),
        excuse=(2 - 2 / excuse).half().mul(inside)[None],
        place=scan.fine(torch.stack(place).half()).mul_(inside),
    )


def _mirror(scan: Scan, contrast: str) -> Tensor:
    if contrast not in scan.images:
        return torch.zeros_like(scan.tissues.grey)
    sides, (most_z, blur_mm) = scan.hemispheres, scan.settings.mirror
    means = sides.mean(scan.coarse(scan[contrast].z.clamp_(-most_z, most_z)), blur_mm)
    return sides.twin(means) / 3


def suspects(scan: Scan, evidence: Mapping[str, Evidence], settings: Settings) -> tuple[Tensor, Tensor]:
    """Where each kind of lesion is, by the evidence alone, and each voxel's weight as healthy tissue.

    A robust loss lowers the weight of what the model explains badly. A new model explains everything badly,
    and soon explains common lesions well, so the weights come from the evidence. What that excuses keeps
    its full weight, which is how the network learns that a recurring artefact is healthy.
    """
    found, doubt = torch.zeros(2, *scan.brain.shape, device=scan.brain.device), torch.zeros(())
    for kind, seen in evidence.items() if settings.lesions.outlier_weights else ():
        lesions = decide(seen, None, scan, settings.decision) > THRESHOLD
        rim = (5 * scan.fine(scan.nearby(lesions, 3))).clamp(max=1) * step(30 * (seen.change - 0.1))
        unusual = step(4 * (seen.strength * seen.seed - DOUBTFUL_Z[seen.like_fluid]))
        doubt = unusual.maximum(rim).maximum(lesions).maximum(doubt)
        found[KINDS.index(kind)] = lesions & (found[0] == 0)
    return found, ((1 - doubt) * scan.brain)[None]


def cut_patches(
    scan: Scan,
    evidence: Mapping[str, Evidence],
    labels: tuple[Tensor, Tensor],
    planes: Sequence[int],
    settings: Settings,
    count: int,
    generator: Generator,
) -> Patches:
    """At random places and in random planes. Half have left and right swapped."""
    contrasts, side = settings.preparation.contrasts, settings.lesions.patch_size
    context, brain = context_of(scan, evidence, contrasts), scan.brain[None]
    free = torch.cat([context.excuse < 2 - 2 / ARTEFACT_EXCUSE, scan.ventricles[None] < 0.5]) & brain
    volumes = [*context, *labels, (1 - scan.fluid) * brain, free]
    images, flat = stacked(scan, scan.images, contrasts), torch.cat([volume.half() for volume in volumes])
    centres = _centres(scan, evidence, count, generator)
    chosen = [planes[i] for i in torch.randint(len(planes), (count,), generator=generator).tolist()]
    places = list(zip(centres, chosen, (torch.rand(count, generator=generator) < 0.5).tolist(), strict=True))
    stacks = torch.stack([_patch(images, *place, (SLICES, side, side)) for place in places])
    maps = torch.stack([_patch(flat, *place, (1, side, side))[:, 0] for place in places])
    spacing_mm = [(min(scan.spacing_mm), scan.spacing_mm[plane]) for plane in chosen]
    sizes = torch.tensor(spacing_mm, device=maps.device)[..., None, None]
    return Patches(stacks, *maps.split([len(volume) for volume in volumes], 1), sizes)  # type: ignore[call-arg]


def _centres(
    scan: Scan, evidence: Mapping[str, Evidence], count: int, generator: Generator
) -> list[list[int]]:
    anywhere = scan.brain.nonzero()
    notable = (torch.stack([seen.z for seen in evidence.values()]).amax(0) > 3).nonzero()
    focused = int(count * FOCUS) if len(notable) else 0
    draws = [(anywhere, count - focused), (notable, focused)]
    chosen = [voxels[torch.randint(len(voxels), (n,), generator=generator)] for voxels, n in draws if n]
    return torch.cat(chosen).tolist()


def _patch(
    volume: Tensor, centre: list[int], plane: int, mirrored: bool, size: tuple[int, int, int]
) -> Tensor:
    """(channel, *size), with 0 beyond the volume."""
    axes = [plane, *(axis for axis in range(3) if axis != plane)]
    margins: list[int] = []
    part = volume.permute(0, *(axis + 1 for axis in axes))
    for dimension, (axis, length) in enumerate(zip(axes, size, strict=True), 1):
        start = centre[axis] - length // 2
        low, high = max(start, 0), min(start + length, part.shape[dimension])
        part, margins = (
            part.narrow(dimension, low, high - low),
            [low - start, start + length - high, *margins],
        )
    part = pad(part, margins)
    return part.flip(1 + axes.index(0)) if mirrored else part
