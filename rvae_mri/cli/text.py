"""Printing users' text as text."""

import sys
from collections.abc import Sequence

import typer


def printable(text: str) -> str:
    """The text with its control characters, which a file name can hold, spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str, colour: str | None = None, *, stderr: bool = False) -> None:
    encoding = (sys.stderr if stderr else sys.stdout).encoding
    typer.secho(printable(text).encode(encoding, "backslashreplace").decode(encoding), fg=colour, err=stderr)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Aligned, and never cut to the terminal's width: ids and paths must survive being copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
