"""The package's log records on standard error: notes as lines, and long work as a bar."""

import logging
import time
from typing import TYPE_CHECKING

from tunekit.cli.terminal import plain, progress

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 10
"""Without a terminal, long work gets a line this often."""


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._last_line = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        counts = getattr(record, "progress", None)
        if counts is None:
            style = "yellow" if record.levelno >= logging.WARNING else ""
            self._print(record.getMessage(), style)
        elif progress.is_interactive:
            self._draw(*counts)
        elif counts[0] < counts[1] and time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._print("  {:,} of {:,}".format(*counts))

    def _print(self, text: str, style: str = "") -> None:
        self._last_line = time.monotonic()
        progress.print(plain(text, style))

    def _draw(self, done: int, total: int) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        if self._bar is None:
            columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
            self._bar = Progress(*columns, console=progress, transient=True, redirect_stdout=False)
            self._bar.add_task("", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done)
        if done >= total:
            self._bar.stop()
            self._bar = None


def show_notes() -> None:
    logger = logging.getLogger("tunekit")
    logger.addHandler(_Notes())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
