"""How a command begins and ends: its errors, its last words and its exit status."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import typer

from rvae_mri.cli.text import columns, say
from rvae_mri.errors import RvaeError
from rvae_mri.progress import Progress, silent
from rvae_mri.report.figures import headline
from rvae_mri.workflows.options import Outcome, is_writer

SOME_FAILED = 1
NOTHING_DONE = 2
DISK_FULL = "No space left on the disk. What is finished is kept: free some space, and repeat the command."


@contextmanager
def session(*, messages: bool = True) -> Iterator[Progress]:
    """Show progress while the block runs, and turn an error into a message and exit status 2."""
    from rvae_mri.cli.live import live_display

    try:
        with live_display() if messages and is_writer() else nullcontext(silent) as progress:
            yield progress
    except (RvaeError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(f"Error: {DISK_FULL if full else error}", "red", stderr=True)
        raise typer.Exit(NOTHING_DONE) from None
    except Exception:
        # Python's own status for a crash is 1, which here would claim that the other subjects are done.
        traceback.print_exc()
        raise typer.Exit(NOTHING_DONE) from None


def finish(outcome: Outcome, result: Path) -> None:
    if not is_writer():
        return
    if outcome.metrics:
        say(columns(headline(outcome.metrics)) + "\n")
    for subject, why in outcome.failed.items():
        say(f"Failed: {subject}: {why}", "red", stderr=True)
    for subject, why in outcome.unscored.items():
        say(f"Not scored: {subject}: {why}", "red", stderr=True)
    say(f"Done: {len(outcome.done)} of {len(outcome.done) + len(outcome.failed)} subjects. See {result}")
    leave(any_done=bool(outcome.done), any_failed=bool(outcome.failed or outcome.unscored))


def leave(*, any_done: bool, any_failed: bool) -> None:
    if any_failed:
        raise typer.Exit(SOME_FAILED if any_done else NOTHING_DONE)
