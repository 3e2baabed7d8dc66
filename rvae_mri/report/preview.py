"""One subject's picture: scan, reconstruction, heatmap and outlines through several axial slices."""

import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation
from PIL import Image, ImageDraw, ImageFont

from rvae_mri.files import atomic
from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.prepare.lattice import upright_spacing_mm

SLICES = 6
TILE = (144, 172)  # width and height in pixels
ROWS = ("Scan", "Reconstruction", "Heatmap", "Outlines")
SIZE = (SLICES * TILE[0], len(ROWS) * TILE[1])
FOUND_COLOUR = (255, 64, 32)
TRUE_COLOUR = (0, 230, 255)
DIMMED = [level * 3 // 4 for level in range(256)] * 3

# From nothing to twice the threshold, which falls on the middle colour.
HEAT_COLOURS = ((28, 28, 44), (70, 30, 120), (200, 50, 80), (250, 150, 20), (255, 250, 190))


def write_preview(
    path: Path, scan: Volume, maps: Mapping[str, Volume], threshold: float, truth: Array | None = None
) -> None:
    """Write a JPEG. `scan` is the reference contrast as read, on the grid of the four `maps`."""
    picture = draw_preview(scan, maps, threshold, truth)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=60, subsampling=0, optimize=True)
    with atomic(path) as partial:
        partial.write_bytes(encoded.getvalue())


def draw_preview(
    scan: Volume, maps: Mapping[str, Volume], threshold: float, truth: Array | None = None
) -> Image.Image:
    """The subject's left is on the left. Only voxels of the analysed region are drawn, so never a face."""
    volumes = {name: volume.data for name, volume in maps.items()} | {"scan": scan.data}
    if truth is not None:
        volumes["truth"] = truth
    upright, size = _upright(volumes, scan)
    chosen = _choose_slices(upright["region"], [upright[n] for n in ("truth", "mask") if n in upright])
    slices = {name: data[:, ::-1, chosen].T for name, data in upright.items()}
    brain = slices["region"] > 0
    low, high = _window(slices["scan"][brain])
    greys = [_bytes(slices[name], brain, low, high) for name in ("scan", "reconstruction")]
    heat = _bytes(slices["heatmap"], brain, 0, 2 * threshold)

    picture = Image.new("RGB", SIZE)
    for column in range(len(chosen)):
        seen, healthy = (_enlarge(grey[column], size).convert("RGB") for grey in greys)
        outlined = seen.point(DIMMED)
        outlined.paste(FOUND_COLOUR, mask=_around(_covered(slices["mask"][column], size)))
        if truth is not None:  # just inside its edge, so that both outlines show where they agree
            outlined.paste(TRUE_COLOUR, mask=_around(~_covered(slices["truth"][column], size)))
        for row, tile in enumerate((seen, healthy, _heat_tile(heat[column], brain[column], size), outlined)):
            corner = (column * TILE[0] + (TILE[0] - size[0]) // 2, row * TILE[1] + (TILE[1] - size[1]) // 2)
            picture.paste(tile, corner)
    picture.paste((210, 210, 210), mask=_lettering())
    return picture


def _upright(volumes: dict[str, Array], scan: Volume) -> tuple[dict[str, Array], tuple[int, int]]:
    """Views cropped to the region with axes nearest to RAS, and the size in pixels of one slice."""
    box = bounding_box(volumes["region"]) if volumes["region"].any() else (slice(None),) * 3
    orientation = io_orientation(scan.affine)
    upright = {name: apply_orientation(data[box], orientation) for name, data in volumes.items()}
    extent_mm = (upright["region"].shape * upright_spacing_mm(scan.grid))[:2]
    width, height = np.maximum(extent_mm * ((np.array(TILE) - 8) / extent_mm).min(), 1)
    return upright, (round(width), round(height))


def _choose_slices(region: Array, masks: list[Array]) -> list[int]:
    """Slices with much lesion, or else much brain, each new one kept away from those already chosen.

    Each mask counts alike, so that a small true lesion is not lost beside a large false one.
    """
    areas = np.array([np.count_nonzero(mask, axis=(0, 1)) for mask in (region, *masks)])
    shares = areas / np.maximum(areas.max(1, keepdims=True), 1)
    interest = 0.3 * shares[0] + np.sqrt(shares[1:]).sum(0)
    chosen: list[int] = []
    while len(chosen) < SLICES and interest.any():
        chosen.append(int(interest.argmax()))
        distance = np.arange(len(interest)) / len(interest) - chosen[-1] / len(interest)
        interest *= 1 - np.exp(-((8 * distance) ** 2))
    return sorted(chosen)


def _window(tissue: Array) -> tuple[float, float]:
    """Black and white levels that keep ordinary tissue a middle grey, against which lesions show."""
    tissue = tissue[np.isfinite(tissue)]
    darkest, middle, brightest = np.percentile(tissue, [0.5, 50, 99.8]) if tissue.size else (0, 0, 1)
    black = min(darkest, 0)
    return black, max(brightest, black + 1.8 * (middle - black))


def _bytes(values: Array, brain: Array, low: float, high: float) -> Array:
    scaled = (values - low) * (255 / (high - low if high > low else 1))
    return np.where(brain & np.isfinite(scaled), scaled.clip(0, 255), 0).astype(np.uint8)


def _enlarge(plane: Array, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(plane)).resize(size, Image.Resampling.BICUBIC)


def _heat_tile(heat: Array, brain: Array, size: tuple[int, int]) -> Image.Image:
    coloured = _enlarge(heat, size)
    coloured.putpalette(_heat_palette())
    tile = Image.new("RGB", size)
    tile.paste(coloured.convert("RGB"), mask=_enlarge(brain.astype(np.uint8) * 255, size))
    return tile


def _covered(mask: Array, size: tuple[int, int]) -> Array:
    """The pixels that show any of the mask, however small a lesion is."""
    fine = Image.fromarray(np.ascontiguousarray(mask > 0).astype(np.uint8) * 255)
    return np.asarray(fine.resize(size, Image.Resampling.BOX)) > 0


def _around(pixels: Array) -> Image.Image:
    padded = np.pad(pixels, 1)
    near = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return Image.fromarray(near & ~pixels)


@cache
def _heat_palette() -> bytes:
    stops = np.linspace(0, 255, len(HEAT_COLOURS))
    channels = [np.interp(np.arange(256), stops, channel) for channel in zip(*HEAT_COLOURS, strict=True)]
    return np.stack(channels, 1).astype(np.uint8).tobytes()


@cache
def _lettering() -> Image.Image:
    """Row names and the marks L and R, the same in every picture."""
    layer = Image.new("L", SIZE)
    draw, font = ImageDraw.Draw(layer), ImageFont.load_default(12)
    for row, name in enumerate(ROWS):
        draw.text((3, row * TILE[1] + 1), name, 255, font)
        for column in range(SLICES):
            bottom = (row + 1) * TILE[1] - 6
            draw.text((column * TILE[0] + 8, bottom), "L", 255, font, anchor="ls")
            draw.text(((column + 1) * TILE[0] - 8, bottom), "R", 255, font, anchor="rs")
    return layer
