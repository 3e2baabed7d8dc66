import pytest

from tests.workflows.conftest import done, finished, model, network_runs, out, processes, shared_fits, study  # noqa: F401
from tests.workflows.support import plain_copy


@pytest.fixture
def second(cohort, tmp_path):
    """Another study, with the ids of the first on other scans."""
    return plain_copy(cohort, tmp_path / "second", "ab", start=2)
