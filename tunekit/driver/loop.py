"""The driver asks the strategy what to run, and writes what the engine reports to the ledger."""

import logging
import math
from collections.abc import Sequence

from tunekit.contract import Job, JobKind
from tunekit.data.disk import is_full
from tunekit.driver.budget import Clock
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.driver.finalization import Closing
from tunekit.driver.retries import RetryPolicy
from tunekit.driver.stopping import StopRequest
from tunekit.engine.shared_files import SharedFiles, SharedWrite
from tunekit.engine.slots import Slots, next_oom_attempt
from tunekit.engine.worker import CannotResume, OutOfDisk, failure_event
from tunekit.errors import DiskFull
from tunekit.ledger.events import (
    CheckpointsLost,
    EndedEarly,
    EpochFinished,
    JobEnded,
    JobStarted,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialResized,
    TrialRetried,
    TrialSpoiled,
    TrialState,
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


class Driver:
    def __init__(
        self, ledger: Ledger, spec: Spec, prepared: Prepared, stop: StopRequest, slots: Slots
    ) -> None:
        self._ledger, self._state, self._folder = ledger, ledger.state, ledger.folder
        self._spec, self._prepared, self._stop = spec, prepared, stop
        self._scheduler = create_scheduler(spec.space, spec.search, ledger.state)
        illustrated = (spec.tracking or TrackingSettings()).keep if prepared.illustrates else 0
        is_built_in = isinstance(spec.task, str) and not spec.space.parts("metric")
        is_fraction = is_built_in and spec.goal.mode == "max"
        self._confirmer = Confirmer(spec.search, prepared.epochs, slots.initial.slots, is_fraction)
        self._clock = Clock(ledger, prepared, self._confirmer, illustrated)
        self._setbacks = RetryPolicy(
            self._state, spec.search.hang_timeout, prepared.delivery_epochs
        )
        self._keeper = CheckpointManager(ledger, self._scheduler.retention)
        self._closing = Closing(self._state, self._keeper, prepared.delivers, illustrated)
        self._running, self._is_closing = 0, False
        self._may_be_mended = not self._state.scored(1)
        """Until this driver starts a job: the earlier ones' failures may have had one cause."""
        self._warned: set[str] = set()
        self._searched = set(searched(spec.space))
        self._packer, self._shared_files = slots.packer(), SharedFiles()
        for epoch in (epoch for trial in self._state.trials for epoch in trial.history[-1:]):
            self._measure(epoch)
        self._keeper.keep_to_the_budget()

    @property
    def expected_gpus(self) -> float:
        return self._packer.share

    @property
    def has_given_up(self) -> bool:
        return self._setbacks.is_in_vain()

    def next_job(self, node: str | None = None) -> Job | None:
        if self._has_to_stop():
            return None
        self._clock.reconsider()
        plan = self._plan(node)
        if plan is None and self._may_be_mended:
            self.retry_failed()
            plan = self._plan(node)
        self._may_be_mended = False
        if plan is None and (self._running or self._setbacks.is_in_vain()):
            return None
        plan = plan or self._begin_confirming()
        job = self._start(plan) if plan else self._closing_job()
        self._running += job is not None
        return job

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        trial, events = self._state.trial(job.trial), self._without_shared_writes(job, events)
        if trial.state == "failed":  # It was spoiled while it ran.
            self._running -= 1
            return False
        events = self._with_another_attempt(job, events)
        self._ledger.record(*events)
        for event in events:
            self._take_note(event)
        if job.kind == "train":
            self._clock.reconsider()
            if trial.state == "running" and (state := self._early_end(job, trial)):
                self._ledger.record(JobEnded(trial=job.trial, state=state))
            self._keeper.tidy(trial)
        goes_on = trial.state == "running"
        self._running -= not goes_on
        return goes_on

    def cancels(self, job: Job) -> bool:
        return self._has_to_stop() or (job.kind == "train" and self._seconds_left(job) <= 0)

    def hang_timeout(self, job: Job) -> float:
        return self._setbacks.hang_timeout(job)

    def lose(self, job: Job, reason: str) -> None:
        if is_full(self._folder.path):
            raise DiskFull(f"it holds {self._folder.path}")
        if not self.cancels(job):
            if not self._setbacks.allows_a_retry(job, reason):
                self.advance(job, [failure_event(job, reason)])
                return
            logger.warning("Trying %s again: %s", self._state.trial(job.trial), reason)
        if job.kind == "train":
            self.advance(job, [JobEnded(trial=job.trial, state="paused")])
        else:
            self._running -= 1

    def on_node_left(self) -> None:
        self._setbacks.on_node_left()

    def retry_failed(self) -> None:
        if not (failed := self._state.failed()):
            return
        if self._clock.for_trials() <= 0 and not self._seeks_a_first_score():
            logger.warning("There is no time to try the failed trials again; raise search.time")
            return
        logger.info("Trying %s again", counted(len(failed), "failed trial"))
        self._ledger.record(*(TrialRetried(trial=trial.number) for trial in failed))
        for trial in failed:
            if not trial.checkpoints():  # It starts over, and must not find its old code's files.
                self._keeper.discard(trial)

    def _has_to_stop(self) -> bool:
        return bool(self._stop or self._state.shared_file)

    def _without_shared_writes(self, job: Job, events: Sequence[TrialEvent]) -> list[TrialEvent]:
        """Return the events to record, and fail the trials that a shared file may have spoiled."""
        for write in events if job.kind == "train" else ():
            if isinstance(write, SharedWrite):
                for trial in self._shared_files.record_write(write, self._state):
                    self._ledger.record(TrialSpoiled(trial=trial.number, file=write.file))
                    self._keeper.discard(trial)
        return [event for event in events if not isinstance(event, SharedWrite)]

    def _with_another_attempt(self, job: Job, events: Sequence[TrialEvent]) -> Sequence[TrialEvent]:
        """What to record in place of a failure that is not the configuration's fault."""
        ended = events[-1]
        if isinstance(ended, OutOfDisk):
            raise DiskFull(ended.error)
        if isinstance(ended, CannotResume):
            return self._without_its_checkpoint(job, str(ended.error))
        if not (isinstance(ended, JobEnded) and ended.out_of_memory):
            return events
        if (attempt := next_oom_attempt(job)) is None:
            return events
        pieces, gpus = attempt
        more = f"{gpus:.2g} of a GPU" if gpus > job.gpus else f"{pieces} micro-batches"
        trial = self._state.trial(job.trial)
        logger.warning("Trying %s again with %s: it ran out of memory", trial, more)
        least = gpus if gpus > job.gpus else trial.least_gpus
        resized = TrialResized(trial=job.trial, micro_batches=pieces, gpus=least)
        return [resized, JobEnded(trial=job.trial, state="paused")]

    def _without_its_checkpoint(self, job: Job, reason: str) -> list[TrialEvent]:
        if not self._setbacks.allows_a_retry(job, reason):
            return [failure_event(job, reason)]
        logger.warning("Going back in %s: %s", self._state.trial(job.trial), reason)
        lost = CheckpointsLost(trial=job.trial, epochs=[job.start])
        return [lost, *[JobEnded(trial=job.trial, state="paused")] * (job.kind == "train")]

    def _plan(self, node: str | None) -> Plan | None:
        state, clock = self._state, self._clock
        if self._is_closing or state.stage == "closing" or self._setbacks.is_in_vain():
            return None
        if state.stage == "confirming":
            return self._confirmer.next_plan(state, clock.with_grace())
        plan = self._scheduler.next_plan(clock.for_trials(), node, clock.with_grace())
        if plan is None and not self._running and self._seeks_a_first_score():
            return self._scheduler.next_plan(math.inf, node)
        return plan

    def _seeks_a_first_score(self) -> bool:
        """A search goes on past its time rather than end with nothing."""
        return not self._has_a_model() and self._clock.for_a_first_score() > 0

    def _has_a_model(self) -> bool:
        """Whether the best trial has something to ship, or will have no more by being waited for.

        A function saves its model at its end, which is due after `search.epochs` reports.
        """
        opened = self._state.opened
        return any(
            opened.pausable
            or best.state == "complete"
            or best.timed_out
            or best.epochs > opened.epochs
            for best in self._state.scored(1)
        )

    def _begin_confirming(self) -> Plan | None:
        """Its first rerun, if that is what comes next."""
        state = self._state
        is_due = state.stage == "searching" and not self._is_closing
        if not (is_due and state.winner() and self._spec.search.confirm):
            return None
        self._ledger.record(self._confirmer.plan(state, self._clock.for_training()))
        return self._plan(None)

    def _start(self, plan: Plan, repair: bool = False) -> Job:
        events: list[TrialEvent] = []
        start = 0
        if plan.point is not None:
            params = self._spec.space.params(plan.point)
            events.append(TrialProposed(trial=plan.trial, point=plan.point, params=params))
        else:
            trial = self._state.trial(plan.trial)
            is_lost = repair and trial.best and not self._keeper.has_weights(trial)
            until = trial.best.epoch - 1 if trial.best and is_lost else trial.epochs
            start = self._keeper.resumable_epoch(trial, until)
        started = JobStarted(trial=plan.trial, start=start, stop=plan.stop, repair=repair)
        self._ledger.record(*events, started)
        return self._job("train", self._state.trial(plan.trial), start, plan.stop)

    def _closing_job(self) -> Job | None:
        """They go one at a time, since they are shorter than a second worker's start."""
        state = self._state
        self._is_closing = True
        if state.stage == "confirming":
            self._ledger.record(self._confirmer.conclude(state))
        if plan := self._closing.repair():
            return self._start(plan, repair=True)
        if plan := self._confirmer.last_plan(state, self._clock.with_grace()):
            return self._start(plan)
        if not state.ended_early and (reason := self._why_early()):
            self._ledger.record(EndedEarly(reason=reason))
        if use := self._closing.next_use():
            kind, trial, epoch = use
            return self._job(kind, trial, epoch, epoch)
        return None

    def _why_early(self) -> str | None:
        if reason := self._scheduler.early_stop_reason():
            return reason
        if self._scheduler.has_begun_all_trials() or self._setbacks.is_in_vain():
            return None
        return self._clock.why_unused() if self._spec.search.time else None

    def _job(self, kind: JobKind, trial: Trial, start: int, stop: int) -> Job:
        return Job(
            kind=kind,
            trial=trial.number,
            params=trial.params,
            searched={key: trial.point[key] for key in self._searched & trial.point.keys()},
            seed=trial.seed,
            rerun_of=trial.rerun_of,
            start=start,
            stop=stop,
            best=trial.rank,
            seconds=self._time_limit(trial) if kind == "train" else None,
            gpus=self._gpus_for(trial),
            workers=self._spec.resources.workers if kind == "train" else 1,
            micro_batches=trial.micro_batches,
            checkpoint_node=trial.node_at(start),
        )

    def _time_limit(self, trial: Trial) -> float | None:
        limit = self._spec.search.trial_timeout
        is_limited = trial.rerun_of is None and not trial.in_repair
        return limit - trial.seconds if limit and is_limited else None

    def _gpus_for(self, trial: Trial) -> float:
        return max(self._packer.share, trial.least_gpus)

    def _measure(self, epoch: EpochFinished) -> None:
        """A trial that has run out of memory is no guide to the others."""
        trial = self._state.trial(epoch.trial)
        if epoch.gpu_share and trial.micro_batches == 1 and not trial.least_gpus:
            self._packer.observe(epoch.gpu_share, is_warm=epoch.epoch > 1)

    def _take_note(self, event: TrialEvent) -> None:
        match event:
            case EpochFinished():
                self._measure(event)
                self._setbacks.observe(event)
            case JobEnded():
                self._setbacks.observe(event)
                for warning in sorted(set(event.warnings) - self._warned):
                    logger.warning("%s", warning)
                self._warned.update(event.warnings)
            case TrialIllustrated(error=str()):
                logger.warning("Trial %d has no pictures: %s", event.trial, event.error)

    def _early_end(self, job: Job, trial: Trial) -> TrialState | None:
        is_searching = self._state.stage == "searching" and not self._is_closing
        if is_searching and self._scheduler.prunes(trial):
            return "pruned"
        out_of_time = self._seconds_left(job) < self._until_next_report(trial)
        is_saved = (
            self._prepared.pausable and trial.epochs % self._spec.training.checkpoint_every == 0
        )
        makes_room = is_saved and self._gpus_for(trial) < job.gpus
        is_enough = (
            is_searching
            and self._scheduler.has_reached_target()
            and not self._scheduler.leads(trial)
        )
        return "paused" if self._has_to_stop() or out_of_time or makes_room or is_enough else None

    def _until_next_report(self, trial: Trial) -> float:
        """The seconds that it needs for that. They count as 0 where it deserves the attempt."""
        timings = self._state.timings
        may_be_quicker = self._scheduler.leads(trial) and not timings.has_steady_pace(trial)
        may_return = not self._prepared.pausable and trial.epochs >= timings.length(trial)
        return 0 if may_be_quicker or may_return else timings.epoch(trial)

    def _seconds_left(self, job: Job) -> float:
        state, clock, trial = self._state, self._clock, self._state.trial(job.trial)
        if trial.in_repair:  # A winner without weights is of no use.
            return math.inf
        if not self._has_a_model():
            return clock.for_a_first_score()
        if state.stage != "searching" or self._scheduler.leads(trial):
            return clock.with_grace()
        return clock.for_trials()
