"""Run a job whose files belong elsewhere. They have arrived before the driver hears of them."""

import os
import shutil
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from tunekit.contract import Job
from tunekit.data.cache import lock_for
from tunekit.data.storage import Stamp, Storage
from tunekit.engine.assignment import Assignment
from tunekit.engine.unpacking import JOBS, Depot, unpacked
from tunekit.engine.worker import Report, run_job
from tunekit.ledger.events import EpochFinished

KEPT_ON_A_NODE = 32
"""Checkpoints, in case their trials come back."""


def run_anywhere(
    job: Job, assignment: Assignment, depot: Depot | None = None
) -> Generator[Report, None, None]:
    """`depot` is None on the driver's node. An error in moving files is raised, not reported."""
    os.environ.update(assignment.storage_env)
    if depot:
        job, assignment = unpacked(job, assignment, depot)
    checkpoints = assignment.storage or depot
    courier = _Courier(job, assignment, depot) if depot else None
    if checkpoints and job.start:
        _fetch_start(job, assignment, checkpoints)
    with closing(run_job(job, assignment)) as reports:
        for report in reports:
            epochs = [event.epoch for event in report if isinstance(event, EpochFinished)]
            for file in (assignment.folder.checkpoint(job.trial, epoch) for epoch in epochs):
                if checkpoints and assignment.context.rank == 0 and file.exists():
                    checkpoints.put(file, assignment.folder.name_of(file))
            if courier:
                courier.send()
            yield report


def _fetch_start(job: Job, assignment: Assignment, checkpoints: Storage | Depot) -> None:
    """A copy on any node but the job's home may be of an attempt that was given up."""
    file = assignment.folder.checkpoint(job.trial, job.start)
    with lock_for(file.with_name("fetching")):
        if job.home and job.home == assignment.node and file.exists():
            file.touch()
        else:
            checkpoints.get(assignment.folder.name_of(file), file)


class _Courier:
    """Sends a job's output, pictures and export to the driver, and keeps this node tidy."""

    def __init__(self, job: Job, assignment: Assignment, depot: Depot) -> None:
        self._job, self._folder, self._depot = job, assignment.folder, depot
        self._jobs = assignment.context.cache / JOBS
        self._output, self._sent = 0, dict[Path, Stamp | None]()
        self._folder.drop_checkpoints(job.trial, job.start, best=job.start, resumable=False)
        self._folder.output(job.trial).unlink(missing_ok=True)
        shutil.rmtree(self._folder.pictures(job.trial), ignore_errors=True)
        if job.kind == "deliver":
            depot.remove_folder(self._folder.name_of(self._folder.winner))

    def send(self) -> None:
        job, folder = self._job, self._folder
        with (output := folder.output(job.trial)).open("rb") as stream:
            stream.seek(self._output)
            if content := stream.read():
                self._depot.append(folder.name_of(output), content)
                self._output += len(content)
        for place in [folder.pictures(job.trial), *[folder.winner] * (job.kind == "deliver")]:
            for file in filter(Path.is_file, place.rglob("*")):
                if (stamp := Stamp.of(file)) != self._sent.get(file):
                    self._depot.put(file, folder.name_of(file))
                    self._sent[file] = stamp
        folder.drop_checkpoints(job.trial, job.stop, best=None, resumable=True)
        self._drop_the_oldest()

    def _drop_the_oldest(self) -> None:
        with suppress(FileNotFoundError):  # Another job is doing the same.
            files = sorted(self._jobs.glob("*/trials/*/epoch-*.pt"), key=os.path.getmtime)
            for file in files[:-KEPT_ON_A_NODE]:
                file.unlink()
