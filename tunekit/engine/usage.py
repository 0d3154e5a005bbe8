"""Measures the processor time and the memory that a job's processes take."""

import math
import time
from contextlib import suppress

import psutil

_MIN_SECONDS = 10.0
"""Listing a machine's processes takes milliseconds, so quicker epochs are not each measured."""


class UsageMeter:
    """Follows this process and all that it has started."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._since, self._cpu_seconds = time.monotonic(), _cpu_seconds(self._process)
        self._is_due_at = -math.inf

    def take(self) -> dict[str, float]:
        """Return the cores used since the last reading and the memory now, or nothing if too soon.

        Memory that the processes share is counted for each of them.
        """
        if time.monotonic() < self._is_due_at:
            return {}
        cpu_seconds = memory = 0.0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):  # It has ended meanwhile.
                cpu_seconds += _cpu_seconds(process)
                memory += process.memory_info().rss
        now = time.monotonic()
        cores = max(0, cpu_seconds - self._cpu_seconds) / max(now - self._since, 0.01)
        self._since, self._cpu_seconds, self._is_due_at = now, cpu_seconds, now + _MIN_SECONDS
        return {"cpu_cores": round(cores, 2), "memory_megabytes": round(memory / 1e6)}


def _cpu_seconds(process: psutil.Process) -> float:
    """Return the time of a process, with that of its children that have ended."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system
