"""What all jobs of a search have in common."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunekit.adapters.downloads import Downloads
from tunekit.adapters.workspace import Workspace
from tunekit.contract import Context
from tunekit.engine.rendezvous import Rendezvous
from tunekit.engine.sync.file_sets import FileSet
from tunekit.goal import Goal
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.checkpoints import CheckpointStore
from tunekit.spec.references import Reference, follow_python_path
from tunekit.tasks.packages import use_packages


@dataclass(frozen=True, kw_only=True)
class JobConfig:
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

    is_pausable: bool = True
    has_own_code: bool = True
    """Whether jobs run code of the user's, and so get a working folder of their own."""
    reuses_processes: bool = False
    keeps_mlflow_calls: bool = True
    """Whether that code's calls to MLflow go to a store of its trial's own."""
    spec_file: Path | None = None
    """The spec, if it holds values of `runtime.env`, which no trial's folder may get a copy of."""
    began: float = field(default_factory=time.time)

    search_id: str = ""
    storage: CheckpointStore | None = None
    """Where checkpoints are kept, if not in `folder`."""
    storage_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The driver's keys to it."""
    file_sets: Sequence[FileSet] = ()
    """The driver's files that jobs read."""
    stores: Sequence[Path] = ()
    """Entries of the driver's cache that jobs read."""
    node: str | None = None
    """The one that the job is on."""
    node_folder: SearchFolder | None = None
    """On another node than the driver's, each rank has its own `folder`, and they share this."""
    meeting: Rendezvous | None = None
    """Where the job's ranks find one another, if it has several."""

    def workspace(self, trial: int) -> Workspace:
        return (self.node_folder or self.folder).workspace(trial)

    @property
    def downloads(self) -> Downloads:
        """What trials on this machine have downloaded."""
        return Downloads((self.node_folder or self.folder).path / ".downloads")

    def shared_places(self) -> list[Path]:
        """The places that all trials are meant to write to."""
        data = self.context.data
        is_apart = data is not None and not self.working_dir.is_relative_to(data)
        return [self.context.cache, data] if data and is_apart else [self.context.cache]

    def python_path(self) -> list[Path]:
        folders = self.env.get("PYTHONPATH", "").split(os.pathsep)
        return [(self.working_dir / folder).resolve() for folder in folders if folder]

    def enter(self) -> None:
        """Make this process look like a script that the user has started."""
        os.chdir(self.working_dir)
        os.environ.update(self.env)
        sys.argv = [self.trainer.module]
        use_packages(self.pip, self.context.cache)
        follow_python_path(self.env)
