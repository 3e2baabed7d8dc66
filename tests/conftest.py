import os
from pathlib import Path

import pytest

# Before NumPy or torch is imported: the tests' arrays are tiny, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans. Tests that ask for it are skipped without one."""
    folder = os.environ.get("RVAE_MRI_TEST_DATA")
    if not folder:
        pytest.skip("RVAE_MRI_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The folder of four synthetic subjects, "1" to "4", at 4 mm. It is shared: copy it to change it."""
    from rvae_mri.simulate.synthetic import write_cohort

    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(folder, subjects=4, seed=0, spacing_mm=4.0)
    return folder
