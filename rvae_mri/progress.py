"""How the library tells its caller what it is doing. Only the command line prints.

Decisions made for the user go to the `rvae_mri` logger at INFO level, and stage timings at DEBUG level.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("rvae_mri")

Progress = Callable[[str, int, int], None]
"""Called with a task's label, the units done and the units in all."""


def silent(label: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def counted[Item](items: Iterable[Item], label: str, total: int, progress: Progress) -> Iterator[Item]:
    progress(label, 0, total)
    for done, item in enumerate(items, 1):
        progress(label, done, total)
        yield item


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Log how long the block took, on a record with the attributes `stage` and `seconds`."""
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds = time.perf_counter() - start
        log.debug("%s took %.3f s", name, seconds, extra={"stage": name, "seconds": seconds})
