"""The checkpoints of a search on storage. Workers store them, and the driver says which count."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tunekit.data.storage import Stamp, Storage
from tunekit.ledger.events import EpochFinished, Event, JobStarted
from tunekit.ledger.folder import SearchFolder, epoch_in
from tunekit.ledger.storage.manifest import (
    Manifest,
    Version,
    checkpoint_of,
    checkpoint_version,
    latest_checkpoints,
)

Kept = dict[str, Version | None]
"""A trial's checkpoints by name. Those of the present driver's workers have yet to be looked up."""


@dataclass(frozen=True)
class CheckpointStore:
    """A worker's access to checkpoints, by names such as `trials/0007/epoch-3.pt`."""

    storage: Storage
    generation: str
    """The generation of the worker's driver."""

    def put(self, file: Path, name: str) -> None:
        """Store `file` as a new version of the checkpoint `name`."""
        self.storage.put(file, checkpoint_version(name, self.generation))

    def get(self, name: str, file: Path) -> None:
        """Fetch this generation's latest version of `name` into `file`, or else the manifest's."""
        version = self.resolve({name: None}, self.listing(posixpath.dirname(name))).get(name)
        version = version or Manifest.read(self.storage).files.get(name)
        self.storage.get(version.name if version else name, file)

    def listing(self, trial_folder: str) -> dict[str, Stamp]:
        """Return the stamp of each stored file directly in a trial's folder, by name."""
        return self.storage.files(trial_folder, recursive=False)

    def own(self, listing: Iterable[str]) -> list[str]:
        """Return the versions that this generation's workers have stored."""
        return [name for name in listing if f".{self.generation}." in name and checkpoint_of(name)]

    def resolve(self, kept: Kept, listing: Mapping[str, Stamp]) -> dict[str, Version]:
        """Return the versions of those among `kept` that exist."""
        own = latest_checkpoints(self.own(listing))
        found = {name: each for name, each in kept.items() if each and each.name in listing}
        new = (name for name, each in kept.items() if each is None and name in own)
        return found | {name: Version(own[name], listing[own[name]]) for name in new}


class KeptCheckpoints:
    """The checkpoints that the ledger has recorded and the driver has not dropped."""

    def __init__(self, folder: SearchFolder, inherited: Mapping[str, Version]) -> None:
        self._folder = folder
        self._kept = defaultdict[str, Kept](dict)
        self._reached: dict[str, int] = {}
        for name, version in inherited.items():
            if epoch_in(name) is not None:
                self._kept[posixpath.dirname(name)][name] = version

    def of(self, trial_folder: str) -> Kept:
        """Return a copy of the checkpoints that a trial keeps."""
        return dict(self._kept[trial_folder])

    def observe(self, event: Event) -> None:
        """Take note of the ledger's next event."""
        if isinstance(event, JobStarted):
            self._reached[self._folder_of(event.trial)] = event.start
        elif isinstance(event, EpochFinished):
            trial_folder = self._folder_of(event.trial)
            self._reached[trial_folder] = event.epoch
            if event.checkpoint_bytes:
                self._kept[trial_folder][self._name_of(event.trial, event.epoch)] = None

    def drop(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        """Drop all but that of the `best` epoch, and the `resumable` latest up to `until`."""
        kept = self._kept[self._folder_of(trial)]
        epochs = sorted((epoch_in(name) or 0 for name in kept), reverse=True)
        latest = [epoch for epoch in epochs if epoch <= until][:resumable]
        for epoch in set(epochs) - {best, *latest}:
            del kept[self._name_of(trial, epoch)]

    def is_needless(self, version: str) -> bool:
        """Whether `version` was dropped. One of a later epoch may be waiting for its report."""
        name = checkpoint_of(version) or version
        trial_folder = posixpath.dirname(name)
        is_recorded = (epoch_in(name) or 0) <= self._reached.get(trial_folder, 0)
        return name not in self._kept[trial_folder] and is_recorded

    def _folder_of(self, trial: int) -> str:
        return self._folder.name_of(self._folder.trial(trial))

    def _name_of(self, trial: int, epoch: int) -> str:
        return self._folder.name_of(self._folder.checkpoint(trial, epoch))
