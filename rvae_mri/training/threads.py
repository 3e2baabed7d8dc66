"""Training on fewer threads while other programs hold the cores.

Each of a step's hundreds of operations waits for its slowest thread. One that has to queue for a core makes
the step up to twenty times as slow, where doing without that thread would make it twice as slow at most.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from rvae_mri.parallel import torch_threads
from rvae_mri.progress import log

CORE_TIMES = Path("/proc/stat")
GLANCE_S, WATCH_S = 0.1, 2.0
FIXING = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}


class Reading(NamedTuple):
    cores: int  # that this process may use
    at_s: float
    others_s: float  # that other processes have spent on those cores

    @classmethod
    def now(cls) -> "Reading":
        cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = [row for row in map(str.split, CORE_TIMES.read_text().splitlines()) if row[0] in cores]
        rivals = os.nice(0) > 0  # Niced work gives way to ours, unless ours is niced too.
        ticks = sum(int(user) + int(niced) * rivals + int(system) for _, user, niced, system, *_ in rows)
        return cls(len(cores), time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())

    def threads_since(self, earlier: "Reading", most: int) -> int:
        """By halves, so that a load which wavers seldom changes it: sums are rounded differently on each."""
        free = self.cores - (self.others_s - earlier.others_s) / (self.at_s - earlier.at_s)
        while most > max(free + 0.5, 1):
            most = (most + 1) // 2
        return most


@contextmanager
def giving_way(device: torch.device, *, compiled: bool) -> Iterator[Callable[[], None]]:
    """Yield what to call before each step. A compiled step would be compiled again for each count."""
    most = torch.get_num_threads()
    fixed = compiled or FIXING.intersection(os.environ) or torch.are_deterministic_algorithms_enabled()
    if fixed or device.type != "cpu" or most == 1 or not CORE_TIMES.exists():
        yield lambda: None
        return
    # Looking before the first step gives every run under a steady load the same threads, and so one result.
    last, fewest = Reading.now(), most
    time.sleep(GLANCE_S)
    if Reading.now().threads_since(last, most) < most:
        time.sleep(WATCH_S)

    def adjust() -> None:
        nonlocal last, fewest
        if time.monotonic() - last.at_s < WATCH_S:
            return
        earlier, last = last, Reading.now()
        if (threads := last.threads_since(earlier, most)) != torch.get_num_threads():
            torch.set_num_threads(threads)
        if threads < fewest:
            fewest = threads
            log.info(
                "Other programs hold the cores, so training takes %d of its %d threads. "
                "To repeat a run bit for bit, set OMP_NUM_THREADS.",
                threads,
                most,
            )

    with torch_threads.shared(1):  # so that overlapping calls agree on the count to put back
        yield adjust
