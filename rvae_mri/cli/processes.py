"""Worker processes, for work in steps so short that threads would queue for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from logging.handlers import QueueHandler, QueueListener
from typing import Any

from rvae_mri.errors import RvaeError
from rvae_mri.parallel import default_workers
from rvae_mri.progress import log


@contextmanager
def forked(workers: int | None) -> Iterator[Executor | None]:
    """Copies of this process, so with nothing to import. None unless it has one thread, and is on Linux."""
    workers = workers or default_workers()
    if workers == 1 or sys.platform != "linux" or threading.active_count() > 1:
        yield None
        return
    context = multiprocessing.get_context("fork")
    records = context.Queue()
    with ProcessPoolExecutor(workers, context, _begin_work, (records,)) as pool:
        pool.submit(int)  # The first task forks them all, before any thread starts.
        listener = QueueListener(records, log)  # type: ignore[arg-type]
        listener.start()
        try:
            yield pool
        except BrokenExecutor:
            raise RvaeError("A worker was killed, perhaps for lack of memory. Lower --workers.") from None
        pool.shutdown()
        listener.stop()


def _begin_work(records: Any) -> None:
    """The parent shows the messages, and answers Ctrl-C."""
    log.handlers, log.propagate = [QueueHandler(records)], False
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
