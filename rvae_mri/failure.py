"""Why one subject failed, whatever was raised."""

from rvae_mri.errors import RvaeError
from rvae_mri.progress import log


def reason(error: Exception) -> str:
    """The message for the subject's row. The traceback of an unforeseen error goes to the debug log."""
    if isinstance(error, RvaeError):
        return str(error)
    log.debug("Unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error}"
