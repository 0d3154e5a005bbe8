"""The adapters for a class that meets the `Trainer` contract, and for a plain function."""

import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.adapters.base import Adapter, EpochResult, JobSession, TrainingResult
from tunekit.adapters.recording import TrialError
from tunekit.contract import REPORTS_AN_EPOCH
from tunekit.spec.references import Reference
from tunekit.training.seeding import seed_everything


def adapter_for(trainer: Any, reference: Reference, session: JobSession) -> Adapter:
    """Return the adapter for `trainer`, which is the class or function that `reference` names."""
    if inspect.isclass(trainer):
        return ClassAdapter(session, trainer)
    return FunctionAdapter(session, trainer, reference.wants_context())


class ClassAdapter(Adapter):
    """Steps a trainer an epoch at a time, and saves and restores its state."""

    def __init__(self, session: JobSession, trainer_class: Any) -> None:
        super().__init__(session)
        self._trainer_class = trainer_class
        self._restored: Any = None

    def train(self) -> TrainingResult:
        session, job, scores = self.session, self.session.job, self.session.scores
        trainer = self._build()
        epoch = job.start
        while True:
            epoch += 1
            began = time.perf_counter()
            earlier_best = scores.best
            # With this, a trainer that draws from the global generators resumes exactly.
            seed_everything(job.seed, epoch, rank=session.context.rank)
            metrics = scores.check(trainer.step(), epoch)
            is_done = hasattr(trainer, "is_done") and trainer.is_done()
            is_complete = is_done or epoch == session.context.epochs
            if is_complete:
                scores.require_score(metrics)
            is_last = is_complete or epoch >= job.stop
            is_best = scores.best != earlier_best
            size = session.save_state(trainer.state_dict, epoch, force=is_last or is_best)
            result = replace(self._epoch_result(epoch, metrics, began), checkpoint_bytes=size)
            if is_last:
                return TrainingResult(last_epoch=result, is_complete=is_complete)
            session.report(result)

    def illustrate(self) -> None:
        self._build().illustrate()

    def export(self, folder: Path) -> None:
        if hasattr(self._trainer_class, "export"):
            trainer = self._winner()
            folder.mkdir()
            trainer.export(folder)

    def test(self) -> object:
        return self._winner().test() if hasattr(self._trainer_class, "test") else None

    def _winner(self) -> Any:
        if self._restored is None:
            self._restored = self._build()
        return self._restored

    def _build(self) -> Any:
        """Return a trainer as it stood at the epoch that the job starts from."""
        session, job = self.session, self.session.job
        _disable_persistent_workers()
        trainer = self._trainer_class(dict(job.params), session.context)
        session.end_set_up()
        if job.start:
            trainer.load_state_dict(session.load_state(job.start))
        return trainer


def _disable_persistent_workers() -> None:
    """Have each epoch start a `DataLoader`'s workers anew, as the first after a pause does.

    Persistent workers would carry their generators on, and draw other numbers than new ones.
    """
    from torch.utils.data import DataLoader

    DataLoader.persistent_workers = property(lambda _: False, lambda *_: None)  # type: ignore


class _CutOff(BaseException):
    """Unwinds a function that reports without end."""


class _ReportRefused(BaseException):
    """Carries the error in a function's report past the function's own handlers."""


class FunctionAdapter(Adapter):
    """Calls a function once, and takes each `context.report` for an epoch.

    The return value joins the last epoch, or is the only one.
    """

    def __init__(
        self, session: JobSession, function: Callable[..., object], takes_context: bool
    ) -> None:
        super().__init__(session)
        self._function = function
        self._takes_context = takes_context
        self._last = EpochResult(epoch=0, metrics={}, seconds=0)
        self._epoch_began = time.perf_counter()

    def train(self) -> TrainingResult:
        session = self.session
        session.recorder.on_report = self._report
        context = [session.context] if self._takes_context else []
        returned, is_cut_off = None, False
        self._epoch_began = time.perf_counter()
        try:
            returned = self._function(dict(session.job.params), *context)
        except _CutOff:
            is_cut_off = True
        except _ReportRefused as refusal:
            raise refusal.__cause__ or refusal from None
        session.end_set_up()
        last_epoch = self._join_last_epoch(returned)
        return TrainingResult(last_epoch=last_epoch, is_complete=True, is_cut_off=is_cut_off)

    def _report(self, reported: object) -> None:
        session = self.session
        if self._last.epoch == REPORTS_AN_EPOCH * session.context.epochs:
            raise _CutOff
        session.end_set_up()
        epoch = self._last.epoch + 1
        try:
            metrics = session.scores.check(reported, epoch)
        except TrialError as error:
            raise _ReportRefused from error
        self._last = self._epoch_result(epoch, metrics, self._epoch_began)
        session.report(self._last)
        self._epoch_began = time.perf_counter()

    def _join_last_epoch(self, returned: object) -> EpochResult:
        """Add the return value to the last report. One that contradicts it gets a prefix."""
        last, scores = self._last, self.session.scores
        epoch = max(1, last.epoch)
        metrics = dict(last.metrics)
        for name, value in scores.check(returned, epoch).items():
            is_new_value = last.metrics.get(name, value) != value
            metrics[f"returned_{name}" if is_new_value else name] = value
        scores.require_score(metrics)
        rest = self._epoch_result(epoch, metrics, self._epoch_began)
        return replace(rest, seconds=last.seconds + rest.seconds, steps=last.steps + rest.steps)
