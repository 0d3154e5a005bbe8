"""Run a job whose files belong elsewhere. They have arrived before the driver hears of them."""

import os
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from filelock import Timeout

from tunekit.adapters.workspace import Workspace
from tunekit.contract import Job
from tunekit.data.cache import lock_for
from tunekit.data.storage import Stamp
from tunekit.engine.host_client import HostClient, Request
from tunekit.engine.job_config import JobConfig
from tunekit.engine.sync.unpacking import JOBS, FileClient, unpacked
from tunekit.engine.worker import Report, run_job
from tunekit.ledger.events import EpochFinished, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.checkpoints import CheckpointStore

KEPT_ON_A_NODE = 32
"""Checkpoints and working folders, in case their trials come back."""
_LOADING = "loading"
"""Its lock keeps a trial's checkpoints on the node."""


def run_anywhere(
    child: HostClient,
    job: Job,
    assignment: JobConfig,
    depot: FileClient | None = None,
    give_up: Callable[[], object] = lambda: False,
) -> Generator[Report, None, None]:
    """Run `job` in `child`, and yield its reports.

    `depot` is None on the driver's node. An error in moving files is raised, and not reported.
    """
    os.environ.update(assignment.storage_env)
    if depot:
        job, assignment = unpacked(job, assignment, depot)
    checkpoints = assignment.storage or depot
    courier = _Courier(job, assignment, depot) if depot else None
    request = Request(partial(run_job, job), assignment, job.trial)
    with ExitStack() as stack:
        if courier:
            stack.callback(courier.send_output)  # The last words of a job that dies or is stopped.
        reports: Iterator[Report] = stack.enter_context(closing(child.run(request, give_up)))
        if checkpoints and job.start and assignment.is_pausable:
            with lock_for(assignment.folder.trial(job.trial) / _LOADING):
                _fetch_start(job, assignment, checkpoints)
                reports = chain([next(reports)], reports)
        for report in reports:
            epochs = [event.epoch for event in report if isinstance(event, EpochFinished)]
            for file in (assignment.folder.checkpoint(job.trial, epoch) for epoch in epochs):
                if checkpoints and assignment.context.rank == 0 and file.exists():
                    checkpoints.put(file, assignment.folder.name_of(file))
            if courier:
                courier.send(report)
            yield report


def _fetch_start(
    job: Job, assignment: JobConfig, checkpoints: CheckpointStore | FileClient
) -> None:
    """A copy on any node but the job's home may be of an attempt that was given up."""
    file = assignment.folder.checkpoint(job.trial, job.start)
    if job.checkpoint_node and job.checkpoint_node == assignment.node and file.exists():
        file.touch()
    else:
        checkpoints.get(assignment.folder.name_of(file), file)


class _Courier:
    """Fetches a trial's own files, sends what its job writes, and keeps this node tidy."""

    def __init__(self, job: Job, assignment: JobConfig, depot: FileClient) -> None:
        self._job, self._folder, self._depot = job, assignment.folder, depot
        self._jobs, self._is_first = assignment.context.cache / JOBS, assignment.context.rank == 0
        self._folder.drop_checkpoints(job.trial, job.start, best=job.start, resumable=0)
        self.send_output()  # The last words of an attempt that died here.
        for file in self._folder.trial(job.trial).glob("output.*"):
            file.unlink()
        shutil.rmtree(self._folder.pictures(job.trial), ignore_errors=True)
        self._own = self._fetch_own_files(assignment.node_folder or assignment.folder)
        self._sent = {file: Stamp.of(file) for file in self._own}

    def send(self, report: Report) -> None:
        job, folder = self._job, self._folder
        self.send_output()
        if self._is_first:
            own = set(folder.own_files(job.trial))
            for file in [*own, *folder.files(folder.pictures(job.trial))]:
                if (stamp := Stamp.of(file)) not in (None, self._sent.get(file)):
                    self._depot.put(file, folder.name_of(file))
                    self._sent[file] = stamp
            for file in self._own - own:
                self._depot.remove(folder.name_of(file))
                self._sent.pop(file, None)
            self._own = own
        if any(isinstance(event, WinnerDelivered) and not event.error for event in report):
            self._send_winner()
        folder.drop_checkpoints(job.trial, job.stop, best=None, resumable=1)
        self._drop_the_oldest()

    def send_output(self) -> None:
        output = self._folder.output(self._job.trial)
        mark = output.with_suffix(".sent")
        if output.exists():
            with output.open("rb") as stream:
                stream.seek(int(self._folder.read(mark) or 0))
                if content := stream.read():
                    self._depot.append(self._folder.name_of(output), content)
                    mark.write_text(str(stream.tell()))

    def _fetch_own_files(self, folder: SearchFolder) -> set[Path]:
        """Make them equal to the driver's. Files keep their times, so none is fetched twice."""
        trial = self._job.trial
        wanted = {folder.path / name: s for name, s in self._depot.own_files(trial).items()}
        with lock_for(folder.workspace(trial).root):
            for file in set(folder.own_files(trial)) - wanted.keys():
                file.unlink()
            for file, stamp in wanted.items():
                if Stamp.of(file) != stamp:
                    self._depot.get(folder.name_of(file), file)
            with suppress(FileNotFoundError):
                os.utime(folder.workspace(trial).root)
        return set(wanted)

    def _send_winner(self) -> None:
        draft, winner = f".winner-{uuid.uuid4().hex}", self._folder.winner
        for file in filter(Path.is_file, winner.rglob("*")):
            self._depot.put(file, f"{draft}/{file.relative_to(winner).as_posix()}")
        self._depot.replace_winner(draft)

    def _drop_the_oldest(self) -> None:
        with suppress(FileNotFoundError):  # Another job is doing the same.
            files = sorted(self._jobs.glob("*/*/*/epoch-*.pt"), key=os.path.getmtime)
            for file in files[:-KEPT_ON_A_NODE]:
                with suppress(Timeout), lock_for(file.with_name(_LOADING), wait=False):
                    file.unlink()
            for root in sorted(self._jobs.glob("*/*/*/work"), key=os.path.getmtime)[
                :-KEPT_ON_A_NODE
            ]:
                if not (workspace := Workspace(root)).is_in_use():
                    workspace.remove()
