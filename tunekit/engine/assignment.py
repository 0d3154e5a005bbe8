"""What all jobs of a search have in common."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunekit.contract import Context, Goal
from tunekit.engine.process import enter_process
from tunekit.engine.shipping.parcels import Parcel
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.stored_checkpoints import CheckpointStore
from tunekit.spec.references import Reference
from tunekit.tasks.packages import use_packages


@dataclass(frozen=True, kw_only=True)
class Assignment:
    trainer: Reference
    goal: Goal
    context: Context
    """Without the trial's own number and recorder."""
    folder: SearchFolder
    working_dir: Path
    threads: int
    checkpoint_every: int = 1
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    pip: Sequence[str] = field(default=(), repr=False)

    search_id: str = ""
    storage: CheckpointStore | None = None
    """Where checkpoints are kept, if not in `folder`."""
    storage_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The driver's keys to it."""
    parcels: Sequence[Parcel] = ()
    """The driver's files that jobs read."""
    stores: Sequence[Path] = ()
    """Entries of the driver's cache that jobs read."""
    node: str | None = None
    """The one that the job is on."""

    def python_path(self) -> list[Path]:
        folders = self.env.get("PYTHONPATH", "").split(os.pathsep)
        return [(self.working_dir / folder).resolve() for folder in folders if folder]

    def enter(self) -> Any:
        """Set this process up for trials, and return the trainer's class or function."""
        use_packages(self.pip, self.context.cache)
        return enter_process(self.trainer, self.working_dir, self.env, self.threads)
