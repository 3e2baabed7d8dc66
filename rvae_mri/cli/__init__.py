"""The command line: parse, call a workflow, print."""

import sys

from rvae_mri.cli.bids import bids
from rvae_mri.cli.commands import app

app.command(context_settings={"allow_extra_args": True})(bids)


def main() -> None:
    app(prog_name="rvae-mri")


def bids_main() -> None:
    """`rvae-mri bids` as a program of its own, for launchers that expect a BIDS App's three arguments."""
    app(["bids", *sys.argv[1:]], prog_name="rvae-mri")
