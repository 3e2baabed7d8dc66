"""Errors that a user can act on. The command line prints their message without a traceback."""

import re

from rvae_mri.progress import log

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?[/\\](?:[^/\\\s]+[/\\])*(?=[^/\\\s]+[/\\])""")


class RvaeError(Exception):
    """Nothing more can be done; the message says what was found and what to do."""


class SettingsError(RvaeError):
    """An option or setting is unknown, out of range, or makes no sense beside another."""


class OverwriteError(RvaeError):
    """A command would destroy results or a model that it cannot make again."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()} Nothing was changed. Choose a new folder, or give --overwrite to go ahead."
        )


class StudyError(RvaeError):
    """The study as a whole cannot be used."""


class SubjectError(RvaeError):
    """One subject cannot be used; the rest of the cohort can."""


class ModelError(RvaeError):
    """A saved model is missing, damaged, or from a newer version."""


class TrainingError(RvaeError):
    """Training cannot go on."""


def reason(error: Exception) -> str:
    """The message for the subject's row. The traceback of an unforeseen error goes to the debug log."""
    if isinstance(error, RvaeError):
        return str(error)
    log.debug("Unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error}"


def without_folders(text: str) -> str:
    """Each absolute path, which can name the user, cut down to its last folder and its file."""
    return _FOLDERS.sub("", text)
