"""What all jobs of a search have in common."""

import os
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunekit.adapters.downloads import Downloads
from tunekit.adapters.workspace import Workspace
from tunekit.contract import AdapterName, Context
from tunekit.engine.rendezvous import Rendezvous
from tunekit.engine.sync.file_sets import FileSet
from tunekit.engine.sync.weights import Weights
from tunekit.goal import Goal
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.checkpoints import CheckpointStore
from tunekit.spec.references import Reference, follow_python_path
from tunekit.tasks.packages import use_packages


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """What a job needs to know besides its trial's parameters and epochs.

    The driver makes one for the search, and an engine fills in the last four fields for each job.
    """

    trainer: Reference
    adapter: AdapterName = "python"
    goal: Goal
    context: Context
    """The trainer's context, still without the trial's own number, seed, folder and recorder."""
    folder: SearchFolder
    working_dir: Path
    """The user's working directory, whose files a trial sees in its own."""
    threads: int
    checkpoint_every: int = 1
    """The epochs between checkpoints. A job's best and last epochs are always saved."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables of `runtime.env`, which may be secrets."""
    pip: Sequence[str] = field(default=(), repr=False)
    """The packages of `runtime.pip`."""

    has_own_code: bool = True
    """Whether jobs run code of the user's, and so get a working folder of their own."""
    reuses_processes: bool = False
    """Whether one process runs job after job, and not just one."""
    keeps_mlflow_calls: bool = True
    """Whether the calls that the user's code makes to MLflow go to a store of its trial's own."""
    spec_file: Path | None = None
    """The spec, if it holds values of `runtime.env`, which no trial's folder may get a copy of."""
    named_above: Collection[str] = ()
    """The files and folders that the user's code names as `../name`."""
    began: float = field(default_factory=time.time)
    """When this run of the search began, in seconds since 1970."""

    search_id: str = ""
    storage: CheckpointStore | None = None
    """Where checkpoints are kept, if not in `folder`."""
    storage_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables that hold the driver's keys to `storage`."""
    file_sets: Sequence[FileSet] = ()
    """The driver's files that jobs read."""
    stores: Sequence[Path] = ()
    """The entries of the driver's cache that jobs read."""
    weights: Weights = field(default_factory=Weights)

    node: str | None = None
    """Ray's id for the node that the job is on."""
    notice_file: Path | None = None
    """A file that exists once that node is about to be taken away."""
    node_folder: SearchFolder | None = None
    """On another node than the driver's, each rank has its own `folder`, and they share this."""
    rendezvous: Rendezvous | None = None
    """Where the job's ranks find one another, if it has several."""

    def workspace(self, trial: int) -> Workspace:
        """Return the working folder of `trial` on this machine."""
        return (self.node_folder or self.folder).workspace(trial)

    @property
    def uses_torch(self) -> bool:
        """Whether a job's own process trains. That of a command only watches another."""
        return self.adapter != "command"

    @property
    def downloads(self) -> Downloads:
        """What trials on this machine have downloaded."""
        return Downloads((self.node_folder or self.folder).path / ".downloads")

    def shared_places(self) -> list[Path]:
        """Return the places that all trials are meant to write to."""
        places = [self.context.cache]
        data = self.context.data
        if data and not self.working_dir.is_relative_to(data):
            places.append(data)
        return places

    def python_path(self) -> list[Path]:
        """Return the folders of the `PYTHONPATH` in `env`, made absolute."""
        folders = self.env.get("PYTHONPATH", "").split(os.pathsep)
        return [(self.working_dir / folder).resolve() for folder in folders if folder]

    def enter(self) -> None:
        """Make this process look like a script that the user has started."""
        os.chdir(self.working_dir)
        os.environ.update(self.env)
        if self.adapter == "ray_tune":  # Older code calls `ray.train.report`, which V2 refuses.
            os.environ.setdefault("RAY_TRAIN_V2_ENABLED", "0")
        if self.context.device_type == "mps":  # torch reads this when it is imported.
            os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
        sys.argv = [self.trainer.module]
        use_packages(self.pip, self.context.cache)
        follow_python_path(self.env)
