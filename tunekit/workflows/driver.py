"""The driver asks the strategy what to run, and writes what the engine reports to the ledger."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from tunekit.contract import Job, JobKind
from tunekit.engine.packing import with_more_room
from tunekit.engine.slots import Slots
from tunekit.engine.worker import failure_of
from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    JobStarted,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialResized,
    TrialState,
)
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.state import Trial
from tunekit.redaction import Censor
from tunekit.spec.model import Spec
from tunekit.spec.sections import TrackingSettings
from tunekit.strategy.confirmation import Confirmer
from tunekit.strategy.planner import Plan, Planner
from tunekit.tasks.task import Prepared
from tunekit.workflows.clock import Clock
from tunekit.workflows.signals import StopRequest

logger = logging.getLogger(__name__)

MAX_FAILURES_WITHOUT_A_SCORE = 16
MAX_RETRIES = 2
"""For each trial whose process dies."""
MAX_LOSSES = 10
"""Without an epoch between them, even if nodes left: a trial may be what brings them down."""


class Driver:
    def __init__(
        self, ledger: Ledger, spec: Spec, prepared: Prepared, stop: StopRequest, slots: Slots
    ) -> None:
        self._ledger, self._state, self._folder = ledger, ledger.state, ledger.folder
        self._spec, self._prepared, self._stop = spec, prepared, stop
        self._planner = Planner(spec.space, spec.search, ledger.state, prepared.pausable)
        self._illustrated = (
            (spec.tracking or TrackingSettings()).keep if prepared.illustrates else 0
        )
        is_built_in = isinstance(spec.task, str) and not spec.space.parts("metric")
        is_fraction = is_built_in and spec.goal.mode == "max"
        self._confirmer = Confirmer(spec.search, prepared.epochs, slots.first.slots, is_fraction)
        self._clock = Clock(ledger, prepared, self._confirmer, self._illustrated)
        self._running = self._failures = 0
        self._retries, self._losses = Counter[int](), Counter[int]()
        self._hopeless = False
        self._closing: Iterator[Job] | None = None
        self._warned: set[str] = set()
        self._packer, self._censor = slots.packer(), Censor(spec.runtime.env)
        for epoch in (epoch for trial in self._state.trials for epoch in trial.history[-1:]):
            self._measure(epoch)

    @property
    def usual_gpus(self) -> float:
        return self._packer.share

    def next_job(self, node: str | None = None) -> Job | None:
        if self._stop:
            return None
        plan = self._plan(node)
        if plan is None and not self._running:
            plan = self._begin_confirming()
        if plan:
            job: Job | None = self._start(plan)
        elif self._running:
            # Closing jobs go one at a time too. They are shorter than a second worker's start.
            return None
        else:
            self._closing = self._closing or self._closing_jobs()
            job = next(self._closing, None)
        self._running += job is not None
        return job

    def advance(self, job: Job, events: Sequence[TrialEvent]) -> bool:
        events = self._with_another_attempt(job, events)
        self._ledger.record(*events)
        trial = self._state.trial(job.trial)
        for event in events:
            self._take_note(event)
        if job.kind == "train":
            if trial.state == "running" and (state := self._early_end(job, trial)):
                self._ledger.record(JobEnded(trial=job.trial, state=state))
            self._drop_checkpoints(trial)
            self._clock.reconsider()
        goes_on = trial.state == "running"
        self._running -= not goes_on
        return goes_on

    def cancels(self, job: Job) -> bool:
        return bool(self._stop) or (job.kind == "train" and self._seconds_left() <= 0)

    def lose(self, job: Job, reason: str) -> None:
        if (output := self._folder.output(job.trial)).exists():
            self._censor.rewrite(output)
        if not self.cancels(job):
            self._losses[job.trial] += 1
            if self._retries[job.trial] == MAX_RETRIES or self._losses[job.trial] == MAX_LOSSES:
                self.advance(job, [failure_of(job, reason)])
                return
            self._retries[job.trial] += 1
            logger.warning("Trying %s again: %s", self._state.trial(job.trial), reason)
        if job.kind == "train":
            self.advance(job, [JobEnded(trial=job.trial, state="paused")])
        else:
            self._closing = chain([job], self._closing or [])
            self._running -= 1

    def excuse_losses(self) -> None:
        self._retries.clear()

    def _with_another_attempt(self, job: Job, events: Sequence[TrialEvent]) -> Sequence[TrialEvent]:
        """A trial that ran out of memory is paused, and goes on from its checkpoint."""
        ended = events[-1]
        if not (isinstance(ended, JobEnded) and ended.out_of_memory):
            return events
        if (attempt := with_more_room(job)) is None:
            return events
        pieces, gpus = attempt
        more = f"{gpus:.2g} of a GPU" if gpus > job.gpus else f"{pieces} micro-batches"
        trial = self._state.trial(job.trial)
        logger.warning("Trying %s again with %s: it ran out of memory", trial, more)
        least = gpus if gpus > job.gpus else trial.least_gpus
        resized = TrialResized(trial=job.trial, micro_batches=pieces, gpus=least)
        return [resized, JobEnded(trial=job.trial, state="paused")]

    def _plan(self, node: str | None) -> Plan | None:
        state = self._state
        if self._closing or state.stage == "closing":
            return None
        if state.stage == "confirming":
            return self._confirmer.next_plan(state, self._clock.for_reruns())
        in_vain = self._hopeless or self._failures >= MAX_FAILURES_WITHOUT_A_SCORE
        if in_vain and not state.scored(1):
            return None
        return self._planner.next_plan(self._clock.for_trials(), node)

    def _begin_confirming(self) -> Plan | None:
        """Its first rerun, if that is what comes next."""
        state = self._state
        if state.stage != "searching" or not (state.winner() and self._spec.search.confirm):
            return None
        self._ledger.record(self._confirmer.plan(state, self._clock.for_reruns()))
        return self._plan(None)

    def _start(self, plan: Plan) -> Job:
        events: list[TrialEvent] = []
        start = 0
        if plan.point is not None:
            params = self._spec.space.params(plan.point)
            events.append(TrialProposed(trial=plan.trial, point=plan.point, params=params))
        else:
            start = self._resumable_epoch(self._state.trial(plan.trial))
        self._ledger.record(*events, JobStarted(trial=plan.trial, start=start, stop=plan.stop))
        return self._job("train", self._state.trial(plan.trial), start, plan.stop)

    def _resumable_epoch(self, trial: Trial) -> int:
        since = self._state.opened.time
        just_saved = any(e.checkpoint_bytes and e.time > since for e in trial.history[-1:])
        return self._folder.latest_checkpoint(trial.number, trial.epochs, just_saved)

    def _closing_jobs(self) -> Iterator[Job]:
        if reason := self._planner.why_early():
            logger.info("The search ended early: %s", reason)
        if self._state.stage == "confirming":
            self._ledger.record(self._confirmer.conclude(self._state))
        while self._prepared.pausable and (
            plan := self._confirmer.last_plan(self._state, self._clock.for_reruns())
        ):
            yield self._start(plan)
        for place, trial in enumerate(self._state.ranked()):
            assert trial.best is not None
            epoch = trial.best.epoch
            if place == 0 and self._prepared.delivers and not self._state.delivery():
                yield self._job("deliver", trial, epoch, epoch)
            if place < self._illustrated and trial.illustrated != epoch:
                yield self._job("illustrate", trial, epoch, epoch)

    def _job(self, kind: JobKind, trial: Trial, start: int, stop: int) -> Job:
        return Job(
            kind=kind,
            trial=trial.number,
            params=trial.params,
            seed=trial.seed,
            rerun_of=trial.rerun_of,
            start=start,
            stop=stop,
            best=trial.rank,
            seconds=self._time_limit(trial) if kind == "train" else None,
            gpus=self._gpus_for(trial),
            workers=self._spec.resources.workers if kind == "train" else 1,
            micro_batches=trial.micro_batches,
            home=trial.node_at(start),
        )

    def _time_limit(self, trial: Trial) -> float | None:
        limit = self._spec.search.trial_timeout
        return limit - trial.seconds if limit and trial.rerun_of is None else None

    def _gpus_for(self, trial: Trial) -> float:
        return max(self._packer.share, trial.least_gpus)

    def _measure(self, epoch: EpochFinished) -> None:
        """A trial that has run out of memory is no guide to the others."""
        if epoch.gpu_share and self._state.trial(epoch.trial).micro_batches == 1:
            self._packer.observe(epoch.gpu_share, is_warm=epoch.epoch > 1)

    def _take_note(self, event: TrialEvent) -> None:
        match event:
            case EpochFinished():
                self._clock.observe(event)
                self._measure(event)
                del self._losses[event.trial]
            case JobEnded():
                self._failures += event.state == "failed"
                self._hopeless |= event.hopeless
                for warning in sorted(set(event.warnings) - self._warned):
                    logger.warning("%s", warning)
                self._warned.update(event.warnings)
            case TrialIllustrated(error=str()):
                logger.warning("Trial %d has no pictures: %s", event.trial, event.error)

    def _early_end(self, job: Job, trial: Trial) -> TrialState | None:
        if self._planner.prunes(trial):
            return "pruned"
        out_of_time = self._seconds_left() < trial.history[-1].seconds
        is_saved = (
            self._prepared.pausable and trial.epochs % self._spec.training.checkpoint_every == 0
        )
        makes_room = is_saved and self._gpus_for(trial) < job.gpus
        is_enough = job.rerun_of is None and self._planner.has_reached_target()
        return "paused" if self._stop or out_of_time or makes_room or is_enough else None

    def _drop_checkpoints(self, trial: Trial) -> None:
        """Only now that the ledger has the trial's news can the checkpoints it replaces go."""
        if trial.state == "failed":  # Its weights may be all that is left of hours of work.
            return
        best = trial.best.epoch if trial.best and trial.rerun_of is None else None
        self._folder.drop_checkpoints(trial.number, trial.epochs, best, trial.state != "complete")

    def _seconds_left(self) -> float:
        clock = self._clock
        return clock.for_trials() if self._state.stage == "searching" else clock.for_reruns()
