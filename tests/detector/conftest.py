import pytest

import rvae_mri

TINY = {"width": 8, "batch_size": 4, "patch_size": 32, "steps": 6}


@pytest.fixture(scope="session")
def study(cohort):
    return rvae_mri.load_study(cohort)


@pytest.fixture(scope="session")
def quickly(study):
    def train(subjects=study, preset="cpu", start_from=None, previous=None, checkpoint=None, **changes):
        options = {"start_from": start_from, "previous": previous, "checkpoint": checkpoint}
        return rvae_mri.train(subjects, preset, overrides=TINY | changes, device="cpu", **options)

    return train


@pytest.fixture(scope="session")
def detector(quickly):
    return quickly()
