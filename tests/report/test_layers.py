import base64
import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from rvae_mri.report.layers import write_lesions, write_outline, write_scan
from tests.report.pictured import SHAPE, content, head


@pytest.fixture
def drawn(tmp_path):
    def draw(maps):
        write_scan(tmp_path / "scan.js", maps["scan"], maps["region"], maps["reconstruction"])
        write_lesions(tmp_path / "lesions.js", maps, 0.5)
        write_outline(tmp_path / "truth.js", maps["truth"])
        files = [content(tmp_path / f"{name}.js") for name in ("scan", "lesions", "truth")]
        return {name: layer for file in files for name, layer in file["layers"].items()}

    return draw


def voxels(layer):
    """Axial pictures put back on the RAS grid."""
    stack = np.zeros(SHAPE[::-1])
    pictures = [Image.open(io.BytesIO(base64.b64decode(text))) for text in layer["slices"]]
    stack[tuple(map(slice, layer["start"], layer["stop"]))] = np.stack(pictures)
    return stack[:, ::-1].T


@pytest.mark.parametrize("orientation", [((0, -1), (1, -1), (2, 1)), ((2, 1), (0, -1), (1, -1))])
def test_the_files_axis_order_does_not_matter(drawn, orientation):
    assert drawn(head(orientation)) == drawn(head())


def test_every_slice_shows_the_brain_and_a_margin_and_no_more(drawn):
    maps = head()
    grey = voxels(drawn(maps)["scan"])
    away_mm = ndimage.distance_transform_edt(~maps["region"].data, (2, 2, 2.5))
    assert grey[(away_mm <= 4) & ~maps["mask"].data].min() > 60
    assert grey[maps["kinds"].data == 1].min() > 200
    assert grey[maps["kinds"].data == 2].max() < 70
    far = maps["scan"].holding(np.where(away_mm > 11, 5000, maps["scan"].data))
    assert drawn(maps | {"scan": far}) == drawn(maps)


def test_a_mask_of_the_whole_head_does_not_show_the_face(drawn):
    maps = head(spacing_mm=(3.5, 3.5, 7))
    maps["region"] = maps["heatmap"] = maps["region"].holding(np.ones(SHAPE, bool))
    layers = drawn(maps)
    for name in ("scan", "heatmap"):
        assert voxels(layers[name])[:, -15:, :17].max() < 10
        assert voxels(layers[name])[:, :15].min() > 60


def test_outlines_follow_the_voxels_of_each_kind(drawn):
    layers = drawn(head())
    assert (layers["bright"]["start"], layers["bright"]["voxels"]) == ([14, 20, 16], [16] * 3)
    assert (layers["dark"]["start"], layers["dark"]["voxels"]) == ([15, 38, 30], [4])
    numbers = layers["outline"]["slices"][0].strip("Mz").replace("l", " ").split()
    corners = np.array(numbers, int).reshape(-1, 2).cumsum(0)
    assert set(map(tuple, corners.tolist())) == {(1, 0), (2, 1), (1, 2), (0, 1)}


def test_without_kinds_there_is_one_outline(drawn):
    layers = drawn({name: volume for name, volume in head().items() if name != "kinds"})
    assert layers["lesion"]["voxels"] == [16, 20, 16]
    assert "dark" not in layers


def test_empty_masks_and_nan_are_drawn_as_nothing(drawn):
    maps = head()
    maps["mask"].data[:] = maps["truth"].data[:] = 0
    maps["scan"].data[:25] = np.nan
    layers = drawn(maps)
    assert layers["bright"]["slices"] == layers["outline"]["slices"] == []
    assert voxels(layers["scan"])[20, 30, 15] < 20 < 100 < voxels(layers["scan"])[33, 30, 15]


def test_thick_sagittal_slices_are_shown_as_they_were_taken(drawn, tmp_path):
    assert drawn(head(spacing_mm=(4, 1, 1)))["bright"]["voxels"] == [12] * 4
    assert content(tmp_path / "scan.js")["sides"] == "PASI"
