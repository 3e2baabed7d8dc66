import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Grid, Volume
from rvae_mri.resample import resample
from rvae_mri.study import Source, read_grid, read_lesion_mask, read_volume, to_image, write_volume

GEOMETRY = (
    "qform_code",
    "sform_code",
    "xyzt_units",
    "quatern_b",
    "quatern_c",
    "quatern_d",
    "srow_x",
    "srow_y",
)


def read(path, **options):
    return read_volume(Source(path, **options))


def assert_same_geometry(path, original):
    ours, theirs = nib.load(path), nib.load(original)
    assert ours.shape == theirs.shape[:3]
    np.testing.assert_array_equal(ours.affine, theirs.affine)
    np.testing.assert_array_equal(ours.get_qform(), theirs.get_qform())
    for name in GEOMETRY:
        np.testing.assert_array_equal(ours.header[name], theirs.header[name])


def scaled_int16(data, affine):
    image = nib.Nifti1Image((2 * data - 20).astype(np.int16), affine)
    image.header.set_slope_inter(0.5, 10)
    return image


def with_extension(data, affine):
    image = nib.Nifti1Image(data, affine)
    image.header["descrip"] = image.header["aux_file"] = image.header["db_name"] = b"Jane Doe"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe" * 100))
    return image


ENCODINGS = {
    "plain.nii": nib.Nifti1Image,
    "é t.nii.gz": nib.Nifti1Image,
    "pair.hdr": nib.Nifti1Pair,
    "pair.img": nib.Nifti1Pair,
    "pair.hdr.gz": nib.Nifti1Pair,
    "analyze.hdr": nib.Spm2AnalyzeImage,
    "nifti2.nii.gz": nib.Nifti2Image,
    "freesurfer.mgz": nib.MGHImage,
    "big_endian.nii": lambda data, affine: nib.Nifti1Image(data, affine, nib.Nifti1Header(endianness=">")),
    "scaled.nii.gz": scaled_int16,
    "float64.nii": lambda data, affine: nib.Nifti1Image(data.astype(float), affine),
    "fourth_axis.nii": lambda data, affine: nib.Nifti1Image(data[..., None], affine),
    "extension.nii.gz": with_extension,
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_volume(tmp_path, voxels, affine, name):
    ENCODINGS[name](voxels, affine).to_filename(tmp_path / name)
    volume = read(tmp_path / name)
    assert volume.data.dtype == np.float32 and volume.data.flags.writeable
    np.testing.assert_array_equal(volume.data, voxels)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-5)
    assert read_grid(Source(tmp_path / name)).same_as(volume.grid)


@pytest.mark.parametrize("suffix", ["mha", "nrrd"])
def test_itk_formats_lie_where_the_nifti_does(tmp_path, save, voxels, affine, suffix):
    affine[:3, :3] = Rotation.from_rotvec([0.2, -0.4, 0.3]).as_matrix() @ affine[:3, :3]
    sitk.WriteImage(sitk.ReadImage(save("a.nii", voxels, affine)), tmp_path / f"é.{suffix}")
    volume = read(tmp_path / f"é.{suffix}")
    np.testing.assert_array_equal(volume.data, voxels)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 1e7, -1])
def test_intensities_are_read_as_they_are(save, voxels, scale):
    voxels *= scale
    voxels[0, 0, :3] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(read(save("a.nii.gz", voxels)).data, voxels)


def test_all_48_orientations_hold_one_volume(tmp_path, voxels, affine):
    image = nib.Nifti1Image(voxels, affine)
    for order in itertools.permutations(range(3)):
        for flips in itertools.product((1, -1), repeat=3):
            turned = image.as_reoriented(np.column_stack([order, flips]))
            turned.to_filename(tmp_path / "a.nii")
            volume = read(tmp_path / "a.nii")
            assert volume.data.shape == turned.shape
            np.testing.assert_array_equal(resample(volume, Grid(voxels.shape, affine)), voxels)


