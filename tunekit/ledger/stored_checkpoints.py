"""The checkpoints of a search on storage."""

from dataclasses import dataclass
from pathlib import Path

from tunekit.data.storage import Storage


@dataclass(frozen=True)
class CheckpointStore:
    """A worker's access to checkpoints, by names such as `trials/0007/epoch-3.pt`."""

    storage: Storage

    def put(self, file: Path, name: str) -> None:
        self.storage.put(file, name)

    def get(self, name: str, file: Path) -> None:
        self.storage.get(name, file)
