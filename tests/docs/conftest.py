from tests.workflows.conftest import finished, model, out, shared_fits, study  # noqa: F401
