import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from rvae_mri.geometry import Volume
from rvae_mri.prepare import prepare
from rvae_mri.study import read_volume

OWN_SPACING = (2, 1.5, 3)


def lesion_centre_mm(volume, floor):
    excess = np.maximum(volume.data - floor, 0)
    return apply_affine(volume.affine, np.average(np.argwhere(excess), axis=0, weights=excess[excess > 0]))


def round_trip(prepared):
    return prepared.to_scan(prepared.images[0])


@pytest.mark.parametrize(
    ("spacing_mm", "window"), [(OWN_SPACING, {}), (2.2, {}), (3, {"field_of_view": 16, "slices": 7})]
)
def test_all_48_orientations_give_one_input_and_return_the_lesion(
    phantom, make_subject, settings_for, orientations, reoriented, spacing_mm, window
):
    first = None
    for orientation in orientations:
        scan = reoriented(phantom, orientation)
        subject = make_subject(flair=scan)
        prepared = prepare(subject, settings_for(subject, spacing_mm, **window))
        back = round_trip(prepared)
        first = first or (prepared, back)
        np.testing.assert_array_equal(prepared.images, first[0].images)
        np.testing.assert_allclose(prepared.grid.affine, first[0].grid.affine, atol=1e-4)
        assert back.grid.same_as(scan.grid)
        np.testing.assert_allclose(back.data, reoriented(first[1], orientation).data, atol=1e-3)
        np.testing.assert_allclose(lesion_centre_mm(back, 115), lesion_centre_mm(phantom, 115), atol=0.3)


@pytest.mark.parametrize("seed", range(20))
def test_lesion_returns_under_random_oblique_and_sheared_affines(phantom, make_subject, settings_for, seed):
    random = np.random.default_rng(seed)
    shear = np.eye(3) + np.triu(random.uniform(-0.05, 0.05, (3, 3)), 1)
    axes = Rotation.from_quat(random.normal(size=4)).as_matrix() @ shear
    axes *= random.uniform(1, 3, 3) * random.choice([-1, 1], 3)
    scan = Volume(phantom.data, from_matvec(axes, random.uniform(-100, 100, 3)))
    subject = make_subject(flair=scan)

    prepared = prepare(subject, settings_for(subject, random.uniform(1, 2.5, 3)))

    working = Volume(prepared.images[0].astype(float) * prepared.scales[0], prepared.grid.affine)
    assert nib.aff2axcodes(prepared.grid.affine) == ("R", "A", "S")
    for volume in (working, round_trip(prepared)):
        np.testing.assert_allclose(lesion_centre_mm(volume, 115), lesion_centre_mm(scan, 115), atol=0.3)


def test_matching_spacing_is_a_crop_without_interpolation(phantom, make_subject, settings_for):
    subject = make_subject(flair=phantom)
    prepared = prepare(subject, settings_for(subject, (2.01, 1.5, 3)))

    assert prepared.images.shape == (1, 19, 23, 13)
    assert prepared.images.dtype == np.float16
    np.testing.assert_allclose(round_trip(prepared).data, phantom.data, rtol=1e-3)
    assert prepared.region.header == read_volume(subject.images["flair"]).header


@pytest.mark.parametrize("spacing_mm", [1, 2.6, 5])
@pytest.mark.parametrize("window", [{}, {"field_of_view": 8, "slices": 3}])
def test_no_dark_rim_either_way(phantom, make_subject, settings_for, spacing_mm, window):
    data = 50.0 * (phantom.data != 0)
    data[0, 15, 8] = data[11, 0, 8] = 50  # specks that a coarser grid would lose
    subject = make_subject(flair=phantom.holding(data))

    prepared = prepare(subject, settings_for(subject, spacing_mm, **window))

    np.testing.assert_array_equal(prepared.images[0], prepared.brain)
    np.testing.assert_allclose(prepared.to_input(prepared.images[0]).data, prepared.region.data, atol=1e-5)
    assert window or np.array_equal(prepared.region.data, data != 0)


def test_region_holds_only_the_central_slices(phantom, make_subject, settings_for):
    subject = make_subject(flair=phantom)
    prepared = prepare(subject, settings_for(subject, OWN_SPACING, field_of_view=32, slices=5))

    expected = phantom.data != 0
    expected[:, :, :6] = expected[:, :, 11:] = False
    assert prepared.images.shape == (1, 32, 32, 5)
    np.testing.assert_array_equal(prepared.region.data, expected)
    np.testing.assert_allclose(round_trip(prepared).data, phantom.data * expected, rtol=1e-3)


@pytest.mark.parametrize("shift_mm", [0, 1e-4])
def test_contrast_on_another_grid_is_placed_in_world_space(
    phantom, make_subject, settings_for, orientations, reoriented, shift_mm
):
    shifted = Volume(phantom.data, from_matvec(np.eye(3), [shift_mm] * 3) @ phantom.affine)
    subject = make_subject(flair=phantom, t2=reoriented(shifted, orientations[29]))

    flair, t2 = prepare(subject, settings_for(subject, OWN_SPACING)).images

    np.testing.assert_allclose(t2, flair, atol=2e-3)
