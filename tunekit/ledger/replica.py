"""A thread that keeps storage level with a driver's working copy, so that no job waits for it."""

import logging
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from tunekit.data.storage import Stamp, Storage, StorageError, at_once
from tunekit.ledger.folder import SearchFolder, epoch_in
from tunekit.ledger.lease import Lease, LeaseLost
from tunekit.ledger.log import segments

logger = logging.getLogger(__name__)

_ROUND_SECONDS = 1.0


class Replica:
    """Checkpoints are not its to send: each worker stores its own."""

    def __init__(self, folder: SearchFolder, storage: Storage, lease: Lease) -> None:
        """`folder` has just been fetched from `storage`."""
        self._folder, self._storage, self._lease = folder, storage, lease
        self._sent = {file: Stamp.of(file) for file in self._files_in(folder.path)}
        self._due: dict[int, Callable[[], None]] = {}
        self._round, self._closed = threading.Lock(), threading.Event()
        self._lost: LeaseLost | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def after_sending(self, trial: int, action: Callable[[], None]) -> None:
        """Do this, in place of the trial's earlier one, once storage has the present ledger."""
        if self._lost:
            raise self._lost
        self._due[trial] = action

    def settle(self, trial: int) -> None:
        """No action for the trial is due or under way when this returns."""
        with self._round:
            self._due.pop(trial, None)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if self._lost:
            raise self._lost
        self._send_round()
        files = self._files_in(self._folder.path)
        self._send(files)
        at_once(self._storage.delete, map(self._name, self._sent.keys() - set(files)))
        self._lease.release()

    def _run(self) -> None:
        is_behind = False
        while not self._closed.wait(_ROUND_SECONDS):
            try:
                self._send_round()
                is_behind = False
            except LeaseLost as error:
                self._lost = error
                return
            except StorageError as error:
                if not is_behind:
                    logger.warning("Storage is behind, and is tried again: %s", error)
                is_behind = True

    def _send_round(self) -> None:
        self._lease.renew()
        with self._round:
            due = dict(self._due)
            for segment in segments(self._folder.ledger):  # In order, so that it has no gaps.
                self._send([segment])
            trials = (file for n in due for file in self._files_in(self._folder.trial(n)))
            self._send([self._folder.spec, self._folder.tracking, *trials])
            at_once(lambda action: action(), due.values())
            for trial, action in due.items():
                if self._due[trial] is action:
                    del self._due[trial]

    def _send(self, files: Iterable[Path]) -> None:
        def send(file: Path) -> None:
            self._storage.put(file, self._name(file))
            self._sent[file] = stamps[file]

        stamps = {file: Stamp.of(file) for file in files}
        at_once(
            send,
            [file for file, stamp in stamps.items() if stamp not in (None, self._sent.get(file))],
        )

    def _files_in(self, folder: Path) -> list[Path]:
        files = (file for file in folder.rglob("[!.]*") if file.is_file())
        return [file for file in files if epoch_in(self._name(file)) is None]

    def _name(self, file: Path) -> str:
        return self._folder.name_of(file)
