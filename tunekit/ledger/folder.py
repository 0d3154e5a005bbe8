"""The folder of a search. Nothing in it names its own place, so it can be moved."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from tunekit.errors import UserError
from tunekit.ledger.events import SearchOpened
from tunekit.ledger.log import LedgerReader
from tunekit.ledger.state import SearchState

_SAVED = "epoch-[0-9]*.pt"


@dataclass(frozen=True)
class SearchFolder:
    path: Path

    @property
    def ledger(self) -> Path:
        return self.path / "ledger"

    @property
    def spec(self) -> Path:
        return self.path / "spec.yaml"

    @property
    def table(self) -> Path:
        return self.path / "trials.parquet"

    @property
    def study(self) -> Path:
        return self.path / "optuna.journal"

    @property
    def tracking(self) -> Path:
        """Where the search is in MLflow, as the mirror last found it."""
        return self.path / "tracking.json"

    @property
    def winner(self) -> Path:
        return self.path / "winner"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}"

    def output(self, trial: int) -> Path:
        return self.trial(trial) / "output.log"

    def pictures(self, trial: int) -> Path:
        return self.trial(trial) / "pictures"

    def checkpoint(self, trial: int, epoch: int) -> Path:
        return self.trial(trial) / f"epoch-{epoch}.pt"

    def latest_checkpoint(self, trial: int, until: int) -> int:
        """The last epoch up to `until` whose checkpoint is there and whole, or 0."""
        epochs = (int(file.stem.removeprefix("epoch-")) for file in self.trial(trial).glob(_SAVED))
        candidates = sorted((epoch for epoch in epochs if epoch <= until), reverse=True)
        return next((n for n in candidates if zipfile.is_zipfile(self.checkpoint(trial, n))), 0)

    def drop_checkpoints(self, trial: int, keep: Collection[int]) -> None:
        kept = {self.checkpoint(trial, epoch) for epoch in keep}
        for file in set(self.trial(trial).glob("*epoch-*.pt*")) - kept:
            file.unlink()

    def read_state(self) -> SearchState | None:
        events = LedgerReader(self.ledger).read()
        if (first := next(events, None)) is None:
            return None
        if not isinstance(first, SearchOpened):
            raise UserError(f"the ledger in {self.ledger} has lost its beginning")
        state = SearchState(first)
        for event in events:
            state.apply(event)
        return state

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a search, which is never moved or written into."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; give a folder with --out")
        visible = [file for file in self.path.glob("*") if not file.name.startswith(".")]
        is_search = self.ledger.is_dir() and (self._lock_file.exists() or self.spec.exists())
        if visible and not is_search:
            raise UserError(f"{self.path} holds other files; give a new folder with --out")
        if self.is_held():
            raise self._busy()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the folder's only driver. The system frees the lock of a driver that dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._lock_file).acquire(timeout=1)
        except Timeout:
            raise self._busy() from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written to: {error.strerror}") from None
        with lock:
            yield

    def is_held(self) -> bool:
        try:
            if self._lock_file.exists():
                with FileLock(self._lock_file, timeout=0.1):
                    pass
        except OSError as error:  # Nobody drives a folder that cannot be written to.
            return isinstance(error, Timeout)
        return False

    def move_aside(self) -> Path:
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
        names = (f"{self.path.name}.{stamp}{f'-{n}' if n else ''}" for n in count())
        aside = next(path for path in map(self.path.with_name, names) if not path.exists())
        return self.path.rename(aside)

    @property
    def _lock_file(self) -> Path:
        return self.path / ".driver.lock"

    def _busy(self) -> UserError:
        return UserError(f"another search is running in {self.path}; wait, or give another --out")
