import pytest

import rvae_mri

TINY = {"width": 8, "batch_size": 4, "patch_size": 32, "steps": 6}
OPTIONS = ("start_from", "previous", "checkpoint", "progress")


@pytest.fixture(scope="session")
def study(cohort):
    return rvae_mri.load_study(cohort)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def quickly(study, cache):
    def train(subjects=study, preset="cpu", **changes):
        options = {name: changes.pop(name) for name in OPTIONS if name in changes}
        return rvae_mri.train(
            subjects, preset, overrides=TINY | changes, device="cpu", cache=cache, **options
        )

    return train


@pytest.fixture(scope="session")
def detector(quickly):
    return quickly()
