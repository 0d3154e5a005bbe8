"""A thread that keeps storage level with a driver's working copy, so that no job waits for it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tunekit.data.storage import Stamp, Storage, at_once
from tunekit.ledger.events import TrialEvent, WinnerDelivered
from tunekit.ledger.folder import SearchFolder, epoch_in
from tunekit.ledger.lease import Lease
from tunekit.ledger.log import LedgerReader, segments
from tunekit.redaction import Censor

_ROUND_SECONDS = 1.0


class Replica:
    """Checkpoints are not its to send: each worker stores its own."""

    def __init__(self, folder: SearchFolder, storage: Storage, censor: Censor) -> None:
        self._folder, self._storage, self._censor = folder, storage, censor
        self._reader = LedgerReader(folder.ledger)
        self._sent: dict[Path, Stamp | None] = {}
        self._due: dict[int, Callable[[], None]] = {}
        self._round = threading.Lock()
        self._error: Exception | None = None

    @contextmanager
    def following(self, lease: Lease) -> Iterator[None]:
        """The folder has just been fetched. When the block ends, storage has all of it."""
        self._sent = {file: Stamp.of(file) for file in self._files_in(self._folder.path)}
        ended = threading.Event()
        thread = threading.Thread(target=self._run, args=[lease, ended], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._require_health()
            lease.require_held()
            self.send_all()

    def after_sending(self, trial: int, action: Callable[[], None]) -> None:
        """Do this, in place of the trial's earlier one, once storage has the present ledger."""
        self._require_health()
        self._due[trial] = action

    def settle(self, trial: int) -> None:
        """No action for the trial is due or under way when this returns."""
        with self._round:
            self._due.pop(trial, None)

    def send_all(self) -> None:
        files = self._files_in(self._folder.path)
        self._send(file for file in files if file.parent != self._folder.ledger)
        self._send_round()
        at_once(self._storage.delete, map(self._folder.name_of, self._sent.keys() - set(files)))

    def _run(self, lease: Lease, ended: threading.Event) -> None:
        try:
            while not ended.wait(_ROUND_SECONDS):
                lease.require_held()
                self._send_round()
        except Exception as error:
            self._error = error

    def _send_round(self) -> None:
        """Files go before the events that tell of them, and segments go in order."""
        with self._round:
            due = dict(self._due)
            ledger = {
                file: file.read_bytes() for file in self._changed(segments(self._folder.ledger))
            }
            folder = self._folder
            views = folder.spec, folder.data_files, folder.tracking, folder.report, folder.narrowed
            self._send([*views, *self._files_with_news()])
            for file, content in ledger.items():
                stamp = Stamp.of(file)
                self._storage.write(self._folder.name_of(file), content)
                self._sent[file] = stamp if stamp and stamp.size == len(content) else None
            at_once(lambda action: action(), due.values())
            for trial, action in due.items():
                if self._due[trial] is action:
                    del self._due[trial]

    def _files_with_news(self) -> list[Path]:
        folder, places = self._folder, set()
        for event in self._reader.read():
            places |= {folder.trial(event.trial)} if isinstance(event, TrialEvent) else set()
            places |= {folder.winner} if isinstance(event, WinnerDelivered) else set()
        return [file for place in places for file in self._files_in(place)]

    def _send(self, files: Iterable[Path]) -> None:
        def send(file: Path) -> None:
            stamp, name = Stamp.of(file), self._folder.name_of(file)
            if file.suffix == ".log":  # Its worker censors it only after each epoch.
                self._storage.write(name, self._censor.in_bytes(file.read_bytes()))
            else:
                self._storage.put(file, name)
            self._sent[file] = stamp

        at_once(send, self._changed(files))

    def _changed(self, files: Iterable[Path]) -> list[Path]:
        return [file for file in files if Stamp.of(file) not in (None, self._sent.get(file))]

    def _files_in(self, folder: Path) -> list[Path]:
        files = (file for file in folder.rglob("[!.]*") if file.is_file())
        return [file for file in files if epoch_in(self._folder.name_of(file)) is None]

    def _require_health(self) -> None:
        if self._error:
            raise self._error
