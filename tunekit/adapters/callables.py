"""The adapters for a class that meets the `Trainer` contract, and for a plain function."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from tunekit.adapters.base import Adapter, JobSession, TrainingResult
from tunekit.adapters.reporting import ReportingAdapter
from tunekit.training.seeding import seed_everything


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
            result = self._epoch_result(epoch, metrics, began)
            session.save_and_report(result, trainer.state_dict, is_best, is_last)
            if is_last:
                state: Literal["complete", "paused"] = "complete" if is_complete else "paused"
                return TrainingResult(last_epoch=None, state=state)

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
            trainer.load_state_dict(session.load_state())
        return trainer


def _disable_persistent_workers() -> None:
    """Have each epoch start a `DataLoader`'s workers anew, as the first after a pause does.

    Persistent workers would carry their generators on, and draw other numbers than new ones.
    """
    from torch.utils.data import DataLoader

    DataLoader.persistent_workers = property(lambda _: False, lambda *_: None)  # type: ignore


class FunctionAdapter(ReportingAdapter):
    """Calls a function of the parameters, which may also take the context to report through."""

    may_be_endless = True

    def __init__(
        self, session: JobSession, function: Callable[..., object], takes_context: bool
    ) -> None:
        super().__init__(session)
        self._function = function
        self._takes_context = takes_context

    def call(self) -> object:
        context = [self.session.context] if self._takes_context else []
        return self._function(dict(self.session.job.params), *context)
