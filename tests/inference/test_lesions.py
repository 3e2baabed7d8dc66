import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.orientations import apply_orientation, inv_ornt_aff

from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Volume
from rvae_mri.inference.atlas import Atlas, read_atlas
from rvae_mri.inference.lesions import measure_load
from rvae_mri.inference.places import Places
from rvae_mri.prepare import Anatomy
from rvae_mri.study import write_volume

SHAPE, VOXEL_ML = (41, 51, 31), 0.064
AFFINE = from_matvec(np.diag([4.0, 4, 4]), [100, -50, 20])  # all of the brain is at positive x
TO_TEMPLATE = from_matvec(np.eye(3), [-181, -50, -80])


def maps(orientation=((0, 1), (1, 1), (2, 1))):
    """A large lesion on the right, a dark one across the midline, and a small one left of it at the front."""
    heat = np.zeros(SHAPE, np.float32)
    heat[26:30, 20:23, 14:17], heat[18:23, 30, 15], heat[18, 45, 15] = 2, 3, 4
    heat[27, 21, 15] = 9
    kinds = (heat > 0).astype(np.uint8) + (heat == 3)
    zones = np.full((41, 40, 31), 2, np.uint8)  # stops short of the frontal lesion
    zones[29:], zones[:, 28:] = 3, 1
    places = Places(Anatomy(TO_TEMPLATE, np.zeros((3, 2, 2, 2)), np.eye(4)), Volume(zones, AFFINE))
    affine = AFFINE @ inv_ornt_aff(orientation, SHAPE)
    return *(Volume(apply_orientation(data, orientation), affine) for data in (kinds, heat)), places


def loaded(load, source):
    rows = [row for row in load.regions if row.source == source]
    return {(row.region, row.side): round(row.volume_ml / VOXEL_ML) for row in rows if row.volume_ml}


@pytest.mark.parametrize("orientation", [((0, 1), (1, 1), (2, 1)), ((2, -1), (0, 1), (1, -1))])
def test_measures_are_in_the_world_and_largest_first(orientation):
    lesions = measure_load(*maps(orientation)).lesions
    assert [lesion.volume_ml for lesion in lesions] == pytest.approx([36 * VOXEL_ML, 5 * VOXEL_ML, VOXEL_ML])
    assert [(lesion.side, lesion.peak_score, lesion.kind, lesion.zone) for lesion in lesions] == [
        ("right", 9, "bright", "deep"),
        ("both", 3, "dark", "periventricular"),
        ("left", 4, "bright", "periventricular"),
    ]
    assert lesions[0].centre_mm == pytest.approx(apply_affine(AFFINE, [27.5, 21, 15]))
    assert lesions[0].mni_mm == pytest.approx((29, -16, 0))


def test_load_is_counted_by_voxel_and_not_by_lesion():
    load = measure_load(*maps())
    assert len(load.regions) == 8 and loaded(load, "zones") == {
        ("deep", "right"): 27,
        ("juxtacortical", "right"): 9,
        ("periventricular", "left"): 4,
        ("periventricular", "right"): 2,
    }
    assert load.kinds_ml == pytest.approx({"bright": 37 * VOXEL_ML, "dark": 5 * VOXEL_ML})


def test_no_side_is_given_where_left_and_right_are_unknown():
    load = measure_load(*maps(), sided=False)
    assert {lesion.side for lesion in load.lesions} == {row.side for row in load.regions} == {""}
    assert sum(loaded(load, "zones").values()) == 42


def test_an_empty_mask_has_no_lesions_and_every_row(atlas_file):
    kinds, heat, places = maps()
    load = measure_load(kinds.holding(np.zeros_like(kinds.data)), heat, places, read_atlas(atlas_file))
    assert load.lesions == () and [row.volume_ml for row in load.regions] == [0] * 11


@pytest.fixture
def atlas_file(tmp_path):
    labels = np.zeros((41, 40, 31), np.int16)  # stops short of the frontal lesion
    labels[:27], labels[27:] = 3, 1007
    write_volume(tmp_path / "lobes.v2.nii.gz", Volume(labels, TO_TEMPLATE @ AFFINE))
    return tmp_path / "lobes.v2.nii.gz"


def test_a_lesion_is_named_after_the_region_that_holds_most_of_it(atlas_file):
    atlas_file.with_name("lobes.v2.tsv").write_text("index\tname\r\n1007\tInsula, R\r\n", "utf-8-sig")
    load = measure_load(*maps(), read_atlas(atlas_file))
    assert [lesion.region for lesion in load.lesions] == ["Insula, R", "3", ""]
    assert load.lesions[0].region_shares == "Insula, R: 75%; 3: 25%"
    assert loaded(load, "atlas") == {("Insula, R", ""): 27, ("3", ""): 14, ("(no label)", ""): 1}


def test_a_region_that_a_lesion_only_touches_does_not_name_it():
    labels = np.zeros(SHAPE, np.int32)
    labels[26, 20, 14] = 5
    largest = measure_load(*maps(), Atlas(Volume(labels, TO_TEMPLATE @ AFFINE))).lesions[0]
    assert (largest.region, largest.region_shares) == ("", "(no label): 97.2%; 5: 2.78%")


def test_a_table_of_names_in_another_form_is_refused(atlas_file):
    atlas_file.with_name("lobes.v2.tsv").write_text("3,Left\n1007,Right\n")
    with pytest.raises(SettingsError, match="columns `index` and `name`"):
        read_atlas(atlas_file)


def test_a_probability_map_is_not_an_atlas(tmp_path):
    write_volume(tmp_path / "grey.nii", Volume(np.full((3, 3, 3), 0.4), AFFINE))
    with pytest.raises(SettingsError, match="whole-number"):
        read_atlas(tmp_path / "grey.nii")
