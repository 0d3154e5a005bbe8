"""Search folders on storage. Storage holds the record, and the driver works in a local copy."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tunekit.data.cache import cache_folder, cached_folder, digest, staged
from tunekit.data.storage import MissingFile, Storage, StorageError, at_once, is_uri
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder, backup_names, epoch_in
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.checkpoints import CheckpointStore
from tunekit.ledger.storage.lease import LEASES, Lease
from tunekit.ledger.storage.manifest import (
    Manifest,
    Version,
    has_plain_copy,
    is_versioned,
)
from tunekit.ledger.storage.replica import Replica
from tunekit.ledger.storage.versions import VersionWriter

T = TypeVar("T")

PATIENCE_SECONDS = 120.0
"""Storage that fails during a search is tried again for this long."""


def folder_at(place: str | os.PathLike[str]) -> SearchFolder:
    """Return the search folder at a path or a URI, which need not exist yet."""
    if is_uri(place):
        storage = Storage(str(place))
        return StoredFolder(cache_folder() / "searches" / digest([str(storage)]), storage)
    path = Path(place).expanduser().resolve()
    with _as_user_error(), suppress(OSError):
        if (path / LEASES).is_dir() and is_versioned(storage := Storage(path.as_uri())):
            return CopiedFolder(path, storage)
    return SearchFolder(path)


def places_in(parent: Path | str) -> list[Path | str]:
    """Return the folders, of which any may be a search, that lie directly in a folder or a URI."""
    if is_uri(parent):
        storage = Storage(str(parent))
        return [(storage / name).uri for name in storage.folders()]
    return [*sorted(Path(parent).glob("[!.]*/"))]


class VersionedFolder(SearchFolder):
    """A search that is read through its manifest. Its driver has plain files at `path`."""

    def __init__(self, path: Path, storage: Storage) -> None:
        super().__init__(path)
        self.storage = storage
        self._is_plain = False
        """Whether `path` holds the present files."""
        self._manifest: Manifest | None = None
        """The manifest that the state was read from, so that files agree with that state."""

    def has(self, file: Path) -> bool:
        if self._is_plain:
            return super().has(file)
        if file == self.ledger:
            self._manifest = None
        name, manifest = self.name_of(file), self._current()
        if name in manifest.files or manifest.below(name):
            return True
        return file.parent == self.path and bool(self.storage.stamp(name))

    def read(self, file: Path) -> bytes | None:
        name = self.name_of(file)

        def content(manifest: Manifest) -> bytes | None:
            if not (version := manifest.files.get(name)):
                return None
            if (found := self.storage.read(version.name)) is None:
                raise MissingFile(f"{self.storage / version.name} is missing")
            return found

        if self._is_signal(file):
            return self.storage.read(name)
        return super().read(file) if self._is_plain else self._read_latest(content)

    def files(self, folder: Path) -> list[Path]:
        if self._is_plain:
            return super().files(folder)
        files = (self.path / name for name in self._current().below(self.name_of(folder)))
        return sorted(file for file in files if file.parent == folder)

    def files_within(self, folder: Path) -> list[Path]:
        if self._is_plain:
            return super().files_within(folder)
        return sorted(self.path / name for name in self._current().below(self.name_of(folder)))

    def has_checkpoint(self, trial: int, epoch: int) -> bool:
        if self._is_plain:
            return super().has_checkpoint(trial, epoch)
        return bool(self.storage.stamp(self._stored_name(self.checkpoint(trial, epoch))))

    def read_state(self) -> SearchState | None:
        def state(manifest: Manifest) -> SearchState | None:
            with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch:
                self._fetch(manifest.below(self.ledger.name), Path(scratch))
                return SearchFolder(Path(scratch)).read_state()

        if self._is_plain:
            return super().read_state()
        self._manifest = None
        with _as_user_error():
            return self._read_latest(state)

    def fetch_winner(self) -> Path:
        """Return a folder on this machine with the whole of one export."""
        copies = cache_folder() / "downloads" / digest([str(self.storage), self.winner.name])

        def fetch(manifest: Manifest) -> Path:
            files = manifest.below(self.winner.name)
            copy = copies / digest(sorted(files.items()))
            for earlier in set(copies.glob("[!.]*")) - {copy}:
                shutil.rmtree(earlier, ignore_errors=True)
            return cached_folder(copy, lambda draft: self._fetch(files, draft)) / self.winner.name

        with _as_user_error():
            return self._read_latest(fetch)

    def is_held(self) -> bool:
        return super().is_held() or Lease(self.storage, self.path).is_fresh()

    def _is_signal(self, file: Path) -> bool:
        """Whether `file` is hidden at the top, like a stop request. Those bypass the manifest."""
        return file.parent == self.path and file.name.startswith(".")

    def _current(self) -> Manifest:
        self._manifest = self._manifest or Manifest.read(self.storage)
        return self._manifest

    def _read_latest(self, read: Callable[[Manifest], T]) -> T:
        """Return what `read` makes of the manifest, or of a later one if a version has gone.

        A driver may delete a version at any time, and a later manifest then has its successor.
        """
        while True:
            manifest = self._current()
            try:
                return read(manifest)
            except MissingFile:
                latest = Manifest.read(self.storage)
                if latest.name == manifest.name:
                    latest = latest.within(self.storage.files())
                if latest == manifest:
                    raise
                self._manifest = latest

    def _stored_name(self, file: Path) -> str:
        """Return the name under which users find the file."""
        if has_plain_copy(name := self.name_of(file)):
            return name
        return version.name if (version := self._current().files.get(name)) else name

    def _fetch(self, files: Mapping[str, Version], folder: Path) -> None:
        """Fetch `files`, each with its version's stamp, which shows whether it changes later."""

        def fetch(name: str) -> None:
            self.storage.get(files[name].name, folder / name)
            os.utime(folder / name, ns=(files[name].stamp.nanoseconds,) * 2)

        folder.mkdir(exist_ok=True)
        at_once(fetch, files)


