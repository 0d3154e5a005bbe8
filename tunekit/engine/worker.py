"""What a worker does with a job. It needs no Ray: events go out, and the driver records them."""

import inspect
import math
import shutil
import sys
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tunekit.contract import Context, Goal, Job, Metrics
from tunekit.engine.checkpoints import load_checkpoint, save_checkpoint
from tunekit.engine.functions import FunctionRun
from tunekit.engine.process import enter_process, output_to, seed_everything
from tunekit.engine.recording import TrialError, TrialRecorder, as_metrics, finite
from tunekit.ledger.events import EpochFinished, JobEnded, TrialEvent, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.references import Reference, user_traceback

Report = list[TrialEvent]

_MAX_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What all jobs of a search have in common."""

    trainer: Reference
    goal: Goal
    context: Context
    """Without the trial's own number, seed and recorder."""
    folder: SearchFolder
    working_dir: Path
    threads: int
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


def run_job(job: Job, assignment: Assignment) -> Generator[Report, None, None]:
    """A report for each epoch. The last always ends with `JobEnded` or `WinnerDelivered`."""
    with output_to(assignment.folder.output(job.trial)):
        try:
            for report in _Worker(job, assignment).run():
                sys.stdout.flush()
                yield report
            return
        except GeneratorExit:
            raise
        except BaseException as error:
            print(user_traceback(error), file=sys.stderr, flush=True)
            kind = "" if isinstance(error, TrialError) else f"{type(error).__name__}: "
            message = (kind + " ".join(str(error).split())).removesuffix(": ")[:_MAX_ERROR_LENGTH]
    if job.kind == "deliver":
        yield [WinnerDelivered(trial=job.trial, epoch=job.start, error=message)]
    else:
        yield [JobEnded(trial=job.trial, state="failed", error=message)]


class _Worker:
    def __init__(self, job: Job, assignment: Assignment) -> None:
        self._job, self._goal, self._folder = job, assignment.goal, assignment.folder
        self._reference = assignment.trainer
        self._factory = enter_process(
            assignment.trainer, assignment.working_dir, assignment.env, assignment.threads
        )
        self._is_class: bool = inspect.isclass(self._factory)
        self._recorder = TrialRecorder(assignment.folder.pictures(job.trial))
        self._context = replace(
            assignment.context, trial=job.trial, seed=job.seed, recorder=self._recorder
        )
        self._scored = job.best is not None

    def run(self) -> Iterator[Report]:
        seed_everything(self._job.seed)
        if not self._is_class:
            return self._call_function()
        trainer = self._factory(dict(self._job.params), self._context)
        if self._job.start:
            trainer.load_state_dict(load_checkpoint(self._checkpoint(self._job.start)))
        return self._deliver(trainer) if self._job.kind == "deliver" else self._train(trainer)

    def _train(self, trainer: Any) -> Iterator[Report]:
        job = self._job
        for epoch in range(job.start + 1, job.stop + 1):
            began = time.perf_counter()
            # With this, a trainer that draws from the global generators resumes exactly.
            seed_everything(job.seed, epoch)
            metrics = self._checked(trainer.step(), epoch)
            if epoch == self._context.epochs:
                self._require_score(metrics)
            save_checkpoint(trainer.state_dict(), self._checkpoint(epoch), epoch == job.start + 1)
            report: Report = [self._epoch_finished(epoch, metrics, began)]
            if epoch == job.stop:
                done = epoch == self._context.epochs
                report.append(JobEnded(trial=job.trial, state="complete" if done else "paused"))
            yield report

    def _call_function(self) -> Iterator[Report]:
        """Each `context.report` is an epoch. The return value joins the last, or is the only."""
        arguments = [dict(self._job.params), self._context][: 1 + self._reference.accepts(2)]
        ended = JobEnded(trial=self._job.trial, state="complete")
        last = EpochFinished(trial=self._job.trial, epoch=0, metrics={}, seconds=0)
        with closing(FunctionRun(self._factory, arguments)) as run:
            self._recorder.on_report = run.report
            began = time.perf_counter()
            for reported in run:
                if last.epoch == self._context.epochs:
                    break
                epoch = last.epoch + 1
                last = self._epoch_finished(epoch, self._checked(reported, epoch), began)
                if epoch < self._context.epochs:
                    yield [last]
                began = time.perf_counter()
        epoch = max(1, last.epoch)
        rest = self._epoch_finished(epoch, last.metrics | self._checked(run.returned, epoch), began)
        self._require_score(rest.metrics)
        steps, pictures = last.steps + rest.steps, last.pictures + rest.pictures
        seconds = last.seconds + rest.seconds
        yield [replace(rest, seconds=seconds, steps=steps, pictures=pictures), ended]

    def _deliver(self, trainer: Any) -> Iterator[Report]:
        # Export comes first, so that mending a failed one never scores the test split twice.
        shutil.rmtree(self._folder.winner, ignore_errors=True)
        if hasattr(trainer, "export"):
            self._folder.winner.mkdir()
            trainer.export(self._folder.winner)
        result = trainer.test() if hasattr(trainer, "test") else None
        test = finite(as_metrics(result, self._goal.metric)) or None
        yield [WinnerDelivered(trial=self._job.trial, epoch=self._job.start, test=test)]

    def _checked(self, result: object, epoch: int) -> Metrics:
        metric = self._goal.metric
        metrics = as_metrics(result, metric)
        if not math.isfinite(metrics.get(metric, 0)):
            raise TrialError(f"{metric} became {metrics[metric]} in epoch {epoch}")
        self._scored |= metric in metrics
        return finite(metrics)

    def _require_score(self, metrics: Metrics) -> None:
        if not self._scored:
            found = f"it has {', '.join(metrics)}" if metrics else "it is empty"
            raise TrialError(f"the result lacks search.metric, '{self._goal.metric}'; {found}")

    def _epoch_finished(self, epoch: int, metrics: Metrics, began: float) -> EpochFinished:
        steps, pictures = self._recorder.drain()
        return EpochFinished(
            trial=self._job.trial,
            epoch=epoch,
            metrics=metrics,
            seconds=round(time.perf_counter() - began, 4),
            steps=steps,
            pictures=pictures,
        )

    def _checkpoint(self, epoch: int) -> Path:
        return self._folder.checkpoint(self._job.trial, epoch)
