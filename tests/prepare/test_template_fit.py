"""The fit on brains made from the template, whose true positions in it are known."""

from functools import partial

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Grid, Volume
from rvae_mri.parallel import parallel_map
from rvae_mri.prepare import prepare
from rvae_mri.prepare.template import load_template
from rvae_mri.prepare.template_fit import fit_template
from rvae_mri.prepare.tissues import CELL_MM, template_maps, tissues_at

SIGNALS = {"t1": (0.7, 1.0, 0.2), "t2": (1.3, 1.0, 2.8), "flair": (1.2, 1.0, 0.25)}
GRID = Grid((48, 54, 46), from_matvec(4.0 * np.eye(3), [-94, -106, -90]))


def pose(axis="x", degrees=0):
    """From the world to the template."""
    return from_matvec(1.1 * Rotation.from_euler(axis, degrees, degrees=True).as_matrix(), [3, -17, 5])


def scan_of(matrix, contrast="t1", grid=GRID):
    tissues = tissues_at(torch.from_numpy(Grid(grid.shape, matrix @ grid.affine).positions_mm()))
    shares = torch.stack(tissues[:3]).numpy()
    noise = np.random.default_rng(0).normal(1, 0.03, grid.shape)
    signal = np.tensordot(SIGNALS[contrast], shares, 1) / np.maximum(shares.sum(0), 0.1)
    return Volume((signal * noise * (shares.sum(0) > 0.5)).astype(np.float32), grid.affine)


def fit(scan, **settings):
    return fit_template([scan.data], scan.holding(scan.data != 0), PreparationSettings(**settings), "cpu")


def errors_mm(anatomy, matrix, where):
    points_mm = apply_affine(where.affine, np.argwhere(where.data))
    return anatomy.to_template(points_mm) - apply_affine(matrix, points_mm)


@pytest.mark.parametrize(
    ("contrast", "axis"), [("t1", "y"), ("t1", "z"), ("t2", "y"), ("t2", "z"), ("flair", "y"), ("flair", "z")]
)
def test_a_head_rolled_or_turned_by_25_degrees_is_found_on_any_contrast(
    make_subject, settings_for, contrast, axis
):
    matrix = pose(axis, 25)
    scan = scan_of(matrix, contrast)
    subject = make_subject(**{contrast: scan})

    prepared = prepare(subject, settings_for(subject, 4))

    errors = errors_mm(prepared.anatomy, matrix, scan)
    near_midline = np.abs(apply_affine(matrix @ scan.affine, np.argwhere(scan.data))[:, 0]) < 5
    assert np.linalg.norm(errors, axis=1).mean() < 1.5
    assert np.abs(errors[near_midline, 0]).max() < 2
    assert prepared.flags == ()


@pytest.mark.parametrize("count", [0, 500])
def test_tissues_are_interpolated_linearly_and_go_on_beyond_the_template(count):
    positions_mm = np.random.default_rng(0).uniform(-140, 140, (3, count)).astype(np.float32)
    voxels = (positions_mm - load_template("t1").affine[:3, 3:]) / CELL_MM

    found = tissues_at(torch.from_numpy(positions_mm))

    for values, whole in zip(found, template_maps(torch.device("cpu")).numpy(), strict=True):
        expected = ndimage.map_coordinates(whole, voxels, order=1, mode="nearest")
        np.testing.assert_allclose(values, expected, atol=2e-3, rtol=1e-3)


def fit_with_cavity(contrast, centre_mm, radius_mm):
    scan = scan_of(pose(), contrast)
    offsets_mm = Grid(GRID.shape, pose() @ GRID.affine).positions_mm().T - centre_mm
    cavity = (radius_mm > np.linalg.norm(offsets_mm, axis=-1).T) & (scan.data != 0)
    fluid = np.float32(SIGNALS[contrast][2])
    return fit(scan.holding(np.where(cavity, fluid, scan.data))), scan.holding(cavity)


