"""A function that reports from inside its own loop, turned into an iterator of its reports."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

_CLEAN_UP_SECONDS = 10


class _Stopped(BaseException):
    """Unwinds the function. It is no `Exception`, so the function's own handlers let it pass."""


class FunctionRun:
    """The function runs in a thread, which waits in each `report` until the next is asked for."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.returned: Any = None
        self._news: queue.Queue[tuple[Literal["report", "return", "raise"], Any]] = queue.Queue()
        self._go_on = threading.Semaphore(0)
        self._closed = self._is_busy = False
        self._thread = threading.Thread(target=self._call, args=(function, arguments), daemon=True)

    def __iter__(self) -> Iterator[Any]:
        self._thread.start()
        while True:
            self._is_busy = True
            kind, value = self._news.get()
            self._is_busy = False
            if kind == "raise":
                raise value
            if kind == "return":
                self.returned = value
                return
            yield value
            self._go_on.release()

    def report(self, metrics: Any) -> None:
        if not self._closed:
            self._news.put(("report", metrics))
            self._go_on.acquire()
        if self._closed:
            raise _Stopped

    def close(self) -> None:
        """Stop the function at the report that it waits in, and let its `finally` blocks run.
        One whose time ran out between reports is not waited for."""
        self._closed = True
        self._go_on.release()
        self._thread.join(0 if self._is_busy else _CLEAN_UP_SECONDS)

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        try:
            self._news.put(("return", function(*arguments)))
        except BaseException as error:
            self._news.put(("raise", error))
