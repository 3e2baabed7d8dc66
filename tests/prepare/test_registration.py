import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from rvae_mri.geometry import Grid, Volume
from rvae_mri.prepare import alignment, prepare
from rvae_mri.prepare.scan import moved
from rvae_mri.prepare.template import load_template
from rvae_mri.resample import resample
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import load_study, read_volume


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine")
    write_cohort(folder, subjects=1, spacing_mm=2)
    return {name: read_volume(source) for name, source in load_study(folder)[0].images.items()}


def random_motion(seed, shift_mm, degrees):
    directions = np.random.default_rng(seed).normal(size=(2, 3))
    axis, direction = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return from_matvec(Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix(), shift_mm * direction)


def errors_mm(matrix, scan):
    """How far from itself the matrix takes each brain voxel."""
    points_mm = apply_affine(scan.affine, np.argwhere(scan.data)[::20])
    return np.linalg.norm(apply_affine(matrix, points_mm) - points_mm, axis=1)


@pytest.mark.parametrize(("contrast", "lost_slices"), [("t1", 0), ("t2", 25)], ids=["one mask", "partial"])
def test_voxels_moved_by_5_mm_and_5_degrees_come_back(
    scans, make_subject, settings_for, contrast, lost_slices
):
    motion, scan = random_motion(lost_slices, 5, 5), scans[contrast]
    scan = scan.holding(scan.data * (np.arange(scan.data.shape[2]) >= lost_slices))
    subject = make_subject(
        flair=scans["flair"], **{contrast: scan.holding(resample(moved(scan, motion), scan.grid))}
    )

    prepared = prepare(subject, settings_for(subject, 2))

    assert errors_mm(prepared.motions[contrast] @ motion, scan).max() < 0.5
    assert not any("registration" in flag for flag in prepared.flags)


def test_far_contrast_comes_back_alike_every_time(scans, make_subject, settings_for, tmp_path):
    motion = random_motion(2, 150, 15)
    motion[0, 1] += 0.02  # a shear that ITK refuses in a file
    subject = make_subject(flair=scans["flair"], t1=moved(scans["t1"], motion))
    settings = settings_for(subject, 2)

    first, cached, again = (prepare(subject, settings, cache) for cache in (tmp_path, tmp_path, None))

    assert errors_mm(first.motions["t1"] @ motion, scans["t1"]).mean() < 1
    for other in (cached, again):
        np.testing.assert_array_equal(other.motions["t1"], first.motions["t1"])
        np.testing.assert_array_equal(other.images, first.images)


@pytest.mark.parametrize("slices", [np.s_[:0], np.s_[:30]], ids=["whole", "partial"])
def test_co_registered_scans_are_left_alone(scans, make_subject, settings_for, monkeypatch, slices):
    monkeypatch.setattr(alignment, "_register", lambda *_: pytest.fail("registered"))
    t2 = scans["t2"].data.copy()
    t2[:, :, slices] = 0
    subject = make_subject(**scans | {"t2": scans["t2"].holding(t2)})

    assert prepare(subject, settings_for(subject, 2)).motions == {}


@pytest.mark.parametrize(("shift_mm", "searches"), [(0, 1), (150, 2)])
def test_registration_starts_again_only_from_elsewhere(brain, monkeypatch, shift_mm, searches):
    starts = []
    monkeypatch.setattr(alignment, "match_tissue", lambda _, __, start: starts.append(start) or start)
    reference, scan = brain["flair"], moved(brain["t1"], random_motion(0, shift_mm, 0))
    probe = alignment.Probe.of(reference, reference.holding(reference.data != 0))

    motion = alignment._register(reference, [], scan, probe, raw=True, same_start_mm=2)

    assert len(starts) == searches
    assert errors_mm(motion @ random_motion(0, shift_mm, 0), reference).mean() < 2


def test_contrast_that_matches_nothing_stays_and_is_flagged(brain, make_subject, settings_for):
    noise = np.random.default_rng(0).uniform(0.1, 2, brain["t1"].data.shape) * (brain["t1"].data > 0)
    subject = make_subject(flair=brain["flair"], t1=brain["t1"].holding(noise))

    prepared = prepare(subject, settings_for(subject, 4))

    assert prepared.motions == {}
    assert prepared.flags == ("poor registration (t1)",)


@pytest.mark.parametrize("window", [{}, {"slices": 4}], ids=["whole", "central slices"])
def test_template_transform_undoes_a_known_affine(make_subject, settings_for, window):
    template = load_template("t1")
    coarse = Grid((66, 78, 63), template.affine @ np.diag([3, 3, 3, 1]))
    distortion = random_motion(3, 40, 15) @ np.diag([0.85, 0.95, 0.9, 1])
    scan = Volume(resample(template, coarse), distortion @ coarse.affine)
    subject = make_subject(t1=scan)

    transform = prepare(subject, settings_for(subject, 3, bias="heads", **window)).anatomy

    assert errors_mm(distortion @ transform.matrix, scan).mean() < 1
    result = transform.in_template(scan)
    assert result.grid.same_as(template.grid)
    assert result.header.get_value_label("sform_code") == "mni"
    assert np.corrcoef(result.data[::3].ravel(), template.data[::3].ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    "kept", [lambda y, z: y + z / 5 > 38, lambda y, z: (z > 18) & (z < 44)], ids=["no back", "slab"]
)
def test_a_partly_covered_brain_is_not_stretched_over_the_template(make_subject, settings_for, kept):
    template = load_template("t1")
    coarse = Grid((66, 78, 63), template.affine @ np.diag([3, 3, 3, 1]))
    distortion = random_motion(3, 40, 10) @ np.diag([0.9, 0.95, 0.9, 1])
    scan = Volume(
        resample(template, coarse) * kept(*np.indices(coarse.shape)[1:]), distortion @ coarse.affine
    )
    subject = make_subject(t1=scan)

    transform = prepare(subject, settings_for(subject, 3)).anatomy

    assert errors_mm(distortion @ transform.matrix, scan).mean() < 2