def test_geometry_survives_a_round_trip_under_random_affines(tmp_path, voxels):
    rng = np.random.default_rng(1)

    def random_affine():
        shear = np.eye(3) + np.triu(rng.uniform(-0.05, 0.05, (3, 3)), 1)
        zooms = rng.uniform(0.4, 5, 3) * rng.choice([-1, 1], 3)
        matrix = Rotation.from_rotvec(rng.normal(0, 2, 3)).as_matrix() @ shear * zooms
        return nib.affines.from_matvec(matrix, rng.uniform(-150, 150, 3))

    for qform_code, sform_code in list(itertools.product(range(3), repeat=2)) * 6:
        image = nib.Nifti1Image(voxels, None)
        image.header.set_qform(random_affine(), qform_code)
        image.header.set_sform(random_affine(), sform_code)
        image.header.set_xyzt_units("mm", "sec")
        image.to_filename(tmp_path / "in.nii")
        volume = read(tmp_path / "in.nii")
        np.testing.assert_array_equal(volume.affine, nib.load(tmp_path / "in.nii").affine)
        write_volume(tmp_path / "out.nii.gz", volume)
        assert_same_geometry(tmp_path / "out.nii.gz", tmp_path / "in.nii")
        np.testing.assert_array_equal(nib.load(tmp_path / "out.nii.gz").get_fdata(), voxels)


def test_metres_are_read_as_millimetres_and_written_as_metres(tmp_path, voxels, affine):
    image = nib.Nifti1Image(voxels, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "in.nii")
    volume = read(tmp_path / "in.nii")
    np.testing.assert_allclose(volume.affine, affine, rtol=1e-6)
    write_volume(tmp_path / "out.nii", volume)
    assert_same_geometry(tmp_path / "out.nii", tmp_path / "in.nii")


def test_written_maps_carry_no_text_or_scaling(tmp_path, voxels, affine):
    with_extension(voxels, affine).to_filename(tmp_path / "in.nii")
    volume = read(tmp_path / "in.nii")
    for data, dtype in [(voxels > 500, np.uint8), (voxels.astype(float), np.float32)]:
        write_volume(tmp_path / "out.nii.gz", volume.holding(data))
        image = nib.load(tmp_path / "out.nii.gz")
        assert (image.get_data_dtype(), image.dataobj.slope, image.dataobj.inter) == (dtype, 1, 0)
        assert b"Jane" not in gzip.decompress((tmp_path / "out.nii.gz").read_bytes())


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int16, ">i2", np.float16, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_written_bytes_are_those_that_nibabel_writes(tmp_path, voxels, affine, kind, order):
    volume = Volume(voxels.astype(kind, order=order)[::-1], affine)
    write_volume(tmp_path / "map.nii", volume)
    assert (tmp_path / "map.nii").read_bytes() == to_image(volume).to_bytes()


def test_written_bytes_hold_neither_time_nor_name(tmp_path, voxels, affine):
    for name in "ab":
        write_volume(tmp_path / f"{name}.nii.gz", Volume(voxels, affine))
    content = (tmp_path / "a.nii.gz").read_bytes()
    assert content == (tmp_path / "b.nii.gz").read_bytes() and content[4:8] == bytes(4)
    np.testing.assert_array_equal(to_image(Volume(voxels, affine)).affine, affine)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "mha", "nrrd", "img"])
@pytest.mark.parametrize("kept", [0.02, 0.6, 0.999])
def test_a_truncated_file_is_refused(tmp_path, voxels, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    sitk.WriteImage(sitk.GetImageFromArray(voxels), path, useCompression=suffix in ("mha", "nii.gz"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(SubjectError, match="truncated"):
        read(path)


def test_a_changed_byte_is_caught_by_the_checksum(save, voxels):
    path = save("a.nii.gz", np.tile(voxels, (4, 4, 4)))
    content = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), 0))
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(SubjectError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.nii.gz", b"", "empty file"),
        ("a.nii.gz", b"<html>Sign in</html>", "not what its name says"),
        ("a.nii", b"version https://git-lfs", "no NIfTI header"),
        ("a.png", b"x", "not a known kind"),
        ("a.hdr", b"x", r"a\.img does not exist"),
    ],
)
def test_a_foreign_file_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SubjectError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((4, 4, 4, 20), np.int16), "time series"),
        (np.ones((4, 4, 4), [("R", "u1"), ("G", "u1"), ("B", "u1")]), "RGB"),
        (np.ones((4, 4, 4), np.complex64), "complex"),
        (np.ones((4, 4), np.int16), "not a 3-D volume"),
    ],
)
def test_what_is_not_one_grey_volume_is_refused(save, data, message):
    with pytest.raises(SubjectError, match=message):
        read_grid(Source(save("a.nii", data)))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("dim", [3, 1024, 1024, 1025, 1, 1, 1, 1], r"limit of 2\^30"),
        ("srow_x", [0, 0, 0, 0], "no usable voxel size"),
        ("srow_x", [np.nan, 0, 0, 0], "no usable voxel size"),
        ("xyzt_units", 1, "m across"),
    ],
)
def test_an_impossible_header_is_refused(tmp_path, voxels, affine, field, value, message):
    header = nib.Nifti1Image(voxels, affine).header
    header[field] = value
    (tmp_path / "a.nii").write_bytes(header.binaryblock)
    with pytest.raises(SubjectError, match=message):
        read(tmp_path / "a.nii")


