import numpy as np
import pytest

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.geometry import Volume
from rvae_mri.prepare import prepare, resolve_preparation
from rvae_mri.study import Study


def test_spacing_is_the_median_along_each_anatomical_axis(phantom, make_subject, tmp_path):
    sagittal = np.diag([2, 0.6, 5, 1])[:, [1, 2, 0, 3]]
    affines = (np.diag([1.2, 0.5, 4, 1]), sagittal, np.diag([3, 0.7, 6, 1]), np.eye(4))
    subjects = tuple(make_subject(flair=Volume(phantom.data, affine)) for affine in affines)
    subjects[3].images["flair"].path.write_bytes(b"")

    settings = resolve_preparation(Study(tmp_path, ("flair",), subjects), PreparationSettings(ragged=False))

    assert settings.contrasts == ("flair",)
    assert settings.spacing_mm == (2, 1, 5)


def test_thick_and_thin_subjects_keep_their_own_voxels(phantom, make_subject, tmp_path):
    sizes_mm = [(1.2, 1.2, 1.2), (1.2, 1.2, 6), (1.5, 5, 1.5), (2, 2, 6)]
    subjects = tuple(make_subject(flair=Volume(phantom.data, np.diag([*mm, 1]))) for mm in sizes_mm)
    settings = resolve_preparation(Study(tmp_path, ("flair",), subjects), PreparationSettings(bias="none"))

    prepared = [prepare(subject, settings) for subject in subjects]

    np.testing.assert_allclose([each.spacing_mm for each in prepared], sizes_mm, rtol=1e-6)
    for each in prepared[1:]:
        np.testing.assert_array_equal(each.images, prepared[0].images)


def test_a_subject_is_prepared_with_the_contrasts_that_it_has(phantom, make_subject):
    settings = PreparationSettings(contrasts=("flair", "t1", "t2"), spacing_mm=(1, 1, 1))
    t2 = Volume(phantom.data, phantom.affine * [1.1, 1.1, 1.1, 1])

    prepared = prepare(make_subject(t2=t2, dwi=phantom), settings)

    assert prepared.contrasts == ("t2",) and len(prepared.images) == len(prepared.scales) == 1
    assert prepared.region.grid.close_to(t2.grid)
    with pytest.raises(SubjectError, match="the model needs one of flair, t1, t2"):
        prepare(make_subject(dwi=phantom), settings)


def test_given_settings_are_kept(tmp_path):
    settings = PreparationSettings(contrasts=("t2",), spacing_mm=(0.5, 0.5, 2))
    assert resolve_preparation(Study(tmp_path, ("flair", "t2"), ()), settings) == settings


def test_study_without_a_readable_reference_says_why(phantom, make_subject, tmp_path):
    study = Study(tmp_path, ("flair",), (make_subject(t1=phantom),))
    with pytest.raises(StudyError, match="subject0: no flair scan"):
        resolve_preparation(study, PreparationSettings())
