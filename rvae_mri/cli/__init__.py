"""The command line: parse, call a workflow, print."""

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
    with reusing_memory():  # Only a program may retune the allocator: a library would change its caller's.
        app(arguments, prog_name="rvae-mri")
