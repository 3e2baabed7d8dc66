import pytest

import rvae_mri
from rvae_mri.detector.plan import make_plan
from rvae_mri.prepare import prepare
from rvae_mri.simulate.synthetic import write_cohort


@pytest.fixture(scope="session")
def lesion_free(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    write_cohort(folder, subjects=3, seed=1, spacing_mm=2.5, lesions="none")
    return rvae_mri.load_study(folder)


@pytest.fixture(scope="session")
def settings(lesion_free):
    return make_plan(lesion_free, rvae_mri.load_settings("cpu", {"width": 4, "patch_size": 32})).settings


@pytest.fixture(scope="session")
def healthy(lesion_free, settings):
    """Three prepared subjects with FLAIR, T1 and T2, and no lesion."""
    return [prepare(subject, settings.preparation) for subject in lesion_free]
