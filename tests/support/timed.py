"""Run the real driver against simulated workers, on a simulated clock."""

import math
import random
import zipfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

from support import own_spec
from support.replay import opening
from tunekit.driver.loop import Driver
from tunekit.driver.outcome import closing_event
from tunekit.driver.specs import read_spec
from tunekit.driver.stopping import StopRequest
from tunekit.engine.job_source import CANCELLED
from tunekit.engine.placement import Machine
from tunekit.engine.slots import Slots
from tunekit.ledger.events import EpochFinished, JobEnded, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger
from tunekit.tasks.base.task import Prepared

TICK = 0.25
"""How often the engine asks whether a job is cancelled."""


def slowly_rising(x, epoch):
    """As in transfer learning, a good trial's first epoch beats a worse one's last."""
    return 1 - (x - 0.7) ** 2 - 0.01 / epoch


@dataclass(frozen=True)
class Costs:
    """How a trainer behaves. Times are in seconds."""

    epoch: Callable[[float], float] = lambda x: 1
    score: Callable[[float, int], float] = slowly_rising
    command: float = 3
    """The seconds before the first job."""
    worker: float = 3
    """The seconds for a new worker, as at the start and after a job was cancelled."""
    job: float = 0.1
    first_epoch: float = 0
    """The extra seconds for the first epoch of each job."""
    once: float = 0
    """The extra seconds for the first epoch of the search, which fills a cache."""
    reports: int | None = None
    """The number of reports, if the trainer is a function."""
    noise: float = 0.05
    gpu_share: float | None = None
    """The share of a GPU's memory that an epoch takes, if the machine has one."""


class TimedSearch:
    def __init__(self, costs, slots=2, **search):
        search = {"trials": None, "epochs": 9, "sampler": "random", "concurrency": slots} | search
        self.spec, self.costs = read_spec(own_spec("Curve", **search)), costs
        self.folder, self.now = SearchFolder(Path(mkdtemp(dir="."))), costs.command
        self._rng, self._slots, self._idle = random.Random(self.spec.search.seed), slots, 0
        self.jobs = []

    def run(self):
        """The state that the search ends with."""
        spec, pausable = self.spec, self.costs.reports is None
        can = {"is_class": pausable, "delivers": pausable, "illustrates": False}
        prepared = Prepared(trainer=spec.task, epochs=spec.search.epochs, **can)
        machine = Machine(cpus=8, gpus=1 if self.costs.gpu_share else 0)
        slots = Slots(lambda: [machine], spec.resources, spec.search)
        with (
            patch.object(Ledger, "elapsed", lambda _: self.now),
            patch("os.fsync"),
            closing(Ledger(self.folder, None, opening(spec, pausable), 0)) as ledger,
        ):
            driver = Driver(ledger, spec, prepared, StopRequest(), slots)
            self._run_jobs(driver)
            ledger.record(closing_event(self.folder, ledger.state, False, driver.has_given_up))
        return ledger.state

    def _run_jobs(self, driver):
        running = []
        while True:
            while len(running) < self._slots and (job := driver.next_job()):
                self.jobs.append(job)
                reports = self._reports(job)
                running.append((*next(reports), job, reports))
            if not running:
                return
            running.sort(key=lambda each: each[0])
            self.now = min(running[0][0], self.now + TICK)
            if running[0][0] <= self.now:
                _, events, job, reports = running.pop(0)
                if job.kind == "train" and self.costs.reports is None:
                    self.folder.trial(job.trial).mkdir(parents=True, exist_ok=True)
                    zipfile.ZipFile(self.folder.checkpoint(job.trial, events[0].epoch), "w").close()
                if driver.advance(job, events):
                    running.append((*next(reports), job, reports))
                else:
                    self._idle += 1
            for cancelled in [each for each in running if driver.cancels(each[2])]:
                running.remove(cancelled)
                driver.lose(cancelled[2], CANCELLED)

    def _reports(self, job):
        """Each report, with the time at which it is due."""
        costs, x = self.costs, job.params["x"]
        start_up = costs.job + (0 if self._idle else costs.worker)
        self._idle = max(0, self._idle - 1)
        if job.kind == "deliver":
            yield self.now + start_up + 0.5, [WinnerDelivered(trial=job.trial, epoch=job.start)]
        last, stop = costs.reports or self.spec.search.epochs, costs.reports or job.stop
        for epoch in range(job.start + 1, stop + 1):
            seconds = costs.epoch(x) * math.exp(self._rng.gauss(0, costs.noise))
            if epoch == job.start + 1:
                seconds += costs.first_epoch + (costs.once if self.now == costs.command else 0)
            found = {"metrics": {"score": costs.score(x, epoch)}, "seconds": seconds}
            found["gpu_share"] = costs.gpu_share
            saved = int(costs.reports is None)
            events = [EpochFinished(trial=job.trial, epoch=epoch, checkpoint_bytes=saved, **found)]
            if epoch == stop:
                state = "complete" if epoch == last else "paused"
                events.append(JobEnded(trial=job.trial, state=state))
            yield self.now + start_up + seconds, events
            start_up = 0
