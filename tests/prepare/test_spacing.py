import numpy as np
import pytest

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError
from rvae_mri.geometry import Volume
from rvae_mri.prepare import resolve_preparation
from rvae_mri.study import Study


def test_spacing_is_the_median_along_each_anatomical_axis(phantom, make_subject, tmp_path):
    sagittal = np.diag([2, 0.6, 5, 1])[:, [1, 2, 0, 3]]
    affines = (np.diag([1.2, 0.5, 4, 1]), sagittal, np.diag([3, 0.7, 6, 1]), np.eye(4))
    subjects = tuple(make_subject(flair=Volume(phantom.data, affine)) for affine in affines)
    subjects[3].images["flair"].path.write_bytes(b"")

    settings = resolve_preparation(Study(tmp_path, ("flair",), subjects), PreparationSettings())

    assert settings.contrasts == ("flair",)
    assert settings.spacing_mm == (2, 1, 5)


def test_given_settings_are_kept(tmp_path):
    settings = PreparationSettings(contrasts=("t2",), spacing_mm=(0.5, 0.5, 2))
    assert resolve_preparation(Study(tmp_path, ("flair", "t2"), ()), settings) == settings


def test_study_without_a_readable_reference_says_why(phantom, make_subject, tmp_path):
    study = Study(tmp_path, ("flair",), (make_subject(t1=phantom),))
    with pytest.raises(StudyError, match="subject0: no flair scan"):
        resolve_preparation(study, PreparationSettings())
