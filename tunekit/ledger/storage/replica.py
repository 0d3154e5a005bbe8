"""A thread that keeps storage level with a driver's working copy, so that no job waits for it."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tunekit.data.storage import Stamp, at_once
from tunekit.ledger.events import TrialEvent, WinnerDelivered
from tunekit.ledger.folder import SearchFolder, epoch_in
from tunekit.ledger.log import LedgerReader
from tunekit.ledger.storage.checkpoints import CheckpointStore, Kept, KeptCheckpoints
from tunekit.ledger.storage.manifest import Version, is_part_of_a_search
from tunekit.ledger.storage.versions import VersionWriter

_ROUND_SECONDS = 1.0


class Replica:
    """Sends a working copy to storage in rounds.

    Each round commits the ledger so far, with the files and checkpoints that it tells of.
    """

    def __init__(
        self, folder: SearchFolder, writer: VersionWriter, checkpoints: CheckpointStore
    ) -> None:
        """Start from a working copy that holds the writer's manifest, and perhaps later events."""
        self.checkpoints = checkpoints
        self.error: Exception | None = None
        """The error that has ended the sending, if any."""
        self.has_sent_all = False
        self._folder = folder
        self._writer = writer
        self._reader = LedgerReader(folder.ledger)
        self._kept = KeptCheckpoints(folder, writer.manifest.files)
        self._pending: set[str] = set()
        """The folders of the trials, and of the winner, that the next round sends."""
        self._lock = threading.Lock()
        """Guards the reader, the kept checkpoints and `_pending`. No request is made under it."""
        stored = writer.manifest.below(folder.ledger.name)
        self._reader.skip({folder.path / name: each.stamp.size for name, each in stored.items()})

    @contextmanager
    def following(self) -> Iterator[None]:
        """Send rounds in a thread. When the block ends, storage has all of the working copy."""
        ended = threading.Event()
        thread = threading.Thread(target=self._run, args=[ended], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._raise_if_failed()
            self.send(everything=True)
            self.has_sent_all = True

    def stored_checkpoints(self, trial: int) -> dict[str, Version]:
        """Return the stored version of each checkpoint that the trial keeps, by name."""
        place = self._folder.name_of(self._folder.trial(trial))
        with self._lock:
            self._read_events()
            kept = self._kept.of(place)
        return self.checkpoints.resolve(kept, self.checkpoints.listing(place))

    def drop_checkpoints(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        """Mark checkpoints to be deleted once storage has the present ledger."""
        self._raise_if_failed()
        with self._lock:
            self._read_events()
            self._kept.drop(trial, until, best, resumable)
            self._pending.add(self._folder.name_of(self._folder.trial(trial)))

    def send(self, everything: bool = False) -> None:
        """Send one round. The winner goes only with the event that says that it is whole."""
        with self._lock:
            self._read_events()
            pending, self._pending = self._pending, set()
            kept = {place: self._kept.of(place) for place in pending - {"winner"}}
            lengths = self._reader.lengths()
        places = {"trials", "reruns"} if everything else set(kept)
        before = self._writer.manifest.files
        files = {n: each for n, each in before.items() if not _is_in_round(n, places, pending)}
        files |= self._send_files(places) | self._send_ledger(lengths)
        if "winner" in pending:
            files |= self._send_winner()
        checkpoints, needless = self._find_checkpoints(kept)
        files |= checkpoints
        if everything or needless or files != before:
            self._writer.commit(files, needless)

    def _run(self, ended: threading.Event) -> None:
        try:
            while not ended.wait(_ROUND_SECONDS):
                self.send()
        except Exception as error:
            self.error = error

    def _read_events(self) -> None:
        for event in self._reader.read():
            self._kept.observe(event)
            if isinstance(event, TrialEvent):
                self._pending.add(self._folder.name_of(self._folder.trial(event.trial)))
            if isinstance(event, WinnerDelivered):
                self._pending.add("winner")

    def _find_checkpoints(self, kept: dict[str, Kept]) -> tuple[dict[str, Version], list[str]]:
        """Return the versions that the trials keep, and the new ones that were dropped already."""
        stored = self._writer.manifest.files
        found: dict[str, Version] = {}
        own = []
        for place, listing in zip(kept, at_once(self.checkpoints.listing, kept), strict=True):
            found |= {name: stored[name] for name in kept[place] if name in stored}
            found |= self.checkpoints.resolve(kept[place], listing)
            own += self.checkpoints.own(listing)
        used = {version.name for version in found.values()}
        with self._lock:
            self._read_events()  # A job that started before the listing is in the ledger by now.
            self._pending.update(place for place in kept if kept[place].keys() - found.keys())
            needless = [name for name in own if name not in used and self._kept.is_needless(name)]
        return found, needless

    def _send_ledger(self, lengths: dict[Path, int]) -> dict[str, Version]:
        stored = self._writer.manifest.files
        sent = {}
        for file, length in lengths.items():
            name = self._folder.name_of(file)
            if length > (stored[name].stamp.size if name in stored else 0):
                content = file.read_bytes()[:length]
                sent[name] = self._writer.add_content(content, name, Stamp(length, 0))
        return sent

    def _send_files(self, places: Collection[str]) -> dict[str, Version]:
        """Return the versions of the files in `places`, and of those at the top of the folder."""
        root = self._folder.path
        names = {file.name for file in root.glob("[!.]*") if file.is_file()}
        names.update(name for place in places for name in self._files_in(root / place))
        return self._send_each(names)

    def _send_winner(self) -> dict[str, Version]:
        """Send the export, and again if it was replaced while it was being sent."""
        while True:
            sent = self._send_each(self._files_in(self._folder.winner))
            names = self._files_in(self._folder.winner)
            stamps = {name: Stamp.of(self._folder.path / name) for name in names}
            if stamps == {name: version.stamp for name, version in sent.items()}:
                return sent

    def _send_each(self, names: Collection[str]) -> dict[str, Version]:
        """Send the files that changed. One that its trial is changing keeps its last version."""
        root, stored = self._folder.path, self._writer.manifest.files
        found = {name: stored[name] for name in names if name in stored}
        new = [n for n in names if n not in found or found[n].stamp != Stamp.of(root / n)]
        versions = at_once(lambda name: self._writer.add(root / name, name), new)
        return found | {name: each for name, each in zip(new, versions, strict=True) if each}

    def _files_in(self, folder: Path) -> list[str]:
        """Return the names of the files to send. Workers store their checkpoints themselves."""
        names = map(self._folder.name_of, self._folder.files_below(folder))
        return [name for name in names if is_part_of_a_search(name) and epoch_in(name) is None]

    def _raise_if_failed(self) -> None:
        if self.error:
            raise self.error


def _is_in_round(name: str, places: Collection[str], pending: Collection[str]) -> bool:
    """Whether this round looks for the file, so that it leaves the search if it has gone."""
    top, *rest = name.split("/")
    if not rest or top in pending or f"{top}/{rest[0]}" in pending:
        return True
    return top in places and epoch_in(name) is None
