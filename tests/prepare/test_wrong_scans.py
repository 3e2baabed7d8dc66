"""A scan that is not what it seems ends in the clean result, a flag or a refusal."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Volume
from rvae_mri.prepare import prepare
from rvae_mri.study import Source, Subject


@pytest.fixture
def run(make_subject, settings_for):
    def run(settings=None, **volumes):
        subject = make_subject(**volumes)
        return prepare(subject, settings_for(subject, 4, **settings or {}))

    return run


@pytest.fixture
def run_file(settings_for, tmp_path):
    def run(image, name="flair.nii"):
        nib.save(image, tmp_path / name)
        subject = Subject("a", {"flair": Source(tmp_path / name)})
        return prepare(subject, settings_for(subject, 4))

    return run


@pytest.fixture(scope="module")
def flair(brain):
    return brain["flair"]


def kinds(prepared):
    return [flag.split(" (")[0] for flag in prepared.flags]


def z_scores(data):
    return (data - data[data > 0].mean()) / data[data > 0].std()


def wrapped(data):
    return (data * 32767 / np.quantile(data[data > 0], 0.97)).astype(np.int32).astype(np.int16)


@pytest.mark.parametrize(("kind", "name"), [(nib.Nifti1Image, "flair.nii"), (nib.AnalyzeImage, "flair.hdr")])
def test_a_header_without_orientation_is_flagged(flair, run_file, kind, name):
    image = kind(flair.data, None)
    image.header.set_zooms((4, 4, 4))

    assert kinds(run_file(image, name)) == ["orientation unknown"]


@pytest.mark.parametrize(
    ("turn", "slice_mm"),
    [
        (lambda data: data[:, ::-1], 4),
        (lambda data: data[:, :, ::-1], 4),
        (lambda data: data.transpose(1, 0, 2), 4),
        (lambda data: data.transpose(2, 0, 1), 4),
        (lambda data: ndimage.zoom(data, (1, 1, 0.8), order=0).transpose(0, 2, 1), 5),
    ],
    ids=["back to front", "upside down", "two axes", "three axes", "unlike voxel sizes"],
)
def test_axes_changed_under_the_header_are_flagged(flair, run, turn, slice_mm):
    prepared = run(flair=Volume(turn(flair.data), np.diag([4, 4, slice_mm, 1])))

    assert kinds(prepared) == ["orientation doubtful"]
    assert prepared.measures["template_misfit"] > 2 * run(flair=flair).measures["template_misfit"]


def test_a_shape_that_is_no_brain_is_flagged(run):
    block = np.pad(np.random.default_rng(0).uniform(1, 2, (30, 30, 30)), 3)
    x, y, z = np.indices(block.shape) - 17.5
    cross = (np.abs(x) < 7).astype(int) + (np.abs(y) < 7) + (np.abs(z) < 7) >= 2

    prepared = run(flair=Volume(block * cross, np.diag([4.5, 4.5, 4.5, 1])))

    assert "poor template fit" in kinds(prepared)


def test_wrapped_voxels_are_restored(flair, run):
    prepared = run(flair=flair.holding(wrapped(flair.data)))

    np.testing.assert_allclose(prepared.images, run(flair=flair).images, atol=0.01)
    assert "wrapped" in prepared.notes[0] and prepared.flags == ()


def test_wrapped_voxels_that_are_not_restored_are_flagged(flair, run):
    scan = flair.holding(wrapped(flair.data))
    assert kinds(run({"guided": False}, flair=scan)) == ["intensities doubtful"]


@pytest.mark.parametrize("contrast", ["flair", "t1", "t2"])
@pytest.mark.parametrize("offset", [10, 100])
def test_an_offset_within_the_brain_is_flagged(brain, run, contrast, offset):
    scan = brain[contrast]
    shifted = scan.holding((z_scores(scan.data) + offset) * (scan.data > 0))

    assert run(**{contrast: shifted}).flags == (f"intensities doubtful ({contrast} looks offset)",)


@pytest.mark.parametrize(
    "shift",
    [
        lambda data: data - 1024,
        lambda data: data + 1024,
        lambda data: z_scores(data) + 10,
        lambda data: data + np.random.default_rng(0).rayleigh(10, data.shape) - 1024,
    ],
    ids=["down", "up", "z-scores", "noisy air"],
)
def test_an_offset_of_the_whole_scan_is_refused_or_flagged(brain, flair, run, shift):
    with pytest.raises(SubjectError, match=r"background of .*flair.nii is .*not 0"):
        run(flair=flair.holding(shift(flair.data)))
    t2 = brain["t2"].holding(shift(4 * brain["t2"].data))
    assert "intensities doubtful" in kinds(run(flair=flair, t2=t2))


def test_padding_around_noisy_air_is_no_offset(flair, run):
    air = np.random.default_rng(0).rayleigh(20, flair.data.shape) * (flair.data == 0)
    affine = flair.affine @ from_matvec(np.eye(3), [-4] * 3)
    scan = Volume(np.pad(flair.data + air, 4, constant_values=200), affine)

    assert run(flair=scan, brain_mask=flair).flags == ()


def test_a_background_left_by_slope_and_intercept_is_zero(flair, run, run_file):
    data = flair.data.copy()
    data[20, 24, 20] = -33.3
    image = nib.Nifti1Image(data, flair.affine, dtype=np.int16)
    assert nib.Nifti1Image.from_bytes(image.to_bytes()).dataobj[0, 0, 0] != 0

    np.testing.assert_allclose(run_file(image).images, run(flair=flair.holding(data)).images, atol=0.01)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda scan: Volume(scan.data, scan.affine * [-1.1, 1, 1, 1]),
        lambda scan: Volume(3 * scan.data[::-1], scan.affine @ from_matvec(np.diag([-1, 1, 1]), [39, 0, 0])),
        lambda scan: Volume(np.pad(scan.data, 3), scan.affine),
    ],
    ids=["another header", "reoriented and scaled", "padded and displaced"],
)
def test_one_scan_in_two_roles_is_refused(flair, run, disguise):
    with pytest.raises(SubjectError, match=r"flair \(flair.nii\) and the t2 \(t2.nii\) are the same image"):
        run(flair=flair, t2=disguise(flair))


@pytest.fixture(scope="module")
def head(flair):
    """Tissue all round the brain but for a dark skull, and each voxel's distance from the brain."""
    data = np.pad(flair.data, 6)
    away_mm = ndimage.distance_transform_edt(data == 0, sampling=4)
    layers = np.select([away_mm == 0, away_mm <= 6], [0, 0.1], 1) * np.median(data[data > 0])
    return Volume(
        data + layers * np.random.default_rng(0).uniform(0.7, 1.3, data.shape), flair.affine
    ), away_mm


@pytest.mark.parametrize(
    ("mask", "fault"),
    [
        (lambda away, x, y, z: away == 0, None),
        (lambda away, x, y, z: away <= 4, None),
        (lambda away, x, y, z: (away == 0) & (x < 26), "lacks part of the brain"),
        (lambda away, x, y, z: (away == 0) & (y < 38), "lacks part of the brain"),
        (
            lambda away, x, y, z: (away == 0) | (away < 20) & (z < 21) & (y > 30) & (abs(x - 26) < 6),
            "takes in",
        ),
    ],
    ids=["right", "generous", "one hemisphere", "no frontal lobes", "skull base"],
)
def test_a_supplied_mask_is_noted_and_checked(head, run, mask, fault):
    scan, away_mm = head

    prepared = run(flair=scan, brain_mask=scan.holding(mask(away_mm, *np.indices(away_mm.shape))))

    doubts = [flag for flag in prepared.flags if flag.startswith("brain mask doubtful")]
    assert [fault in flag for flag in doubts] == [True] * bool(fault)
    assert "The supplied brain mask was used." in prepared.notes
