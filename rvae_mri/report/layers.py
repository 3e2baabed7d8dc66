"""A subject's pictures: layers of slices, which the report loads when that subject is opened.

The scan, the lesions and each further outline have a file each, so that none is drawn again when another
changes. Each layer knows its place on the grid, which must be the same for all of a subject's files.
The files are scripts, since a page on `file://` may load no other kind of data.
"""

import base64
import io
import json
from collections.abc import Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
from contourpy import contour_generator
from PIL import Image

from rvae_mri.files import write_text
from rvae_mri.geometry import Array, Box, Volume, bounding_box
from rvae_mri.inference.mask import DARK
from rvae_mri.report.stack import Frame, surroundings, without_face

SCAN_QUALITY = 85
MAP_QUALITY = 65
PLANES_AT_ONCE = 8
_STEPS = np.array(
    [f"{x} {y}" for x in range(-2, 3) for y in range(-2, 3)], object
)  # all that a contour takes

Layer = dict[str, Any]


def write_scan(path: Path, scan: Volume, region: Volume, reconstruction: Volume | None = None) -> None:
    """The reference contrast as read, with a margin of the head, and the outline of the analysed voxels.

    No threshold changes this file.
    """
    frame = Frame.of(scan.grid)
    brain = frame.stack(without_face(region).data).copy()  # a flipped view is slow to search
    layers = {"brain": _outline(brain)}
    if brain.any():
        box, visible = surroundings(brain, frame.spacing_mm)
        voxels, inside = frame.stack(scan.data)[box], brain[box]
        window = _window(voxels[:, ::2, ::2][inside[:, ::2, ::2]])
        layers["scan"] = _pictures(voxels, box, window, visible, SCAN_QUALITY)
        if reconstruction is not None:
            healthy = frame.stack(reconstruction.data)[box]
            layers["reconstruction"] = _pictures(healthy, box, window, inside, MAP_QUALITY)
    _write(path, frame, layers)


def write_lesions(path: Path, maps: Mapping[str, Volume], threshold: float) -> None:
    """From the maps `mask`, `heatmap`, `region` and, if it is there, `kinds`: 1 for bright, 2 for dark.

    The heatmap runs from 0 to twice the threshold.
    """
    frame = Frame.of(maps["mask"].grid)
    shown = frame.stack(without_face(maps["region"]).data).copy()
    box = bounding_box(shown)
    mask = (frame.stack(maps["mask"].data)[box] > 0) & shown[box]
    if "kinds" in maps:
        dark = frame.stack(maps["kinds"].data)[box] == DARK
        layers = {"bright": _outline(mask & ~dark, box), "dark": _outline(mask & dark, box)}
    else:
        layers = {"lesion": _outline(mask, box)}
    heatmap = frame.stack(maps["heatmap"].data)[box]
    layers["heatmap"] = _pictures(heatmap, box, (0, 2 * threshold), shown[box], MAP_QUALITY)
    _write(path, frame, layers)


def write_outline(path: Path, mask: Volume) -> None:
    """A true mask, or the user's correction, as booleans."""
    frame = Frame.of(mask.grid)
    _write(path, frame, {"outline": _outline(frame.stack(mask.data.astype(bool, copy=False)))})


def _write(path: Path, frame: Frame, layers: dict[str, Layer]) -> None:
    content = {"spacing_mm": frame.spacing_mm.round(5).tolist(), "sides": frame.sides, "layers": layers}
    write_text(path, f"document.currentScript.content = {json.dumps(content)};\n")


def _layer(box: Box, slices: list[str]) -> Layer:
    return {"start": [side.start for side in box], "stop": [side.stop for side in box], "slices": slices}


def _window(tissue: Array) -> tuple[float, float]:
    """Black and white levels that keep ordinary tissue a middle grey, against which lesions show."""
    tissue = tissue[np.isfinite(tissue)]
    darkest, middle, brightest = np.percentile(tissue, [0.5, 50, 99.8]).tolist() if tissue.size else (0, 0, 1)
    black = min(darkest, 0)
    return black, max(brightest, black + 1.8 * (middle - black))


def _pictures(voxels: Array, box: Box, window: tuple[float, float], visible: Array, quality: int) -> Layer:
    """Each slice as a grey JPEG, one pixel a voxel. What is not finite is black."""
    low, high = window
    gain = 255 / (high - low if high > low else 1)
    slices = []
    for plane, shown in zip(voxels, visible, strict=True):
        grey = np.subtract(plane, low, dtype=np.float32, order="C")
        grey *= gain
        if not (finite := np.isfinite(grey)).all():
            grey[~finite] = 0
        slices.append(_jpeg((grey.clip(0, 255, out=grey) * shown).astype(np.uint8), quality))
    return _layer(box, slices)


def _jpeg(plane: Array, quality: int) -> str:
    encoded = io.BytesIO()
    Image.fromarray(plane).save(encoded, "JPEG", quality=quality, optimize=True)
    return base64.b64encode(encoded.getvalue()).decode()


def _outline(mask: Array, within: Box = (slice(0, None),) * 3) -> Layer:
    """Each slice's outline as an SVG path in half voxels from the layer's corner, and its voxel count.

    `mask` holds the part `within` of a stack. scikit-image would join the contours in Python, too slowly.
    """
    box = bounding_box(mask)
    planes = np.pad(mask[box], ((0, 0), (1, 1), (1, 1)))  # so that every contour is closed
    paths = [
        _paths(planes[start : start + PLANES_AT_ONCE]) for start in range(0, len(planes), PLANES_AT_ONCE)
    ]
    placed = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(within, box, strict=True))
    return _layer(placed, list(chain(*paths))) | {
        "voxels": [int(np.count_nonzero(plane)) for plane in planes]
    }


def _paths(planes: Array) -> list[str]:
    """The planes are traced as one tall picture, since each call costs as much as tracing a plane."""
    count, height, width = planes.shape
    tracer = contour_generator(z=planes.reshape(-1, width), line_type="ChunkCombinedOffset")
    (points,), (offsets,) = cast(Any, tracer.lines(0.5))
    paths = [""] * count
    if points is not None:
        halves = np.rint(2 * points).astype(int)
        steps = np.diff(halves, axis=0) + 2
        words = _STEPS[5 * steps[:, 0].clip(0, 4) + steps[:, 1].clip(0, 4)].tolist()
        for (start, stop), (x, y) in zip(
            pairwise(offsets.tolist()), halves[offsets[:-1]].tolist(), strict=True
        ):
            plane, y = divmod(y, 2 * height)
            paths[plane] += f"M{x - 1} {y - 1}l{' '.join(words[start : stop - 1])}z"
    return paths
