"""Ray Tune as the executor of jobs that are decided elsewhere.

Tune places a trial for a job. That trial goes on with further jobs for as long as they need the
same resources, since a new one costs the driver more than all else that it does for a job.
"""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.exceptions import RayActorError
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
from tunekit.engine.ray import compat
from tunekit.engine.ray.autoscaler import watching_launches
from tunekit.engine.ray.file_server import serving
from tunekit.engine.ray.trainable import JobRequest, JobTrainable, StepResult
from tunekit.engine.slots import Slots
from tunekit.engine.worker import summarize_error
from tunekit.ledger.events import EpochFinished
from tunekit.redaction import Redactor

_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
}
_OVERDUE_SECONDS = 30.0
"""A job that has waited this long for a node to be launched takes the next free actor."""
_CHECK_SECONDS = 0.2
"""The running jobs are checked this often for any that are cancelled or have hung."""
_IDLE_ACTOR_SECONDS = 120.0
"""Idle actors are kept for this long after the latest job began. Then their nodes may leave."""


def run_jobs(
    source: JobSource,
    config: JobConfig,
    slots: Slots,
    is_cluster: bool,
    autoscaling: Mapping[str, Any],
) -> None:
    """Run the jobs of `source` on Ray, as many at once as `slots` allows, until it has no more."""
    state = _DispatchState(FailFastSource(source), slots)
    with (
        watching_launches(autoscaling, slots, state.source.abort),
        tempfile.TemporaryDirectory(prefix="tunekit-") as scratch,
        serving(config.folder.path) if is_cluster else nullcontext() as file_client,
        _quiet_tune(),
    ):

        def request_for(job: Job) -> JobRequest:
            return JobRequest(job, config, slots.placement(job.gpus), file_client)

        tune.run(
            JobTrainable,
            name="jobs",
            search_alg=_JobSearcher(state, request_for),
            scheduler=_JobScheduler(state),
            num_samples=-1,
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=str,
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # The one for notebooks would clear the cell.
        )
    config.folder.wait_for_jobs()
    state.source.raise_error()


@contextmanager
def _quiet_tune() -> Iterator[None]:
    """Turn off Tune's output, its signal handler and its own record of the search."""
    logger = logging.getLogger("ray")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="ray")
        stack.enter_context(mock.patch.dict(os.environ, _TUNE_VARIABLES))
        stack.enter_context(compat.without_tune_bookkeeping())
        # A second node on this machine unpacks a submitted job's folder anew, in the same place.
        stack.enter_context(chdir(Path.cwd()))
        yield


@dataclass
class _DispatchState:
    """What Tune's searcher and scheduler both know."""

    source: FailFastSource
    slots: Slots
    running: dict[str, Job] = field(default_factory=dict)
    """The jobs that have not ended, by the id of their Tune trial."""
    latest_node: str | None = None
    """The node of the latest report, which is where a slot has just become free."""
    unplaced: Job | None = None
    """A job that did not fit the trial that it was meant for, and so needs one of its own."""

    def next_job(self) -> Job | None:
        """Return a job if a slot is free, and the source has one."""
        if job := self.unplaced:
            self.unplaced = None
            return job
        has_room = self.slots.has_room(self.running.values(), self.source.expected_gpus)
        return self.source.next_job(self.latest_node) if has_room else None

    def refresh_nodes(self, now: bool = False) -> bool:
        """Look at the cluster again, and return whether a node has left."""
        has_left = self.slots.refresh(now)
        if has_left:
            self.source.on_node_left()
        return has_left


class _JobSearcher(Searcher):
    """Asks the source for a job whenever a slot is free."""

    def __init__(self, state: _DispatchState, request_for: Callable[[Job], JobRequest]) -> None:
        super().__init__()
        self._state = state
        self._request_for = request_for

    def suggest(self, trial_id: str) -> Any:
        state = self._state
        state.refresh_nodes()
        if job := state.next_job():
            state.running[trial_id] = job
            return {"request": self._request_for(job)}
        return None if state.running else Searcher.FINISHED

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        """Save nothing, since the ledger is the record."""


class _ActorPool:
    """Keeps idle actors for a while. Tune would end them, and new ones take seconds to start."""

    def __init__(self) -> None:
        self._wanted: tune.PlacementGroupFactory | None = None
        self._kept: tune.PlacementGroupFactory | None = None
        self._deadline = 0.0

    def keep_like(self, trial: Trial) -> None:
        """Keep the actors that have the resources of `trial`, from the next `update` on."""
        self._wanted = trial.placement_group_factory
        self._deadline = time.monotonic() + _IDLE_ACTOR_SECONDS

    def update(self, controller: Any, pending: Collection[Trial]) -> None:
        """Tell Tune which actors to keep. They give way to a job that needs other resources."""
        is_in_the_way = any(trial.placement_group_factory != self._wanted for trial in pending)
        wanted = None if is_in_the_way or time.monotonic() > self._deadline else self._wanted
        if wanted != self._kept:
            if self._kept:
                compat.release_idle_actors(controller, self._kept)
            if wanted:
                compat.keep_idle_actors(controller, wanted)
            self._kept = wanted


