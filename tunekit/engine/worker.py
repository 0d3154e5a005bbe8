"""What a worker does with a job. It needs no Ray: events go out, and the driver records them."""

import inspect
import math
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.contract import Job, Metrics
from tunekit.data.room import is_full, lack_of_room
from tunekit.engine.alarm import TimeIsUp, within
from tunekit.engine.assignment import Assignment
from tunekit.engine.checkpoints import Unreadable, load_checkpoint, save_checkpoint
from tunekit.engine.device import claim_gpu, is_out_of_memory, take_peak_share
from tunekit.engine.functions import FunctionRun
from tunekit.engine.process import output_to
from tunekit.engine.recording import NeverScored, TrialError, TrialRecorder, finite
from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    TrialEvent,
    TrialIllustrated,
    TrialState,
    WinnerDelivered,
)
from tunekit.redaction import Censor
from tunekit.spec.references import user_traceback
from tunekit.training.seeding import seed_everything

Report = list[TrialEvent]

_MAX_ERROR_LENGTH = 500
_NO_GPU = "A trial was given a GPU that torch cannot see, so it trains on the CPU"
_CUT_SHORT = (
    "The function was stopped after {} reports, which is search.epochs. "
    "Raise that, or loop over context.epochs"
)


class OutOfRoom(JobEnded):
    """For the driver alone, which stops and does not record it."""


class CannotResume(JobEnded):
    """For the driver alone: the checkpoint that the job starts from is of no use."""


def run_job(job: Job, assignment: Assignment) -> Generator[Report, None, None]:
    """A report for each epoch. The last always ends with the event that ends such a job."""
    output, censor, censored = assignment.folder.output(job.trial), Censor(assignment.env), 0
    with ExitStack() as stack:
        try:
            stack.enter_context(output_to(output))
            for report in _Worker(job, assignment).run():
                sys.stdout.flush()
                censored = censor.rewrite(output, censored)
                yield report
            return
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = _ending(job, error, one_line(error, censor), assignment.folder.path)
            with suppress(OSError):
                print(user_traceback(error), file=sys.stderr, flush=True)
    with suppress(OSError):
        censor.rewrite(output, censored)
    yield [ending]


def _ending(job: Job, error: BaseException, line: str, folder: Path) -> TrialEvent:
    if isinstance(error, Unreadable):
        return CannotResume(trial=job.trial, state="failed", error=line)
    if (cause := lack_of_room(error)) or is_full(folder):
        return OutOfRoom(trial=job.trial, state="failed", error=str(cause or line))
    if isinstance(ending := failure_of(job, line), JobEnded):
        hopeless = isinstance(error, NeverScored)
        return replace(ending, hopeless=hopeless, out_of_memory=is_out_of_memory(error))
    return ending


def failure_of(job: Job, error: str) -> TrialEvent:
    if job.kind == "deliver":
        return WinnerDelivered(trial=job.trial, epoch=job.start, error=error)
    if job.kind == "illustrate":
        return TrialIllustrated(trial=job.trial, epoch=job.start, error=error)
    return JobEnded(trial=job.trial, state="failed", error=error)


def one_line(error: BaseException, censor: Censor) -> str:
    kind = "" if isinstance(error, TrialError) else f"{type(error).__name__}: "
    return (kind + " ".join(censor(str(error)).split())).removesuffix(": ")[:_MAX_ERROR_LENGTH]


