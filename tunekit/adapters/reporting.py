"""The base of all adapters for code that runs its own loop, and reports from within it."""

import math
import time
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.adapters.base import Adapter, EpochResult, JobSession, TrainingResult
from tunekit.adapters.channel import serving_context
from tunekit.adapters.recording import TrialError
from tunekit.contract import REPORTS_AN_EPOCH, Checkpoint, Metrics

_THINNED_SECONDS = 5.0
"""Past the limit on reports, only the best of each such span is recorded."""


class Paused(BaseException):
    """Unwinds code that has handed over the checkpoint at which its job stops."""


class Finished(BaseException):
    """Unwinds code that has reported for the last time, and would not end by itself."""


class Pruned(BaseException):
    """Unwinds code that has given its own trial up."""


class _ReportRefused(BaseException):
    """Carries the error in a report or a checkpoint past the code's own handlers."""


class ReportingAdapter(Adapter):
    """Calls the code once, and takes each of its reports for an epoch.

    What the code returns joins the last epoch, or is the only one. The job pauses at its stop if
    the code hands over a checkpoint there, and has shown that it looks for one when it starts.
    """

    may_be_endless = False
    """Whether code that reports too often is cut off. Otherwise its reports are thinned out."""
    returns_its_score = False
    """Whether a returned value replaces the last reported one."""

    def __init__(self, session: JobSession) -> None:
        super().__init__(session)
        self._last = EpochResult(epoch=0, metrics={}, seconds=0)
        self._epoch_began = time.perf_counter()
        self._is_resumable = self._is_paused = self._is_cut_off = False
        self._unpacked: Path | None = None
        """The checkpoint's files are unpacked only once, since another rank may be reading them."""
        self._unrecorded: list[Metrics] = []
        """The best and the latest of the reports that have been held back."""

    @abstractmethod
    def call(self) -> object:
        """Run the code, and return what it returns."""

    @property
    def epoch(self) -> int:
        """The number of the latest epoch, which may be that of an earlier job."""
        return self._last.epoch

    def train(self) -> TrainingResult:
        session = self.session
        session.recorder.on_report = self.report
        session.recorder.on_load = self.load_checkpoint
        returned = None
        self._epoch_began = time.perf_counter()
        try:
            with serving_context(session.context):
                returned = self.call()
        except (Paused, Finished):
            pass
        except Pruned:
            return TrainingResult(last_epoch=None, state="pruned")
        except _ReportRefused as refusal:
            raise refusal.__cause__ or refusal from None
        except SystemExit as exit_request:
            if exit_request.code:
                raise
        if self._is_paused:
            return TrainingResult(last_epoch=self._last, state="paused")
        session.end_set_up()
        for metrics in self._unrecorded:
            self._record(metrics)
        last_epoch = self._join_last_epoch(returned)
        return TrainingResult(last_epoch=last_epoch, state="complete", is_cut_off=self._is_cut_off)

    def export(self, folder: Path) -> None:
        if self.session.job.checkpoint_epoch:
            folder.mkdir()
            self.session.export_checkpoint(folder)

    def load_checkpoint(self) -> dict[str, Any] | Path | None:
        """Return what the job goes on from. Code that asks only after a report has started over."""
        session, job = self.session, self.session.job
        if self.epoch and not self._is_resumable:
            return None
        self._is_resumable = True
        if not job.start:
            return None
        try:
            state = self._unpacked or session.load_state()
        except TrialError as error:  # The code would take it for a reason to start over.
            raise _ReportRefused from error
        self._unpacked = state if isinstance(state, Path) else None
        if not self.epoch:
            metrics, size = dict(job.metrics), session.checkpoint_bytes()
            self._last = replace(
                self._last, epoch=job.start, metrics=metrics, checkpoint_bytes=size
            )
        return state

    def report(self, reported: object, checkpoint: Checkpoint | None = None) -> None:
        """End an epoch. This does not return if the trial is paused, pruned or cut off."""
        session = self.session
        if self._is_paused:
            raise Paused
        is_past_limit = self.epoch >= REPORTS_AN_EPOCH * session.context.epochs
        if is_past_limit and self.may_be_endless:
            self._is_cut_off = True
            raise Finished
        session.end_set_up()
        if not self.epoch:  # An earlier attempt's epochs no longer count.
            session.scores.best = None
        earlier_best = session.scores.best
        try:
            metrics = session.scores.check(reported, self.epoch + 1)
            if is_past_limit and checkpoint is None:
                self._hold_back(metrics)
            else:
                self._record(metrics, checkpoint, is_best=session.scores.best != earlier_best)
        except TrialError as error:
            raise _ReportRefused from error

    def _record(
        self, metrics: Metrics, checkpoint: Checkpoint | None = None, is_best: bool = False
    ) -> None:
        session, epoch = self.session, self.epoch + 1
        is_at_stop = epoch == session.job.stop
        size = 0
        if checkpoint is not None:
            size = session.save_state(lambda: checkpoint, epoch, force=is_best or is_at_stop)
        result = self._epoch_result(epoch, metrics, self._epoch_began)
        self._last = replace(result, checkpoint_bytes=size, starts_over=not self._is_resumable)
        can_pause = self._is_resumable and checkpoint is not None
        if can_pause and is_at_stop and epoch < session.context.epochs:
            self._is_paused = True
            raise Paused
        session.report(self._last)
        self._epoch_began = time.perf_counter()

    def _hold_back(self, metrics: Metrics) -> None:
        goal = self.session.goal
        self.session.recorder.warnings.add(
            f"Past {REPORTS_AN_EPOCH} times search.epochs reports, "
            f"a trial's best one in every {_THINNED_SECONDS:.0f} seconds is recorded"
        )
        best = min(
            [*self._unrecorded[:1], metrics],
            key=lambda each: goal.rank(each) if goal.metric in each else (math.inf, math.inf),
        )
        self._unrecorded = [best] if best is metrics else [best, metrics]
        if time.perf_counter() - self._epoch_began > _THINNED_SECONDS:
            self._record(self._unrecorded.pop(0))

    def _join_last_epoch(self, returned: object) -> EpochResult:
        """Add the return value to the last report. Where the two differ, one gets a prefix."""
        last, scores = self._last, self.session.scores
        epoch = max(1, last.epoch)
        metrics = dict(last.metrics)
        for name, value in scores.check(returned, epoch).items():
            if metrics.get(name, value) == value:
                metrics[name] = value
            elif self.returns_its_score:
                metrics |= {f"reported_{name}": metrics[name], name: value}
            else:
                metrics[f"returned_{name}"] = value
        scores.require_score(metrics)
        rest = self._epoch_result(epoch, metrics, self._epoch_began)
        return replace(
            rest,
            seconds=last.seconds + rest.seconds,
            steps=last.steps + rest.steps,
            checkpoint_bytes=last.checkpoint_bytes,
            starts_over=last.starts_over,
        )
