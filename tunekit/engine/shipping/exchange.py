"""Run a job whose files belong elsewhere. They have arrived before the driver hears of them."""

import os
import shutil
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from filelock import Timeout

from tunekit.contract import Job
from tunekit.data.cache import lock_for
from tunekit.data.storage import Stamp, Storage
from tunekit.engine.assignment import Assignment
from tunekit.engine.shipping.unpacking import JOBS, Depot, unpacked
from tunekit.engine.worker import Report, run_job
from tunekit.ledger.events import EpochFinished, WinnerDelivered
from tunekit.redaction import Censor

KEPT_ON_A_NODE = 32
"""Checkpoints, in case their trials come back."""
_LOADING = "loading"
"""Its lock keeps a trial's checkpoints on the node."""


def run_anywhere(
    job: Job, assignment: Assignment, depot: Depot | None = None
) -> Generator[Report, None, None]:
    """`depot` is None on the driver's node. An error in moving files is raised, not reported."""
    os.environ.update(assignment.storage_env)
    if depot:
        job, assignment = unpacked(job, assignment, depot)
    checkpoints = assignment.storage or depot
    courier = _Courier(job, assignment, depot) if depot else None
    with ExitStack() as stack:
        reports: Iterator[Report] = stack.enter_context(closing(run_job(job, assignment)))
        if checkpoints and job.start:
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


def _fetch_start(job: Job, assignment: Assignment, checkpoints: Storage | Depot) -> None:
    """A copy on any node but the job's home may be of an attempt that was given up."""
    file = assignment.folder.checkpoint(job.trial, job.start)
    if job.home and job.home == assignment.node and file.exists():
        file.touch()
    else:
        checkpoints.get(assignment.folder.name_of(file), file)


class _Courier:
    """Sends a job's output, pictures and export to the driver, and keeps this node tidy."""

    def __init__(self, job: Job, assignment: Assignment, depot: Depot) -> None:
        self._job, self._folder, self._depot = job, assignment.folder, depot
        self._jobs = assignment.context.cache / JOBS
        self._censor, self._sent = Censor(assignment.env), dict[Path, Stamp | None]()
        self._folder.drop_checkpoints(job.trial, job.start, best=job.start, resumable=0)
        self._send_output()  # The last words of an attempt that died here.
        for file in self._folder.trial(job.trial).glob("output.*"):
            file.unlink()
        shutil.rmtree(self._folder.pictures(job.trial), ignore_errors=True)

    def send(self, report: Report) -> None:
        job, folder = self._job, self._folder
        self._send_output()
        places = [folder.pictures(job.trial)]
        if any(isinstance(event, WinnerDelivered) and not event.error for event in report):
            self._depot.remove_folder(folder.name_of(folder.winner))
            places.append(folder.winner)
        for place in places:
            for file in filter(Path.is_file, place.rglob("*")):
                if (stamp := Stamp.of(file)) != self._sent.get(file):
                    self._depot.put(file, folder.name_of(file))
                    self._sent[file] = stamp
        folder.drop_checkpoints(job.trial, job.stop, best=None, resumable=1)
        self._drop_the_oldest()

    def _send_output(self) -> None:
        output = self._folder.output(self._job.trial)
        mark = output.with_suffix(".sent")
        if output.exists():
            with output.open("rb") as stream:
                stream.seek(int(self._folder.read(mark) or 0))
                if content := stream.read():
                    self._depot.append(self._folder.name_of(output), self._censor.in_bytes(content))
                    mark.write_text(str(stream.tell()))

    def _drop_the_oldest(self) -> None:
        with suppress(FileNotFoundError):  # Another job is doing the same.
            files = sorted(self._jobs.glob("*/*/*/epoch-*.pt"), key=os.path.getmtime)
            for file in files[:-KEPT_ON_A_NODE]:
                with suppress(Timeout), lock_for(file.with_name(_LOADING), wait=False):
                    file.unlink()