def test_a_channel_must_exist(save):
    with pytest.raises(SubjectError, match="no channel 2"):
        read(save("a.nii", np.ones((4, 4, 4, 2))), channel=2)


def test_the_digest_follows_contents_and_not_names(save, voxels):
    first, same, other = save("a.img", voxels), save("b/c.img", voxels), save("d.img", voxels + 1)
    assert Source(first.with_suffix(".hdr")).digest() == Source(same).digest() != Source(other).digest()
    assert Source(first, channel=0).digest() != Source(first, channel=1).digest()


def test_lesion_is_above_one_half(save, affine):
    values = np.array([0, 0.4, np.nan, 0.9999999998, 1, 2, 4, -1]).reshape(2, 2, 2)
    path, grid = save("seg.nii", values), Grid(values.shape, affine)
    lesion, ignored = read_lesion_mask(Source(path), grid)
    assert lesion.ravel().tolist() == [0, 0, 0, 1, 1, 1, 1, 0] and ignored is None
    lesion, ignored = read_lesion_mask(Source(path, ignore=(2,)), grid)
    assert (np.flatnonzero(lesion).tolist(), np.flatnonzero(ignored).tolist()) == ([3, 4, 6], [5])


def test_a_mask_on_another_grid_is_resampled(save, voxels, affine):
    truth, grid = voxels > 700, Grid(voxels.shape, affine.copy())
    affine[:3, 3] += 1e-4
    finer = affine @ np.diag([1, 1, 0.5, 1])
    for data, placed in [(truth, affine), (truth.repeat(2, axis=2), finer)]:
        lesion, _ = read_lesion_mask(Source(save("seg.nii", data.astype(np.uint8), placed)), grid)
        np.testing.assert_array_equal(lesion, truth)


def test_an_empty_mask_is_fine_and_a_misplaced_one_is_not(save, voxels, affine):
    affine[:3, 3] += 500
    grid = Grid(voxels.shape, affine)
    assert not read_lesion_mask(Source(save("empty.nii", 0 * voxels)), grid)[0].any()
    with pytest.raises(SubjectError, match="outside the scan"):
        read_lesion_mask(Source(save("seg.nii", np.sign(voxels))), grid)


def test_a_tissue_map_is_not_scored_as_a_lesion(save):
    tissues = np.random.default_rng(0).integers(1, 4, (10, 10, 10)).astype(np.uint8)
    source = Source(save("T1_seg.nii", tissues, np.diag([11, 11, 11, 1])))
    with pytest.raises(SubjectError, match=r"T1_seg.nii marks 1331 ml"):
        read_lesion_mask(source, read_grid(source))


def test_a_file_packed_in_several_members_is_read_whole(save, voxels):
    path = save("a.nii.gz", voxels)
    content = gzip.decompress(path.read_bytes())
    path.write_bytes(b"".join(gzip.compress(content[at : at + 500]) for at in range(0, len(content), 500)))
    np.testing.assert_array_equal(read(path).data, voxels)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_each_channel_of_a_scaled_series_is_nibabels(tmp_path, affine, name):
    series = np.random.default_rng(0).integers(-99, 99, (4, 5, 6, 2, 3))
    scaled_int16(series, affine).to_filename(tmp_path / name)
    expected = nib.load(tmp_path / name).get_fdata().reshape(4, 5, 6, -1, order="F")
    for channel in range(6):
        np.testing.assert_array_equal(read(tmp_path / name, channel=channel).data, expected[..., channel])