class _Worker:
    def __init__(self, job: Job, assignment: Assignment) -> None:
        self._job, self._assignment = job, assignment
        self._goal, self._folder = assignment.goal, assignment.folder
        self._factory = assignment.enter()
        self._rank, wants_gpu = assignment.context.rank, assignment.context.device_type == "cuda"
        self._recorder = TrialRecorder(None if self._rank else self._folder.pictures(job.trial))
        # The jobs that close a search run alone.
        self._has_gpu = wants_gpu and claim_gpu(job.gpus if job.kind == "train" else 1)
        if wants_gpu and not self._has_gpu:
            self._recorder.warnings.add(_NO_GPU)
        self._context = replace(
            assignment.context,
            trial=job.trial if job.rerun_of is None else job.rerun_of,
            seed=job.seed,
            device_type="cuda" if self._has_gpu else "cpu",
            micro_batches=job.micro_batches,
            recorder=self._recorder,
        )
        self._best = self._reported_best = job.best

    def run(self) -> Iterator[Report]:
        seed_everything(self._job.seed)
        reports = self._use_class() if inspect.isclass(self._factory) else self._call_function()
        try:
            yield from within(self._job.seconds, reports)
        except TimeIsUp:
            if self._reported_best is None and self._rank == 0:
                raise TrialError("it had no score when search.trial_timeout ran out") from None
            self._recorder.warnings.add("Trials that use up search.trial_timeout are pruned")
            yield [replace(self._ended("pruned"), timed_out=True)]

    def _use_class(self) -> Iterator[Report]:
        trainer = self._factory(dict(self._job.params), self._context)
        if self._job.start:
            trainer.load_state_dict(load_checkpoint(self._checkpoint(self._job.start)))
        kinds = {"train": self._train, "illustrate": self._illustrate, "deliver": self._deliver}
        yield from kinds[self._job.kind](trainer)

    def _train(self, trainer: Any) -> Iterator[Report]:
        job, verified = self._job, False
        for epoch in range(job.start + 1, job.stop + 1):
            began, best = time.perf_counter(), self._best
            # With this, a trainer that draws from the global generators resumes exactly.
            seed_everything(job.seed, epoch, rank=self._rank)
            metrics = self._checked(trainer.step(), epoch)
            is_done = hasattr(trainer, "is_done") and trainer.is_done()
            complete = is_done or epoch == self._context.epochs
            if complete:
                self._require_score(metrics)
            ends = complete or epoch == job.stop
            is_due = ends or self._best != best or epoch % self._assignment.checkpoint_every == 0
            size = 0
            if is_due and self._rank == 0:
                save_checkpoint(trainer.state_dict(), file := self._checkpoint(epoch), not verified)
                size, verified = file.stat().st_size, True
            finished = replace(self._epoch_finished(epoch, metrics, began), checkpoint_bytes=size)
            if ends:
                yield [finished, self._ended("complete" if complete else "paused")]
                return
            yield [finished]

    def _call_function(self) -> Iterator[Report]:
        """Each `context.report` is an epoch. The return value joins the last, or is the only."""
        arguments: list[Any] = [dict(self._job.params)]
        arguments += [self._context] if self._assignment.trainer.wants_context() else []
        last = EpochFinished(trial=self._job.trial, epoch=0, metrics={}, seconds=0)
        with closing(FunctionRun(self._factory, arguments)) as run:
            self._recorder.on_report = run.report
            began = time.perf_counter()
            for reported in run:
                if last.epoch == self._context.epochs:
                    self._recorder.warnings.add(_CUT_SHORT.format(last.epoch))
                    break
                epoch = last.epoch + 1
                last = self._epoch_finished(epoch, self._checked(reported, epoch), began)
                if epoch < self._context.epochs:
                    yield [last]
                began = time.perf_counter()
        epoch = max(1, last.epoch)
        returned = {
            f"returned_{name}" if last.metrics.get(name, value) != value else name: value
            for name, value in self._checked(run.returned, epoch).items()
        }
        rest = self._epoch_finished(epoch, last.metrics | returned, began)
        self._require_score(rest.metrics)
        whole = replace(rest, seconds=last.seconds + rest.seconds, steps=last.steps + rest.steps)
        yield [whole, self._ended("complete")]

    def _illustrate(self, trainer: Any) -> Iterator[Report]:
        trainer.illustrate()
        yield [TrialIllustrated(trial=self._job.trial, epoch=self._job.start)]

    def _deliver(self, trainer: Any) -> Iterator[Report]:
        # Export comes first, so that mending a failed one never scores the test split twice.
        with self._folder.replacing_winner() as folder:
            if hasattr(trainer, "export"):
                folder.mkdir()
                trainer.export(folder)
        result = trainer.test() if hasattr(trainer, "test") else None
        test = finite(self._recorder.numbers(result, self._goal.metric)) or None
        yield [WinnerDelivered(trial=self._job.trial, epoch=self._job.start, test=test)]

    def _checked(self, result: object, epoch: int) -> Metrics:
        metrics = self._recorder.numbers(result, self._goal.metric)
        if (score := metrics.get(self._goal.metric)) is not None:
            if not math.isfinite(score):
                raise TrialError(f"{self._goal.metric} became {score} in epoch {epoch}")
            if missing := [name for name in self._goal.metrics if name not in finite(metrics)]:
                raise NeverScored(
                    f"the result lacks '{missing[0]}', which an objective or a constraint needs "
                    f"in each evaluated epoch; it has {', '.join(finite(metrics))}"
                )
            self._best = min(filter(None, [self._best, self._goal.rank(metrics)]))
        return finite(metrics)

    def _require_score(self, metrics: Metrics) -> None:
        if self._best is None and self._rank == 0:
            found = f"it has {', '.join(metrics)}" if metrics else "it is empty"
            raise NeverScored(f"the result lacks search.metric, '{self._goal.metric}'; {found}")

    def _epoch_finished(self, epoch: int, metrics: Metrics, began: float) -> EpochFinished:
        self._reported_best = self._best
        return EpochFinished(
            trial=self._job.trial,
            epoch=epoch,
            metrics=metrics,
            seconds=round(time.perf_counter() - began, 4),
            steps=self._recorder.take_steps(),
            node=self._assignment.node,
            gpu_share=take_peak_share() if self._has_gpu else None,
        )

    def _ended(self, state: TrialState) -> JobEnded:
        warnings = sorted(self._recorder.warnings)
        return JobEnded(trial=self._job.trial, state=state, warnings=warnings)

    def _checkpoint(self, epoch: int) -> Path:
        return self._folder.checkpoint(self._job.trial, epoch)
