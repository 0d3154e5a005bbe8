"""Changes a search on storage in an order that is safe however late a request arrives.

A driver stores new versions, then a manifest, and then checks that it still holds the lease. Only
after that does it delete what the manifest has replaced. Its successor takes the lease first and
reads the latest manifest second. So either the check fails and nothing is deleted, or the successor
starts from that manifest or a later one, which has no use for what is deleted.

Plain copies are made by the storage itself from the versions, after the replaced ones are deleted.
So a late request to copy finds either the present content or nothing.
"""

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from tunekit.data.storage import Stamp, Storage, StorageError, at_once
from tunekit.ledger.storage.lease import LEASES, Lease, LeaseLost
from tunekit.ledger.storage.manifest import (
    VERSIONS,
    Manifest,
    Version,
    checkpoint_of,
    file_version,
    has_plain_copy,
    is_part_of_a_search,
    write_manifest,
)

logger = logging.getLogger(__name__)

_READING_SECONDS = 30.0
"""A manifest or ledger segment that was replaced stays this long, for those who are reading it."""
_OWN_FOLDERS = ("ledger/", "winner/", "trials/", "reruns/")


class VersionWriter:
    """The only writer of a search's files on storage, apart from the workers' checkpoints."""

    def __init__(self, storage: Storage, lease: Lease) -> None:
        """Adopt the search as the earlier drivers left it. The lease has been taken."""
        self.storage = storage
        self._lease = lease
        latest, listing = Manifest.read(storage), storage.files()
        if not any(lease.generation in name for name in listing):  # An absent disk lists as empty.
            raise StorageError(f"{storage} does not list the file that was just written to it")
        self.manifest = latest.within(listing)
        self._numbers = count(1)
        self._replaced: dict[str, float] = {}
        """When each manifest or segment that is kept for its readers was replaced."""

    def add(self, file: Path, name: str) -> Version | None:
        """Store a version of `file`, which counts once committed. Return None if it has gone."""
        version = file_version(name, self._lease.generation, self._next_number())
        if not (stamp := Stamp.of(file)):
            return None
        try:
            self.storage.put(file, version)
        except StorageError:
            if Stamp.of(file) == stamp:
                raise
            return None
        return Version(version, stamp)

    def add_content(self, content: bytes, name: str, stamp: Stamp) -> Version:
        """Store and return a version with this `content`, which counts once it is committed."""
        version = file_version(name, self._lease.generation, self._next_number())
        self.storage.write(version, content)
        return Version(version, stamp)

    def commit(self, files: Mapping[str, Version], needless: Iterable[str] = ()) -> None:
        """Make `files` the search, in one step. `needless` are versions that never counted."""
        before, generation = self.manifest, self._lease.generation
        written = write_manifest(self.storage, generation, self._next_number(), files)
        self.manifest = Manifest(files, written)
        self._lease.require_held()

        replaced = {name: each for name, each in before.files.items() if files.get(name) != each}
        new = [name for name, each in files.items() if before.files.get(name) != each]
        self._delete_versions(before.name, replaced, needless)
        # All of an earlier export goes first, so that a kill never leaves a mixture of two.
        gone = [name for name in replaced if name not in files or name.startswith("winner/")]
        self._delete_copies([name for name in gone if has_plain_copy(name)])
        self._copy(self.manifest, new)

    def tidy(self) -> None:
        """Delete what the manifest has no use for, and mend the plain copies. No job is running."""
        listing, files = self.storage.files(), self.manifest.files
        self._lease.require_held()  # So nothing in the listing is a later driver's.
        copies = {name for name in files if has_plain_copy(name)}
        used = copies | {each.name for each in files.values()} | {self.manifest.name}
        leases = f"{LEASES}/{self._lease.generation}", f"{LEASES}/."
        unused = {name for name in listing.keys() - used if not name.startswith(leases)}
        versions = set(filter(_is_version, unused))
        at_once(self.storage.delete, versions)
        self._replaced.clear()
        self._delete_copies([name for name in unused - versions if name.startswith(_OWN_FOLDERS)])

        def may_be_stale(name: str) -> bool:
            """Whether to copy again. Logs and segments are many and only grow, so sizes tell."""
            copy, version = listing.get(name), listing.get(files[name].name)
            if name.startswith("winner/") or "/" not in name:
                return bool(version)
            return version is not None and (copy is None or copy.size != version.size)

        self._copy(self.manifest, filter(may_be_stale, copies))

    def abort_uploads(self) -> None:
        """Abort the uploads that killed workers and drivers have left. No job is running."""
        try:
            uploads = [each for each in self.storage.unfinished_uploads() if _is_version(each.name)]
            if uploads:
                self._lease.require_held()  # So none of them is a later driver's.
            for upload in uploads:
                self.storage.abort(upload)
        except LeaseLost:
            raise
        except StorageError as error:
            logger.warning(
                "Uploads that were cut off may go on taking up space (%s). Allow "
                "s3:ListBucketMultipartUploads and s3:AbortMultipartUpload, or give the bucket a "
                "lifecycle rule that aborts incomplete uploads",
                error,
            )

    def move_to(self, place: Storage) -> None:
        """Make a plain folder of the search at `place`, and leave an empty search behind."""
        listing = self.storage.files()
        others = {
            name: Version(name, stamp)
            for name, stamp in listing.items()
            if is_part_of_a_search(name) and not name.startswith(_OWN_FOLDERS)
        }
        files = others | dict(self.manifest.files)

        def copy(name: str) -> None:
            self.storage.copy(files[name].name, place, name, link=True)

        ledger = self.manifest.below("ledger")
        at_once(copy, files.keys() - ledger.keys())
        at_once(copy, ledger)  # Until now, the folder does not pass for a search.
        self.manifest = Manifest(files, self.manifest.name)
        self.commit({})
        self.tidy()

    def make_plain(self, root: Path) -> None:
        """Give each version its file's own name. `root` is the storage, which is a local folder.

        A last manifest says so, and outranks the older ones if the folder is copied back over them.
        """
        self.commit(self.manifest.files)
        self.tidy()
        for name, version in self.manifest.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / version.name).replace(root / name)
        write_manifest(self.storage, self._lease.generation, self._next_number(), None)
        self.storage.delete(self.manifest.name)

    def _next_number(self) -> int:
        if self._lease.loss:
            raise self._lease.loss
        return next(self._numbers)

    def _delete_versions(
        self, manifest: str, replaced: Mapping[str, Version], needless: Iterable[str]
    ) -> None:
        now = time.monotonic()
        due = set(needless)
        if manifest:
            self._replaced[manifest] = now
        for name, version in replaced.items():
            if version.name == name and has_plain_copy(name):
                continue
            if name.startswith("ledger/") and name in self.manifest.files:
                self._replaced[version.name] = now
            else:
                due.add(version.name)
        due |= {name for name, since in self._replaced.items() if now - since > _READING_SECONDS}
        at_once(self.storage.delete, due)
        self._replaced = {name: since for name, since in self._replaced.items() if name not in due}

    def _delete_copies(self, names: Collection[str]) -> None:
        """Delete plain copies.

        These deletions alone can hit a later driver's files, so a driver that was late restores
        them.
        """
        if not names:
            return
        at_once(self.storage.delete, names)
        try:
            self._lease.require_held()
        except LeaseLost:
            with suppress(StorageError):
                latest = Manifest.read(self.storage)
                self._copy(latest, latest.files.keys() & set(names))
            raise

    def _copy(self, manifest: Manifest, names: Iterable[str]) -> None:
        def copy(name: str) -> None:
            version = manifest.files[name]
            if has_plain_copy(name) and version.name != name:
                self.storage.copy(version.name, self.storage, name)

        at_once(copy, names)


def _is_version(name: str) -> bool:
    return name.startswith(f"{VERSIONS}/") or bool(checkpoint_of(name))