class _JobScheduler(FIFOScheduler):
    """Passes what jobs report on to the source, and ends them."""

    def __init__(self, state: _DispatchState) -> None:
        super().__init__()
        self._state = state
        self._source = state.source
        self._added_at: dict[Trial, float] = {}
        """Each trial that has not ended, oldest first."""
        self._pending: list[Trial] = []
        self._checked_at = 0.0
        self._heard_at: dict[Trial, float] = {}
        """When each trial that has an actor got it, or last reported."""
        self._kill_reasons: dict[Trial, str] = {}
        self._actor_pool = _ActorPool()

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._added_at[trial] = time.monotonic()
        self._pending.append(trial)
        self._actor_pool.keep_like(trial)
        compat.forget_ended_trials(tune_controller)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Return the trial that gets the next free actor. Tune asks ten times a second or more."""
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._end_abandoned_trials(tune_controller)
            self._checked_at = time.monotonic()
        pending = self._pending_trials()
        self._actor_pool.update(tune_controller, pending)
        if not pending:
            return None
        is_overdue = time.monotonic() - self._added_at[pending[0]] > _OVERDUE_SECONDS
        if is_overdue and self._state.slots.is_short_of_nodes(self._state.running.values()):
            return pending[0]
        # A freed actor goes to the newest job. The oldest would give up the actor that is starting
        # for it, and with short jobs no second actor would ever get to run.
        return pending[-1]

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Pass a report on, and tell Tune whether the trial goes on.

        Tune reuses the actor of a trial that stops, so an unfit actor continues into an error.
        """
        if trial in self._kill_reasons:
            return self.CONTINUE
        step: StepResult = result["step"]
        for event in step.events:
            if isinstance(event, EpochFinished):
                self._state.latest_node = event.node
        if self._source.advance(self._state.running[trial.trial_id], step.events):
            self._heard_at[trial] = time.monotonic()
            return self.CONTINUE
        del self._state.running[trial.trial_id]
        if step.is_reusable and self._hand_over_next_job(tune_controller, trial):
            return self.NOOP
        self._forget(trial)
        if isinstance(step.events[-1], EpochFinished) and (actor := compat.actor_of(trial)):
            actor.cleanup.remote()  # Or the job would unwind only when the actor gets its next.
        return self.STOP if step.is_reusable else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """Give the job up. The error is not the trainer's, whose own arrive as events."""
        if trial not in self._added_at:
            return
        error = compat.error_of(trial)
        if isinstance(error, StorageError):
            self._source.abort(error)
        reason = self._kill_reasons.pop(trial, None) or _loss_reason(error)
        if self._state.refresh_nodes(now=True):
            reason = NODE_LEFT
        self._source.lose(self._pop_job(trial), reason)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        self._source.lose(self._pop_job(trial), CANCELLED)

    def _pending_trials(self) -> list[Trial]:
        """Return the trials that wait for an actor, oldest first."""
        self._pending = [
            trial
            for trial in self._pending
            if trial.status == Trial.PENDING and not compat.actor_of(trial)
        ]
        return self._pending

    def _hand_over_next_job(self, controller: Any, trial: Trial) -> bool:
        """Give a trial whose job has ended the next, and return whether that was possible.

        While another trial waits, the actor goes back to Tune, since that trial may need it more.
        """
        state = self._state
        if self._pending_trials() or not (job := state.next_job()):
            return False
        first: JobRequest = trial.config["request"]
        if (state.slots.placement(job.gpus), job.workers) != (first.placement, first.job.workers):
            state.unplaced = job
            return False
        state.running[trial.trial_id] = job
        compat.train_with(controller, trial, "train_on", job)
        self._heard_at[trial] = time.monotonic()
        self._actor_pool.keep_like(trial)
        return True

    def _end_abandoned_trials(self, controller: Any) -> None:
        for trial in list(self._added_at):
            if trial not in self._kill_reasons and (reason := self._reason_to_abandon(trial)):
                if actor := compat.actor_of(trial):
                    self._kill_reasons[trial] = reason
                    ray.kill(actor)
                else:
                    compat.end_pending_trial(controller, trial)

    def _reason_to_abandon(self, trial: Trial) -> str | None:
        job = self._state.running[trial.trial_id]
        now = time.monotonic()
        if self._source.cancels(job):
            return CANCELLED
        heard_at = self._heard_at.setdefault(trial, now) if compat.actor_of(trial) else now
        return HUNG if now - heard_at > self._source.hang_timeout(job) else None

    def _pop_job(self, trial: Trial) -> Job:
        self._forget(trial)
        return self._state.running.pop(trial.trial_id)

    def _forget(self, trial: Trial) -> None:
        del self._added_at[trial]
        self._heard_at.pop(trial, None)


def _loss_reason(error: Exception | None) -> str:
    if error is None or isinstance(error, RayActorError):
        return PROCESS_DIED
    return summarize_error(error, Redactor({}))
