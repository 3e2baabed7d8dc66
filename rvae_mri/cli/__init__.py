"""The command line: parse, call a workflow, print."""

import atexit
import gc
import os
import sys

from rvae_mri.cli.bids import bids
from rvae_mri.cli.commands import app
from rvae_mri.memory import reusing_memory

app.command(context_settings={"allow_extra_args": True})(bids)


def main() -> None:
    _start(sys.argv[1:])


def bids_main() -> None:
    """`rvae-mri bids` as a program of its own, for launchers that expect a BIDS App's three arguments."""
    _start(["bids", *sys.argv[1:]])


def _start(arguments: list[str]) -> None:
    # Threads that spin while they wait crawl on a shared machine, and those that sleep at once are slow to
    # wake between a step's small operations. So they spin briefly. OpenMP reads this when it is loaded.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # NumPy's always spin, on the cores of the other workers, and its products here are too small to share.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries' objects live to the end, so searching them for cycles only slows start-up and exit.
    gc.set_threshold(50_000)
    atexit.register(_leave_objects)
    with reusing_memory():  # Only a program may retune the allocator: a library would change its caller's.
        app(arguments, prog_name="rvae-mri")


def _leave_objects() -> None:
    if "triton" not in sys.modules:  # Its bindings would list each of theirs as a leak.
        gc.freeze()
