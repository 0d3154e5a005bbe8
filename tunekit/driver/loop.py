"""The driver asks the strategy what to run, and writes what the engine reports to the ledger."""

import logging
import math
import signal
from collections.abc import Sequence

from tunekit.contract import MOST_RUNNERS_UP, Job, JobKind
from tunekit.data.disk import is_full
from tunekit.driver.budget import TimeBudget
from tunekit.driver.changes import CodeSnapshot, describe_changed
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.driver.finalization import Finalizer
from tunekit.driver.retries import RetryPolicy
from tunekit.driver.stopping import StopRequest
from tunekit.driver.widening import missing_parameter_error
from tunekit.engine.job_source import CANCELLED, HUNG
from tunekit.engine.shared_files import SharedFiles, SharedWrite
from tunekit.engine.slots import Slots
from tunekit.engine.worker import OutOfDisk, failure_event
from tunekit.errors import DiskFull, UserError
from tunekit.ledger.events import (
    EndedEarly,
    EpochFinished,
    JobEnded,
    JobStarted,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialRetried,
    TrialSpoiled,
    TrialState,
    TrialStopped,
)
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted
from tunekit.spec.model import Spec
from tunekit.spec.sections import TrackingSettings
from tunekit.spec.space import searched
from tunekit.strategy.confirmation import Confirmer
from tunekit.strategy.schedulers import create_scheduler
from tunekit.strategy.schedulers.base import Plan
from tunekit.tasks.base.task import Prepared

logger = logging.getLogger(__name__)

_STAGE_FACTOR = 3
_START_UPS_WORTH_PACKING = 10
"""A smaller share of a GPU needs new workers, so the time left has to be many times their start."""


