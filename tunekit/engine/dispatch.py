"""Ray Tune as the executor of jobs that are decided elsewhere: one Tune trial for each job."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tunekit.contract import Job
from tunekit.engine.director import CANCELLED, PROCESS_DIED, Director
from tunekit.engine.placement import Placement
from tunekit.engine.trainable import JobTrainable
from tunekit.engine.worker import Assignment


def run_jobs(director: Director, assignment: Assignment, placement: Placement) -> None:
    running: dict[str, Job] = {}
    with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch, _quiet_tune(placement.slots):
        tune.run(
            JobTrainable,
            name="jobs",
            config={"assignment": assignment},
            search_alg=_Supplier(director, running, placement.slots),
            scheduler=_Supervisor(director, running),
            resources_per_trial={"cpu": placement.cpus, "gpu": placement.gpus},
            num_samples=-1,
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=str,
            verbose=0,
        )


class _Supplier(Searcher):
    """Fills the free slots."""

    def __init__(self, director: Director, running: dict[str, Job], slots: int) -> None:
        super().__init__()
        self._director, self._running, self._slots = director, running, slots

    def suggest(self, trial_id: str) -> Any:
        if len(self._running) < self._slots and (job := self._director.next_job()):
            self._running[trial_id] = job
            return {"job": job}
        return None if self._running else Searcher.FINISHED

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        """The ledger is the record, so Tune has nothing to save."""


class _Supervisor(FIFOScheduler):
    """Hands on what jobs report, and ends them."""

    def __init__(self, director: Director, running: dict[str, Job]) -> None:
        super().__init__()
        self._director, self._running = director, running
        self._trials: dict[str, Trial] = {}
        self._killed: set[str] = set()

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._trials[trial.trial_id] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this on each turn of its loop, ten times a second or more."""
        for trial in list(self._trials.values()):
            if self._director.cancels(self._running[trial.trial_id]):
                if actor := trial.temporary_state.ray_actor:
                    self._killed.add(trial.trial_id)
                    ray.kill(actor)
                else:
                    tune_controller.stop_trial(trial)
        # A freed actor goes to the newest job. The oldest would give up the actor that is starting
        # for it, and with short jobs no second actor would ever get to run.
        pending = (trial for trial in reversed(self._trials.values()) if trial.status == "PENDING")
        return next(pending, None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Tune reuses the actor of a trial that stops. An unfit one goes on into an error."""
        if trial.trial_id in self._killed:
            return self.CONTINUE
        if self._director.advance(self._running[trial.trial_id], result["events"]):
            return self.CONTINUE
        self._end(trial)
        return self.STOP if result["reusable"] else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if trial.trial_id in self._trials:
            self._director.lose(self._end(trial), PROCESS_DIED)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        self._director.lose(self._end(trial), CANCELLED)

    def _end(self, trial: Trial) -> Job:
        del self._trials[trial.trial_id]
        return self._running.pop(trial.trial_id)


@contextmanager
def _quiet_tune(slots: int) -> Iterator[None]:
    environment = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_MAX_PENDING_TRIALS_PG": str(2 * slots),
    }
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with mock.patch.dict(os.environ, environment), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logger.setLevel(level)
