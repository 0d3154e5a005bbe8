"""A search folder on storage. That is the record, while its driver works in a copy."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunekit.data.cache import cache_folder, digest
from tunekit.data.storage import Storage, StorageError, at_once, is_uri
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder, epoch_in, names_aside
from tunekit.ledger.lease import Lease
from tunekit.ledger.replica import Replica
from tunekit.ledger.state import SearchState
from tunekit.ledger.stored_checkpoints import CheckpointStore
from tunekit.redaction import Censor

PATIENCE_SECONDS = 120.0
"""For storage that fails during a search."""


def folder_at(place: str | os.PathLike[str]) -> SearchFolder:
    if not is_uri(place):
        return SearchFolder(Path(place).expanduser().resolve())
    storage = Storage(str(place))
    return StoredFolder(cache_folder() / "searches" / digest([str(storage)]), storage)


class StoredFolder(SearchFolder):
    def __init__(self, path: Path, storage: Storage) -> None:
        super().__init__(path)
        self.storage = storage
        self._replica: Replica | None = None
        """While this process holds the folder."""

    def address(self, file: Path | None = None) -> str:
        return str(self.storage / self.name_of(file) if file else self.storage)

    def has(self, file: Path) -> bool:
        return bool(self.storage.stamp(name := self.name_of(file)) or self.storage.files(name))

    def read(self, file: Path) -> bytes | None:
        return self.storage.read(self.name_of(file))

    def files(self, folder: Path) -> list[Path]:
        names = self.storage.files(self.name_of(folder), recursive=False)
        return [self.path / name for name in sorted(names)]

    def write(self, file: Path, content: bytes) -> None:
        self.storage.write(self.name_of(file), content)

    def remove(self, file: Path) -> None:
        self.storage.delete(self.name_of(file))

    def checkpoint_store(self) -> CheckpointStore:
        return CheckpointStore(self.storage)

    def has_checkpoint(self, trial: int, epoch: int) -> bool:
        return bool(self.storage.stamp(self.name_of(self.checkpoint(trial, epoch))))

    def read_state(self) -> SearchState | None:
        if self._replica:
            return super().read_state()
        with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch, _as_the_users_mistake():
            self._fetch(self.storage.files(self.ledger.name), Path(scratch))
            return SearchFolder(Path(scratch)).read_state()

    def latest_checkpoint(self, trial: int, until: int, just_saved: bool = False) -> int:
        if just_saved:  # No slot should wait for a listing.
            return until
        if self._replica:
            self._replica.settle(trial)
        return max((epoch for epoch in self._stored(trial) if epoch <= until), default=0)

    def drop_checkpoints(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        super().drop_checkpoints(trial, until, best, resumable)
        assert self._replica is not None
        self._replica.after_sending(
            trial, partial(self._drop_stored, trial, until, best, resumable)
        )

    def fetch_checkpoint(self, trial: int, epoch: int) -> None:
        name = self.name_of(file := self.checkpoint(trial, epoch))
        if not file.exists() and self.storage.stamp(name):
            self.storage.get(name, file)

    def check_usable(self) -> None:
        if super().is_held():
            raise self._busy()
        with _as_the_users_mistake():
            if not self.has(self.ledger) and any(n[0] != "." for n in self.storage.files()):
                raise UserError(f"{self.storage} holds other files; give a new folder with --out")

    @contextmanager
    def held(self, censor: Censor | None = None) -> Iterator[None]:
        patient = replace(self.storage, patience=PATIENCE_SECONDS)
        censor = censor or Censor({})
        with super().held(), ExitStack() as stack:
            with _as_the_users_mistake():
                self._clear_the_copy(censor)
                lease = Lease(patient, self.path)
                stack.enter_context(lease.held())
                self.remove(self.stop_request)
                names = (name for name in self.storage.files() if name[0] != ".")
                self._fetch([name for name in names if epoch_in(name) is None], self.path)
            replica = Replica(self, patient, censor)
            stack.callback(vars(self).update, storage=self.storage, _replica=None)
            self.storage, self._replica = patient, replica
            with replica.following(lease):
                yield
            for name in ("trials", "reruns"):
                shutil.rmtree(self.path / name, ignore_errors=True)

    def is_held(self) -> bool:
        return super().is_held() or self._lease().is_fresh()

    def move_aside(self) -> str:
        self._lease().require_free()
        places = map(self.storage.beside, names_aside(self.storage.name))
        self.storage.move_to(aside := next(place for place in places if not place.files()))
        return str(aside)

    def _clear_the_copy(self, censor: Censor) -> None:
        (lease := self._lease()).require_free()
        if lease.was_left_here():  # The copy may be ahead of storage.
            Replica(self, self.storage, censor).send_all()
        for entry in self.path.glob("[!.]*"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def _lease(self) -> Lease:
        return Lease(self.storage, self.path)

    def _fetch(self, names: Iterable[str], folder: Path) -> None:
        at_once(lambda name: self.storage.get(name, folder / name), names)

    def _stored(self, trial: int) -> list[int]:
        names = self.storage.files(self.name_of(self.trial(trial)), recursive=False)
        return [epoch for name in names if (epoch := epoch_in(name)) is not None]

    def _drop_stored(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        """The trial may have gone on since, so later epochs stay."""
        epochs = sorted((epoch for epoch in self._stored(trial) if epoch <= until), reverse=True)
        for epoch in set(epochs[resumable:]) - {best}:
            self.storage.delete(self.name_of(self.checkpoint(trial, epoch)))


@contextmanager
def _as_the_users_mistake() -> Iterator[None]:
    """Storage that fails before the search has begun has a wrong address, or wrong keys."""
    try:
        yield
    except StorageError as error:
        raise UserError(str(error)) from None