class Driver:
    """The `JobSource` of a search, which an engine asks for jobs and tells of their results.

    The trials come first, then the reruns that confirm the best of them, and then the winner's
    test, export and pictures. What a job reports after a stop, or after an edit of a file in
    `code`, is kept out of the ledger.
    """

    def __init__(
        self,
        ledger: Ledger,
        spec: Spec,
        prepared: Prepared,
        stop: StopRequest,
        slots: Slots,
        code: CodeSnapshot | None = None,
    ) -> None:
        self._ledger = ledger
        self._state = state = ledger.state
        self._spec = spec
        self._prepared = prepared
        self._stop = stop
        self._code = code

        illustrated = (spec.tracking or TrackingSettings()).keep if prepared.illustrates else 0
        has_built_in_metric = isinstance(spec.task, str) and not spec.space.parts("metric")
        is_fraction = has_built_in_metric and spec.goal.mode == "max"
        at_once = slots.initial.slots
        scheduler = create_scheduler(spec.space, spec.search, state, prepared.planner, at_once)
        self._scheduler = scheduler
        self._confirmer = Confirmer(
            spec.search, prepared.epochs, at_once, is_fraction, scheduler.is_exact
        )
        self._budget = TimeBudget(ledger, prepared, self._confirmer, illustrated, scheduler)
        self._retries = RetryPolicy(state, spec.search.hang_timeout, prepared.delivery_epochs)
        self._checkpoints = CheckpointManager(ledger, scheduler.retention)
        self._finalizer = Finalizer(state, self._checkpoints, prepared.delivers, illustrated)
        self._packer = slots.packer()
        self._shared_files = SharedFiles()

        self._searched = set(searched(spec.space))
        self._running = 0
        self._is_finalizing = False
        self._may_retry_all = not state.scored(1)
        """True until the first job. If all trials failed, their cause may have been fixed since."""
        self._warned: set[str] = set()
        self._among_old_files: set[int] = set()
        """The trials that have started over in a folder with an earlier attempt's files."""
        for trial in state.trials:
            if trial.history:
                self._observe_gpu_use(trial.history[-1])
        self._checkpoints.enforce_disk_limit()

    @property
    def expected_gpus(self) -> float:
        """The share of a GPU that the next job is likely to ask for."""
        return self._packer.share

    @property
    def has_given_up(self) -> bool:
        """Whether no more trials are started, since they keep failing."""
        return self._retries.gives_up()

    def next_job(self, node: str | None = None) -> Job | None:
        """Return a job for a free slot, which is likely on `node`, or None if there is none now."""
        if self._has_to_stop():
            return None
        self._stop_trials()
        self._budget.update_reserves()
        plan = self._next_plan(node)
        if plan is None and self._may_retry_all:
            self.retry_failed()
            plan = self._next_plan(node)
        self._may_retry_all = False
        if plan is None and (self._running or self.has_given_up):
            return None
        plan = plan or self._begin_confirming()
        job = self._start_training(plan) if plan else self._next_final_job()
        if job is not None:
            self._running += 1
        return job

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Record what a job reported, if it can be trusted, and return whether the job goes on."""
        if error := getattr(events[-1], "error", None):
            self._stop.wait_after_failure(error)
            self._stop_if_parameter_is_missing(job, error)
        if job.kind == "train":
            self._stop_if_edited()
        if self._stop and (error or job.kind == "train"):
            self.lose(job, CANCELLED)
            return False
        return self._record(job, events)

    def cancels(self, job: Job) -> bool:
        """Whether a running job has to end at once, even within an epoch."""
        if self._has_to_stop():
            return True
        self._stop_trials()
        if job.kind != "train":
            return False
        trial = self._state.trial(job.trial)
        is_stopped = job.trial in self._stop.trials and not trial.in_repair
        return is_stopped or self._budget.seconds_left(trial) <= 0

    def hang_timeout(self, job: Job) -> float:
        """Return the seconds for which `job` may be silent before it counts as hung."""
        timeout = self._retries.hang_timeout(job)
        if self._spec.search.hang_timeout != "auto":
            return timeout
        # A stage can take far longer than all before it.
        return max(
            timeout, _STAGE_FACTOR * self._scheduler.expected_seconds(self._state.trial(job.trial))
        )

    def lose(self, job: Job, reason: str) -> None:
        """Pause or fail the trial of a job that was cancelled, hung, or lost its process."""
        if reason not in (CANCELLED, HUNG):
            self._stop.wait_after_death()
            self._stop_if_edited()
        if is_full(folder := self._ledger.folder.path):
            raise DiskFull(f"it holds {folder}")
        if not self.cancels(job):
            if not self._retries.count_loss(job, reason):
                self._record(job, [failure_event(job, reason)])
                return
            logger.warning("Trying %s again: %s", self._state.trial(job.trial), reason)
        if job.kind == "train":
            self._record(job, [JobEnded(trial=job.trial, state="paused")])
        else:
            self._running -= 1

    def on_node_left(self) -> None:
        """Stop holding the jobs that were lost so far against their trials."""
        self._retries.on_node_left()

    def retry_failed(self) -> None:
        """Let the scheduler run all failed trials again, if there is time."""
        if not (failed := self._state.failed()):
            return
        if self._budget.for_trials() <= 0 and not self._budget.allows_overtime():
            logger.warning("There is no time to try the failed trials again; raise search.time")
            return
        logger.info("Trying %s again", counted(len(failed), "failed trial"))
        self._ledger.record(*(TrialRetried(trial=trial.number) for trial in failed))
        for trial in failed:
            if not trial.checkpoints():  # It starts over, and must not find its old code's files.
                self._checkpoints.discard(trial)

    def _has_to_stop(self) -> bool:
        return bool(self._stop or self._state.shared_file)

    def _stop_trials(self) -> None:
        """Prune the trials that the user has stopped, once `cancels` has ended their jobs."""
        for number in list(self._stop.trials):
            if number < len(trials := self._state.trials) and trials[number].can_go_on:
                self._ledger.record(TrialStopped(trial=number))

    def _is_searching(self) -> bool:
        return self._state.stage == "searching" and not self._is_finalizing

    # Choosing the next job

    def _next_plan(self, node: str | None) -> Plan | None:
        budget = self._budget
        if self._is_finalizing or self._state.stage == "closing" or self.has_given_up:
            return None
        if self._state.stage == "confirming":
            return self._confirmer.next_plan(self._state, budget.with_grace())
        plan = self._scheduler.next_plan(budget.for_trials(), node, budget.with_grace())
        if plan is None and not self._running and budget.allows_overtime():
            return self._scheduler.next_plan(math.inf, node)
        return plan

    def _begin_confirming(self) -> Plan | None:
        """Plan the confirmation, if it comes next, and return its first rerun."""
        if not (self._is_searching() and self._state.winner() and self._spec.search.confirm):
            return None
        self._ledger.record(self._confirmer.plan(self._state, self._budget.for_training()))
        return self._next_plan(None)

    def _next_final_job(self) -> Job | None:
        """Return a job that follows the confirmation.

        These run one at a time, since they are shorter than the start of a second worker.
        """
        state = self._state
        self._is_finalizing = True
        if state.stage == "confirming":
            self._ledger.record(self._confirmer.conclude(state))
        if plan := self._finalizer.next_repair():
            return self._start_training(plan, repair=True)
        if plan := self._confirmer.last_plan(state, self._budget.with_grace()):
            return self._start_training(plan)
        if not state.ended_early and (reason := self._early_end_reason()):
            self._ledger.record(EndedEarly(reason=reason))
        if not state.next_step and (step := self._scheduler.next_step()):
            self._ledger.record(step)
        if due := self._finalizer.next_job():
            kind, trial, epoch = due
            return self._create_job(kind, trial, epoch, epoch)
        return None

    def _early_end_reason(self) -> str | None:
        if reason := self._scheduler.early_stop_reason():
            return reason
        if self._scheduler.has_begun_all_trials() or self.has_given_up:
            return None
        return self._budget.unused_time_reason() if self._spec.search.time else None

    def _start_training(self, plan: Plan, repair: bool = False) -> Job:
        events: list[TrialEvent] = []
        if plan.point is None:
            trial = self._state.trial(plan.trial)
            start = self._checkpoints.start_epoch(trial, repair)
            if start == 0 and self._checkpoints.has_files(trial):
                self._among_old_files.add(trial.number)
        else:
            start = 0
            params = plan.params or self._spec.space.params(plan.point)
            events.append(TrialProposed(trial=plan.trial, point=plan.point, params=params))
        events.append(JobStarted(trial=plan.trial, start=start, stop=plan.stop, repair=repair))
        self._ledger.record(*events)
        return self._create_job("train", self._state.trial(plan.trial), start, plan.stop)

    def _create_job(self, kind: JobKind, trial: Trial, start: int, stop: int) -> Job:
        timeout = self._spec.search.trial_timeout
        is_limited = kind == "train" and trial.rerun_of is None and not trial.in_repair
        ranked = self._state.ranked() if kind == "deliver" else []
        runners_up = ranked[1 : len(ranked) // 2][:MOST_RUNNERS_UP]
        exported = None
        if kind == "deliver" and not self._prepared.is_class:
            exported = self._checkpoints.exported_epoch(trial)
        varied = self._searched | self._state.suggested.dimensions.keys()
        return Job(
            kind=kind,
            trial=trial.number,
            params=trial.params,
            searched={key: trial.point[key] for key in varied & trial.point.keys()},
            seed=trial.seed,
            rerun_of=trial.rerun_of,
            start=start,
            stop=stop,
            best=trial.rank,
            seconds=timeout - trial.seconds if timeout and is_limited else None,
            gpus=self._gpus_for(trial),
            workers=self._spec.resources.workers if kind == "train" else 1,
            micro_batches=trial.micro_batches,
            checkpoint_node=trial.node_at(exported or start),
            exported_epoch=exported,
            metrics=trial.history[start - 1].metrics if start else {},
            proposal=trial.proposal,
            runners_up=[each.params for each in runners_up],
        )

    def _gpus_for(self, trial: Trial) -> float:
        return max(self._packer.share, trial.least_gpus)

    # Recording what a job reports

    def _stop_if_edited(self) -> None:
        if self._code and not self._stop and (edited := self._code.edited()):
            self._stop.error = UserError(
                f"{describe_changed(edited)} while the search ran, so it has stopped and left out "
                "what was reported since. Undo the edit and repeat the command, or add "
                "--accept-changes to rank the new code's scores with the earlier ones"
            )
            self._stop.ask(signal.SIGTERM)

    def _stop_if_parameter_is_missing(self, job: Job, error: str) -> None:
        """Keep code that requires a new parameter from failing the trials that came before it."""
        message = missing_parameter_error(self._state.trial(job.trial), error)
        if message and not self._stop:
            self._stop.error = UserError(message)
            self._stop.ask(signal.SIGTERM)

    def _record(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        """Write a job's events to the ledger, and return whether the job goes on."""
        trial = self._state.trial(job.trial)
        if job.kind == "train":
            self._fail_spoiled_trials(events)
        if trial.state == "failed":  # It was spoiled while it ran.
            self._running -= 1
            return False
        events = [event for event in events if not isinstance(event, SharedWrite)]
        if isinstance(last := events[-1], OutOfDisk):
            raise DiskFull(last.error)
        events = self._retries.events_to_record(job, events)
        if isinstance(last := events[-1], JobEnded) and job.trial in self._among_old_files:
            self._among_old_files.remove(job.trial)
            if last.state == "failed" and job.start == 0:
                logger.warning("Trying %s again in an empty folder: %s", trial, last.error)
                self._checkpoints.discard(trial)
                events = [JobEnded(trial=job.trial, state="paused", files_bytes=0)]
        self._ledger.record(*events)
        for event in events:
            self._observe(event)
        if job.kind == "train":
            self._budget.update_reserves()
            if trial.state == "running" and (state := self._state_to_end_in(job, trial)):
                self._ledger.record(JobEnded(trial=job.trial, state=state))
            self._checkpoints.delete_unneeded(trial)
        if trial.state == "running":
            return True
        self._running -= 1
        return False

    def _fail_spoiled_trials(self, events: Sequence[TrialEvent]) -> None:
        """Fail the trials whose scores may depend on a file that another trial wrote too."""
        for event in events:
            if isinstance(event, SharedWrite):
                for trial in self._shared_files.record_write(event, self._state):
                    self._ledger.record(TrialSpoiled(trial=trial.number, file=event.file))
                    self._checkpoints.discard(trial)

    def _observe(self, event: TrialEvent) -> None:
        match event:
            case EpochFinished():
                self._observe_gpu_use(event)
                self._retries.observe(event)
            case JobEnded():
                self._retries.observe(event)
                for warning in sorted(set(event.warnings) - self._warned):
                    logger.warning("%s", warning)
                self._warned.update(event.warnings)
            case TrialIllustrated(error=str()):
                logger.warning("Trial %d has no pictures: %s", event.trial, event.error)

    def _observe_gpu_use(self, epoch: EpochFinished) -> None:
        least_seconds = _START_UPS_WORTH_PACKING * self._state.timings.longest_start_up
        if not self._packer.has_observed and self._budget.for_trials() < least_seconds:
            return
        trial = self._state.trial(epoch.trial)
        # A trial that has run out of memory is no guide to the others.
        if epoch.gpu_share and trial.micro_batches == 1 and not trial.least_gpus:
            self._packer.observe(epoch.gpu_share, is_warm=epoch.epoch > 1)

    def _state_to_end_in(self, job: Job, trial: Trial) -> TrialState | None:
        """Return the state in which a job ends before its last epoch, or None if it goes on."""
        scheduler, is_searching = self._scheduler, self._is_searching()
        if is_searching and scheduler.prunes(trial):
            return "pruned"
        out_of_time = not self._budget.allows_another_epoch(trial)
        is_saved = (
            self._prepared.is_class and trial.epochs % self._spec.training.checkpoint_every == 0
        )
        frees_gpu = is_saved and self._gpus_for(trial) < job.gpus
        is_needless = is_searching and scheduler.has_reached_target() and not scheduler.leads(trial)
        return "paused" if self._has_to_stop() or out_of_time or frees_gpu or is_needless else None
