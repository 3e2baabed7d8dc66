"""Spreading work over cores, by default on threads, as NumPy, zlib, ITK and torch release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial

from rvae_mri.errors import SettingsError, SubjectError, reason

# Each worker holds a subject's scans, so memory would otherwise grow with the size of the machine.
MOST_WORKERS = 16


def default_workers() -> int:
    """The cores that this process may use, which under a job scheduler are fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_WORKERS)


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    torch_items: int = 0,
) -> Iterator[Result]:
    """Like `map`, on threads, and at most `workers` items ahead of the caller.

    `torch_items` of the items use torch, and those at work share its threads.
    An exception is raised at its item's turn. When the caller stops, work that has not begun is dropped.
    """
    workers = workers or default_workers()
    sharing = torch_threads.shared(min(workers, torch_items)) if torch_items else nullcontext(lambda: None)
    with sharing as take_share:

        def work(item: Item) -> Result:
            take_share()
            return function(item)

        with ThreadPoolExecutor(workers) as pool:
            yield from _in_order(work, items, pool, workers)


def _in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], pool: Executor, ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def each_subject[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    torch_items: int = 0,
    pool: Executor | None = None,
) -> Iterator[tuple[Item, Result | SubjectError]]:
    """The one way for a subject to fail alone: yield each item in order, with its result or its error.

    A `pool` stands in for the threads. Processes are slower to hear of work, so more is kept waiting.
    """
    attempt = partial(_attempt, function)
    if pool:
        return _in_order(attempt, items, pool, 2 * (workers or default_workers()))
    return parallel_map(attempt, items, workers, torch_items)


def _attempt[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> tuple[Item, Result | SubjectError]:
    try:
        return item, function(item)
    except (SettingsError, OSError):
        raise  # Not the subject's: its own files fail with a SubjectError, so this is the output's disk.
    except Exception as error:
        # A new error, because a traceback would keep the subject's scans in memory.
        return item, SubjectError(reason(error))


class _TorchThreads:
    """torch has one count for the process, which each thread copies, so overlapping calls must agree."""

    def __init__(self) -> None:
        self._lock, self._workers, self._threads = threading.Lock(), 0, 0

    @contextmanager
    def shared(self, workers: int) -> Iterator[Callable[[], None]]:
        """Yield what each worker calls to take its share. Else 16 workers on 16 cores run 256 threads."""
        import torch

        with self._lock:
            self._threads = self._threads if self._workers else torch.get_num_threads()
            self._workers += workers

        def take_share() -> None:
            torch.get_num_threads()  # A thread's first call copies the process's count over its own.
            torch.set_num_threads(max(self._threads // max(self._workers, 1), 1))

        try:
            yield take_share
        finally:
            with self._lock:
                self._workers -= workers
                torch.set_num_threads(self._threads)


torch_threads = _TorchThreads()
