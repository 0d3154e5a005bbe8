"""Ray Tune as the executor of jobs that are decided elsewhere: one Tune trial for each job."""

import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tunekit.contract import Job
from tunekit.data.storage import StorageError
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import (
    CANCELLED,
    HUNG,
    NODE_LEFT,
    PROCESS_DIED,
    FailFastSource,
    JobSource,
)
from tunekit.engine.ray.actor_pool import Spares
from tunekit.engine.ray.bare_tune import bare_tune, forget_ended_trials
from tunekit.engine.ray.file_server import serving
from tunekit.engine.ray.runners import JobRequest, Step
from tunekit.engine.ray.trainable import JobTrainable
from tunekit.engine.slots import Slots
from tunekit.engine.worker import one_line
from tunekit.ledger.events import EpochFinished
from tunekit.redaction import Redactor

_OVERDUE_SECONDS = 30.0
"""A job that has waited this long for a node to be launched takes the next free actor."""


def run_jobs(director: JobSource, assignment: JobConfig, slots: Slots, is_cluster: bool) -> None:
    floor = _Floor(FailFastSource(director), slots)
    with (
        tempfile.TemporaryDirectory(prefix="tunekit-") as scratch,
        serving(assignment.folder.path) if is_cluster else nullcontext() as depot,
        bare_tune(),
    ):

        def order(job: Job) -> JobRequest:
            return JobRequest(job, assignment, slots.placement(job.gpus), depot)

        tune.run(
            JobTrainable,
            name="jobs",
            search_alg=_Supplier(floor, order),
            scheduler=_Supervisor(floor),
            num_samples=-1,
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=str,
            verbose=0,
        )
    floor.director.raise_error()


@dataclass
class _Floor:
    """What Tune's searcher and scheduler both know."""

    director: FailFastSource
    slots: Slots
    running: dict[str, Job] = field(default_factory=dict)
    latest_node: str | None = None
    """Of the latest report. A slot that has just become free is on it."""

    def has_lost_a_node(self, now: bool = False) -> bool:
        if has_left := self.slots.refresh(now):
            self.director.on_node_left()
        return has_left


class _Supplier(Searcher):
    """Fills the free slots."""

    def __init__(self, floor: _Floor, order: Callable[[Job], JobRequest]) -> None:
        super().__init__()
        self._floor, self._order = floor, order

    def suggest(self, trial_id: str) -> Any:
        floor, director = self._floor, self._floor.director
        floor.has_lost_a_node()
        has_room = floor.slots.has_room(floor.running.values(), director.expected_gpus)
        if has_room and (job := director.next_job(floor.latest_node)):
            floor.running[trial_id] = job
            return {"order": self._order(job)}
        return None if floor.running else Searcher.FINISHED

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        """The ledger is the record, so Tune has nothing to save."""


class _Supervisor(FIFOScheduler):
    """Hands on what jobs report, and ends them."""

    def __init__(self, floor: _Floor) -> None:
        super().__init__()
        self._floor, self._director, self._running = floor, floor.director, floor.running
        self._trials: dict[Trial, float] = {}
        """With the time at which each was added."""
        self._heard: dict[Trial, float] = {}
        """When each that has an actor got it, or last reported."""
        self._killed: dict[Trial, str] = {}
        """With the reason."""
        self._spares = Spares()

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._trials[trial] = time.monotonic()
        self._spares.want_like(trial)
        forget_ended_trials(tune_controller)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this on each turn of its loop, ten times a second or more."""
        for trial in list(self._trials):
            if trial not in self._killed and (reason := self._why_give_up(trial)):
                if actor := trial.temporary_state.ray_actor:
                    self._killed[trial] = reason
                    ray.kill(actor)
                else:
                    tune_controller.stop_trial(trial)
        # A freed actor goes to the newest job. The oldest would give up the actor that is starting
        # for it, and with short jobs no second actor would ever get to run.
        pending = [
            t for t in self._trials if t.status == "PENDING" and not t.temporary_state.ray_actor
        ]
        self._spares.update(tune_controller, pending)
        is_overdue = pending and time.monotonic() - self._trials[pending[0]] > _OVERDUE_SECONDS
        if is_overdue and self._floor.slots.is_short_of_nodes(self._running.values()):
            return pending[0]
        return pending[-1] if pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Tune reuses the actor of a trial that stops. An unfit one goes on into an error."""
        if trial in self._killed:
            return self.CONTINUE
        step: Step = result["step"]
        for event in step.events:
            if isinstance(event, EpochFinished):
                self._floor.latest_node = event.node
        if self._director.advance(self._running[trial.trial_id], step.events):
            self._heard[trial] = time.monotonic()
            return self.CONTINUE
        self._end(trial)
        if isinstance(step.events[-1], EpochFinished) and (
            actor := trial.temporary_state.ray_actor
        ):
            actor.cleanup.remote()  # Or the job would unwind only when the actor gets its next.
        return self.STOP if step.reusable else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if trial in self._trials:
            if isinstance(error := _error_of(trial), StorageError):
                self._director.halt(error)
            reason = self._killed.pop(trial, None) or _reason(error)
            reason = NODE_LEFT if self._floor.has_lost_a_node(now=True) else reason
            self._director.lose(self._end(trial), reason)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        self._director.lose(self._end(trial), CANCELLED)

    def _why_give_up(self, trial: Trial) -> str | None:
        job, now = self._running[trial.trial_id], time.monotonic()
        if self._director.cancels(job):
            return CANCELLED
        heard = self._heard.setdefault(trial, now) if trial.temporary_state.ray_actor else now
        return HUNG if now - heard > self._director.hang_timeout(job) else None

    def _end(self, trial: Trial) -> Job:
        del self._trials[trial]
        self._heard.pop(trial, None)
        return self._running.pop(trial.trial_id)


def _error_of(trial: Trial) -> Exception | None:
    """An error that reaches Ray is not the trainer's, whose own are reported."""
    file = trial.pickled_error_file
    error = ray.cloudpickle.loads(Path(file).read_bytes()) if file else None
    while isinstance(error, RayTaskError):
        error = error.cause
    return error


def _reason(error: Exception | None) -> str:
    if error is None or isinstance(error, RayActorError):
        return PROCESS_DIED
    return one_line(error, Redactor({}))