@pytest.mark.parametrize("contrast", SIGNALS)
def test_a_large_cavity_does_not_draw_the_template_in(contrast):
    anatomy, cavity = fit_with_cavity(contrast, (60, -15, 20), 30)

    assert cavity.data.sum() * GRID.voxel_ml > 55
    assert np.linalg.norm(errors_mm(anatomy, pose(), cavity), axis=1).mean() < 3


def test_a_cavity_beside_a_ventricle_leaves_the_affine_alone_and_is_mostly_expected_to_be_tissue():
    """The warp is supple there, and takes part of it for ventricle."""
    anatomy, cavity = fit_with_cavity("t1", (48, -15, 20), 32)

    fluid = tissues_at(torch.from_numpy(anatomy.positions(GRID))).fluid.numpy()
    points_mm = apply_affine(GRID.affine, np.argwhere(cavity.data))
    assert cavity.data.sum() * GRID.voxel_ml > 90
    assert np.abs(apply_affine(anatomy.matrix, points_mm) - apply_affine(pose(), points_mm)).max() < 0.5
    assert np.mean(fluid[cavity.data] > 0.5) < 0.2


def test_the_fit_is_the_same_side_by_side_and_on_more_threads():
    scan, short = scan_of(pose("z", 10)), partial(fit, fit_steps=(2, 2, 2))
    alone, threads = short(scan), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        threaded = short(scan)
    finally:
        torch.set_num_threads(threads)

    for other in parallel_map(short, [scan, scan], workers=2):
        np.testing.assert_array_equal(other.warp, alone.warp)
    np.testing.assert_allclose(
        threaded.positions(GRID), alone.positions(GRID), atol=0.1
    )  # summed in another order


def test_the_fit_is_the_same_in_all_48_orientations(make_subject, settings_for, orientations, reoriented):
    scan = scan_of(pose("z", 10), grid=Grid((22, 25, 21), from_matvec(8.0 * np.eye(3), [-84, -96, -80])))
    subjects = [make_subject(t1=reoriented(scan, orientation)) for orientation in orientations]

    first, *others = (
        prepare(subject, settings_for(subject, 8, fit_steps=(1, 1, 1))).anatomy for subject in subjects
    )

    assert first.warp.any()
    for other in others:
        np.testing.assert_array_equal(other.matrix, first.matrix)
        np.testing.assert_array_equal(other.warp, first.warp)


@pytest.mark.parametrize(
    "part",
    [np.s_[:, :, 24:26], np.s_[:, :, 22:28], np.s_[22:25], np.s_[20:22, 20:22, 20:22]],
    ids=["two slices", "slab", "sagittal slab", "eight voxels"],
)
def test_slabs_and_tiny_scans_get_a_sane_fit(make_subject, settings_for, part):
    scan = Volume(np.pad(scan_of(pose()).data[part], 1), GRID.affine)
    subject = make_subject(t1=scan)

    prepared = prepare(subject, settings_for(subject, 4))

    assert np.abs(prepared.anatomy.positions(prepared.grid)[:, prepared.brain]).max() < 130
    assert np.linalg.det(prepared.anatomy.matrix) > 0
    assert np.isfinite(prepared.images).all() and prepared.flags


def test_in_template_inverts_to_template(brain):
    scan = brain["t1"].holding(brain["t1"].data / np.median(brain["t1"].data[brain["t1"].data > 0]))
    anatomy = fit(scan)
    assert np.abs(anatomy.warp).max() > 2

    direction = np.array([0.48, 0.6, 0.64])
    carried = anatomy.in_template(scan.holding(np.tensordot(direction, anatomy.positions(scan.grid), 1)))

    inside = anatomy.in_template(scan.holding(scan.data > 0), nearest=True).data
    errors = carried.data[inside] - direction @ carried.grid.positions_mm()[:, inside]
    assert np.quantile(np.abs(errors), 0.99) < 0.3
