from tests.workflows.conftest import finished, model, out, study  # noqa: F401
