"""How the driver records a search: an event is stored first, and only then takes effect."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tunekit.ledger.events import Event, SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.log import LedgerWriter
from tunekit.ledger.state import SearchState

Watcher = Callable[[SearchState, Event], None]
"""A function that is called after each event, with the state that it has been applied to."""
E = TypeVar("E", bound=Event)


class Ledger:
    """Appends events to a search's log, and keeps the `state` that they add up to."""

    def __init__(
        self,
        folder: SearchFolder,
        earlier: SearchState | None,
        opened: SearchOpened,
        started: float,
        watch: Watcher | None = None,
    ) -> None:
        """Record `opened`, on top of the `earlier` state if the search has one.

        `started` is the `time.monotonic()` from which this driver's time counts.
        """
        self.folder = folder
        self._origin = started - (earlier.latest.elapsed if earlier else 0)
        self._watch = watch
        self._writer = LedgerWriter(folder.ledger)
        self.state = earlier or SearchState(self._stamp(opened))
        self.record(opened)

    def elapsed(self) -> float:
        """Return the seconds of the time budget that have been used, over all resumes."""
        return time.monotonic() - self._origin

    def record(self, *events: Event) -> None:
        """Stamp `events` with the time, sync them to disk, and then apply them in order."""
        stamped = [self._stamp(event) for event in events]
        self._writer.append(stamped)
        for event in stamped:
            self.state.apply(event)
            if self._watch:
                self._watch(self.state, event)

    def close(self) -> None:
        self._writer.close()

    def _stamp(self, event: E) -> E:
        return replace(event, time=round(time.time(), 3), elapsed=round(self.elapsed(), 3))
