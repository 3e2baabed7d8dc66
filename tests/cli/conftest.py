from tests.workflows.conftest import done, finished, model, out, shared_fits, study  # noqa: F401