class CopiedFolder(VersionedFolder):
    """A search that was copied from storage to a disk. Its first driver makes it a plain folder."""

    def address(self, file: Path | None = None) -> Path | str:
        if file is None or self._is_plain:
            return super().address(file)
        return self.path / self._stored_name(file)

    @contextmanager
    def held(self) -> Iterator[None]:
        with super().held():
            with _as_user_error():
                if is_versioned(self.storage):  # It may have been moved aside.
                    self._make_plain()
            self._is_plain = True
            yield

    def _make_plain(self) -> None:
        lease = Lease(self.storage, self.path)
        with lease.held():
            VersionWriter(self.storage, lease).make_plain(self.path)
            lease.end()


class StoredFolder(VersionedFolder):
    """A search at a URI. `path` is its working copy, in the cache."""

    def __init__(self, path: Path, storage: Storage) -> None:
        super().__init__(path, storage)
        self._replica: Replica | None = None
        self._lease: Lease | None = None

    def address(self, file: Path | None = None) -> str:
        return str(self.storage / self._stored_name(file) if file else self.storage)

    def read(self, file: Path) -> bytes | None:
        """Return a file's content. A driver that cannot store its results finds a stop request."""
        has_failed = self._replica and self._lease and (self._replica.error or self._lease.loss)
        return b"" if file == self.stop_request and has_failed else super().read(file)

    def write(self, file: Path, content: bytes) -> None:
        if self._is_plain and not self._is_signal(file):
            super().write(file, content)
        else:
            self.storage.write(self.name_of(file), content)

    def remove(self, file: Path) -> None:
        if self._is_plain and not self._is_signal(file):
            super().remove(file)
        else:
            self.storage.delete(self.name_of(file))

    def checkpoint_store(self) -> CheckpointStore:
        """Return what this driver's workers store their checkpoints through."""
        assert self._replica is not None
        return self._replica.checkpoints

    def has_checkpoint(self, trial: int, epoch: int) -> bool:
        if self._replica:
            return epoch in self._checkpoints(trial)
        return super().has_checkpoint(trial, epoch)

    def latest_checkpoint(self, trial: int, until: int, just_saved: bool = False) -> int:
        if just_saved:  # No slot should wait for a listing.
            return until
        return max((epoch for epoch in self._checkpoints(trial) if epoch <= until), default=0)

    def drop_checkpoints(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        super().drop_checkpoints(trial, until, best, resumable)
        assert self._replica is not None
        self._replica.drop_checkpoints(trial, until, best, resumable)

    def checkpoint_bytes(self, trial: int) -> int:
        return sum(version.stamp.size for version in self._checkpoints(trial).values())

    def fetch_checkpoint(self, trial: int, epoch: int) -> None:
        file = self.checkpoint(trial, epoch)
        if not file.exists() and (version := self._checkpoints(trial).get(epoch)):
            self.checkpoint_store().storage.get(version.name, file)

    def check_usable(self) -> None:
        if SearchFolder.is_held(self):
            raise self._busy_error()
        with _as_user_error():
            is_search = self.storage.files(LEASES) or self.storage.files(self.ledger.name)
            if not is_search and any(name[0] != "." for name in self.storage.files()):
                raise UserError(f"{self.storage} holds other files; give a new folder with --out")

    @contextmanager
    def held(self) -> Iterator[None]:
        with super().held(), self._leased() as (lease, writer):
            with _as_user_error():
                self.remove(self.stop_request)
                replica = self._take_over(lease, writer)
            self._lease, self._replica, self._is_plain = lease, replica, True
            try:
                with replica.following():
                    yield
            finally:
                self._lease, self._replica, self._is_plain = None, None, False
                self._manifest = writer.manifest
                if replica.has_sent_all:
                    writer.tidy()
                    writer.abort_uploads()
                    self._generation_file.unlink()
                    lease.end()
            for name in ("trials", "reruns"):
                shutil.rmtree(self.path / name, ignore_errors=True)

    def move_aside(self) -> str:
        """Make the search a plain folder beside this. The leases stay, to outrank a late driver."""
        with _as_user_error(), self._leased() as (lease, writer):
            places = map(self.storage.beside, backup_names(self.storage.name))
            aside = next(place for place in places if not place.files())
            writer.move_to(aside)
            lease.end()
        self._manifest = None
        return str(aside)

    @property
    def _generation_file(self) -> Path:
        """The file that names the working copy's generation, until all of that copy is stored."""
        return self.path / ".generation"

    @contextmanager
    def _leased(self) -> Iterator[tuple[Lease, VersionWriter]]:
        retrying = replace(self.storage, patience=PATIENCE_SECONDS)
        lease = Lease(retrying, self.path)
        with ExitStack() as stack:
            with _as_user_error():
                stack.enter_context(lease.held())
                writer = VersionWriter(retrying, lease)
            try:
                yield lease, writer
            except StorageError:
                lease.raise_if_lost()  # That is the cause, if a version has gone.
                raise

    def _take_over(self, lease: Lease, writer: VersionWriter) -> Replica:
        """Bring storage and the working copy level, under this driver's first manifest."""
        adopted, files = writer.manifest, dict(writer.manifest.files)
        listing = self.name_of(self.data_files)
        if listing in files and not writer.storage.stamp(listing):
            del files[listing]  # Users delete its plain copy to accept a change of their data.
            self.data_files.unlink(missing_ok=True)
        if self._is_ahead_of(adopted):
            earlier = CheckpointStore(writer.storage, str(adopted.generation))
            Replica(self, writer, earlier).send(everything=True)
        else:
            self._generation_file.unlink(missing_ok=True)
            for entry in self.path.glob("[!.]*"):
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            self._fetch({n: each for n, each in files.items() if epoch_in(n) is None}, self.path)
            writer.commit(files)
        with staged(self._generation_file) as draft:
            draft.write_text(lease.generation)
        writer.tidy()
        return Replica(self, writer, CheckpointStore(writer.storage, lease.generation))

    def _is_ahead_of(self, manifest: Manifest) -> bool:
        """Whether the last driver worked in this copy, and may not have stored all of it."""
        file = self._generation_file
        if not file.exists() or file.read_text() != manifest.generation:
            return False
        sizes = {self.path / n: each.stamp.size for n, each in manifest.below("ledger").items()}
        return all(each.exists() and each.stat().st_size >= size for each, size in sizes.items())

    def _checkpoints(self, trial: int) -> dict[int, Version]:
        assert self._replica is not None
        stored = self._replica.stored_checkpoints(trial)
        return {epoch_in(name) or 0: version for name, version in stored.items()}


@contextmanager
def _as_user_error() -> Iterator[None]:
    """Raise `UserError` for storage that fails before the search has begun.

    The address or the keys are then wrong.
    """
    try:
        yield
    except StorageError as error:
        raise UserError(str(error)) from None
