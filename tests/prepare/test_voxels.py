"""Awkward intensities give the clean file's result, or an error that names the cause."""

import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Volume
from rvae_mri.prepare import prepare
from rvae_mri.prepare.scan import filled

CENTRE = (9, 11, 6)  # on the working grid; voxel (11, 15, 8) of the phantom


@pytest.fixture
def run(make_subject, settings_for):
    def run(spacing_mm=(2, 1.5, 3), normalisation="tissue", **volumes):
        subject = make_subject(**volumes)
        return prepare(subject, settings_for(subject, spacing_mm, normalisation=normalisation))

    return run


def with_voxels(volume, where, value):
    data = volume.data.copy()
    data[where] = value
    return volume.holding(data)


@pytest.mark.parametrize("factor", [1e-3, 1e7])
def test_units_do_not_matter(phantom, run, factor):
    clean, scaled = run(flair=phantom), run(flair=phantom.holding(phantom.data * factor))

    np.testing.assert_allclose(scaled.images, clean.images, rtol=2e-3)
    assert scaled.scales[0] == pytest.approx(clean.scales[0] * factor, rel=1e-3)


def test_p95_scale(phantom, run):
    expected = np.percentile(phantom.data[phantom.data != 0], 95)
    assert run(flair=phantom, normalisation="p95").scales[0] == pytest.approx(expected, rel=1e-3)


def test_nan_background_is_background(phantom, run):
    prepared = run(flair=with_voxels(phantom, phantom.data == 0, np.nan))

    np.testing.assert_array_equal(prepared.images, run(flair=phantom).images)
    assert prepared.notes == (f"{np.sum(phantom.data == 0)} voxels of flair are not finite.",)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_lost_voxels_take_their_neighbours_value_and_leave_the_region(phantom, run, value):
    scan = with_voxels(phantom, np.s_[11, 15:17, 8], value)
    prepared = run(flair=scan, t1=scan)

    np.testing.assert_allclose(prepared.images, run(flair=phantom, t1=phantom).images, atol=0.15)
    np.testing.assert_array_equal(prepared.region.data, np.isfinite(scan.data) & (scan.data != 0))
    assert "2 voxels of t1 are not finite." in prepared.notes


def test_negative_voxels_are_brain(phantom, run):
    prepared = run(flair=with_voxels(phantom, (11, 15, 8), -20))

    assert prepared.region.data[11, 15, 8]
    assert prepared.images[0][CENTRE] == pytest.approx(-0.2, abs=0.01)


@pytest.mark.parametrize("spacing_mm", [(2, 1.5, 3), 2.5])
def test_hot_voxel_does_not_overflow(phantom, run, spacing_mm):
    prepared = run(spacing_mm, flair=with_voxels(phantom, (11, 15, 8), 1e30))

    assert np.isfinite(prepared.images).all()
    assert prepared.scales[0] == pytest.approx(100, rel=0.02)


def test_what_a_contrast_lacks_looks_like_tissue_and_is_flagged(phantom, run):
    prepared = run(flair=phantom, t2=with_voxels(phantom, np.s_[:, :, :7], 0))

    np.testing.assert_allclose(prepared.images[1, :, :, :5][prepared.brain[:, :, :5]], 1, atol=0.11)
    assert any(flag.startswith("partial coverage (t2 lacks") for flag in prepared.flags)


def test_enclosed_zeros_stay_dark(phantom, run):
    prepared = run(flair=phantom, t1=with_voxels(phantom, np.s_[9:14, 13:18, 6:11], 0))

    assert prepared.images[1][CENTRE] == 0
    assert not any("partial" in flag for flag in prepared.flags)


def test_brain_mask_decides_the_brain(phantom, run):
    mask = with_voxels(phantom.holding(phantom.data != 0), np.s_[:8], False)
    prepared = run(flair=phantom, brain_mask=phantom.holding(mask.data * 0.9999))

    np.testing.assert_array_equal(prepared.region.data, mask.data)
    assert prepared.brain.sum() == mask.data.sum()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("t1", lambda scan: scan.holding(scan.data * 0), "t1.nii is blank"),
        ("flair", lambda scan: scan.holding(scan.data * np.nan), "flair.nii is blank"),
        ("t1", lambda scan: scan.holding((scan.data - 100) * (scan.data != 0)), "z-scoring"),
        ("t1", lambda scan: with_voxels(scan, np.s_[4:], 0), "t1.nii covers almost none"),
        ("brain_mask", lambda scan: scan.holding(scan.data * 0), "brain mask is empty"),
        ("flair", lambda scan: Volume(scan.data, np.diag([0.001] * 3 + [1])), "voxel size and units"),
        ("flair", lambda scan: Volume(scan.data, np.diag([100] * 3 + [1])), "voxel size and units"),
    ],
)
def test_unusable_scans_name_the_cause(phantom, run, name, spoil, message):
    with pytest.raises(SubjectError, match=message):
        run(**{"flair": phantom, name: spoil(phantom)})


def test_absurd_working_grid_is_refused(phantom, make_subject, settings_for):
    subject = make_subject(flair=phantom)
    with pytest.raises(SubjectError, match="past the limit"):
        prepare(subject, settings_for(subject, 0.01, ragged=False))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, :, 1:2], np.s_[1:2]], ids=["3-D", "axial", "sagittal"])
def test_holes_are_filled_as_by_scipy(part):
    mask = np.random.default_rng(0).random((12, 13, 9)) < 0.65
    cross = ndimage.generate_binary_structure(3, 1)[part]

    assert filled(mask, cross).sum() > mask.sum()
    np.testing.assert_array_equal(filled(mask, cross), ndimage.binary_fill_holes(mask, cross))
