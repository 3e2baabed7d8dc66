"""Messages and progress bars. Nothing printed here is read as markup."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from rvae_mri.cli.text import printable
from rvae_mri.progress import Progress, log

SECONDS_BETWEEN_LOG_LINES = 30


@contextmanager
def live_display() -> Iterator[Progress]:
    """Show the library's messages and progress on stderr."""
    display = _Display()
    level = log.level
    log.addHandler(display)
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    try:
        with display.bars:
            yield display.advance
    finally:
        log.removeHandler(display)
        log.setLevel(level)


class _Display(logging.Handler):
    """Bars on a terminal. In a log file, where nothing can be redrawn, a line now and then."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.console = Console(stderr=True)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            refresh_per_second=2,
            speed_estimate_period=300,
            disable=not self.console.is_terminal,
        )
        self._tasks: dict[str, bars.Task] = {}
        self._tasks_lock = threading.Lock()
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self.console.print(Text(printable(record.getMessage()), style), soft_wrap=True)

    def advance(self, label: str, done: int, total: int) -> None:
        with self._tasks_lock:
            task = self._tasks.get(label)
            if task is None or done < task.completed:
                self.bars.add_task(label, total=total, completed=done)
                task = self._tasks[label] = self.bars.tasks[-1]
            self.bars.update(task.id, completed=done, total=total)
            if self.bars.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LOG_LINES:
                self._last_line = time.monotonic()
                left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
                self.console.print(Text(f"{label}: {done}/{total}{left}"), soft_wrap=True)
