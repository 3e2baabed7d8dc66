import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from nibabel.orientations import apply_orientation, inv_ornt_aff

from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Volume
from rvae_mri.inference.atlas import Atlas, read_atlas
from rvae_mri.inference.lesions import find_lesions
from rvae_mri.study import write_volume

AFFINE = from_matvec(np.diag([4.0, 4, 4]), [100, -50, 20])  # all of the brain is at positive x


def maps(affine=AFFINE, orientation=((0, 1), (1, 1), (2, 1))):
    """A large lesion on the right, one across the midline, and a small one just left of it at the front."""
    x, y, z = np.indices((41, 51, 31))
    brain = ((x - 20) / 17) ** 2 + ((y - 25) / 22) ** 2 + ((z - 15) / 14) ** 2 < 1
    heat = np.zeros(brain.shape, np.float32)
    heat[26:30, 20:23, 14:17], heat[18:23, 30, 15], heat[18, 45, 15] = 2, 3, 4
    heat[27, 21, 15] = 9
    affine = affine @ inv_ornt_aff(orientation, brain.shape)
    return [Volume(apply_orientation(data, orientation), affine) for data in (heat > 0, heat, brain)]


@pytest.mark.parametrize("orientation", [((0, 1), (1, 1), (2, 1)), ((2, -1), (0, 1), (1, -1))])
def test_measures_are_in_the_world_and_largest_first(orientation):
    lesions = find_lesions(*maps(orientation=orientation))
    assert [lesion.volume_ml for lesion in lesions] == pytest.approx([36 * 0.064, 5 * 0.064, 0.064])
    assert [(lesion.side, lesion.peak_score) for lesion in lesions] == [
        ("right", 9),
        ("both", 3),
        ("left", 4),
    ]
    assert lesions[0].centre_mm == pytest.approx(apply_affine(AFFINE, [27.5, 21, 15]))


@pytest.mark.parametrize("degrees", [-15, 15])
def test_sides_turn_with_the_head(degrees):
    turned = from_matvec(euler2mat(z=np.radians(degrees))) @ AFFINE
    assert [lesion.side for lesion in find_lesions(*maps(turned))[::2]] == ["right", "left"]


def test_an_empty_mask_has_no_lesions():
    mask, heat, brain = maps()
    assert find_lesions(mask.holding(np.zeros_like(mask.data)), heat, brain) == []


@pytest.fixture
def atlas_file(tmp_path):
    labels = np.zeros((41, 40, 31), np.int16)  # stops short of the frontal lesion
    labels[:27], labels[27:] = 3, 1007
    write_volume(tmp_path / "lobes.v2.nii.gz", Volume(labels, AFFINE))
    return tmp_path / "lobes.v2.nii.gz"


def test_a_lesion_is_named_after_the_region_that_holds_most_of_it(atlas_file):
    atlas_file.with_name("lobes.v2.tsv").write_text("index\tname\r\n1007\tInsula, R\r\n", "utf-8-sig")
    assert [lesion.region for lesion in find_lesions(*maps(), read_atlas(atlas_file))] == [
        "Insula, R",
        "3",
        "",
    ]


def test_an_atlas_follows_the_transform_to_its_space(atlas_file):
    labels, to_atlas = read_atlas(atlas_file).labels, from_matvec(euler2mat(z=0.3), [-90, 7, 3])
    elsewhere = Atlas(Volume(labels.data, to_atlas @ labels.affine))
    assert [lesion.region for lesion in find_lesions(*maps(), elsewhere.seen_from(to_atlas))] == [
        "1007",
        "3",
        "",
    ]


def test_a_table_of_names_in_another_form_is_refused(atlas_file):
    atlas_file.with_name("lobes.v2.tsv").write_text("3,Left\n1007,Right\n")
    with pytest.raises(SettingsError, match="columns `index` and `name`"):
        read_atlas(atlas_file)


def test_a_probability_map_is_not_an_atlas(tmp_path):
    write_volume(tmp_path / "grey.nii", Volume(np.full((3, 3, 3), 0.4), AFFINE))
    with pytest.raises(SettingsError, match="whole-number"):
        read_atlas(tmp_path / "grey.nii")
