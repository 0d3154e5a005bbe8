"""What a worker does with a job. It needs no Ray: events go out, and the driver records them."""

import inspect
import math
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.adapters.recording import NeverScored, TrialError, TrialRecorder, finite
from tunekit.contract import REPORTS_AN_EPOCH, Job, Metrics
from tunekit.data.disk import disk_full_cause, is_full
from tunekit.engine import alarm, rendezvous
from tunekit.engine.checkpoints import Unreadable, load_checkpoint, save_checkpoint
from tunekit.engine.device import NoGpu, claim_gpu, is_out_of_memory, take_peak_share
from tunekit.engine.host_client import Send, Stopped
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_files import JobFiles
from tunekit.engine.process import end_job, restart_loader_workers, start_job
from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    TrialEvent,
    TrialIllustrated,
    TrialState,
    WinnerDelivered,
)
from tunekit.redaction import Redactor
from tunekit.spec.references import user_traceback
from tunekit.training.seeding import seed_everything

Report = list[TrialEvent]

_MAX_ERROR_LENGTH = 500


class OutOfDisk(JobEnded):
    """For the driver alone, which stops and does not record it."""


class CannotResume(JobEnded):
    """For the driver alone: the checkpoint that the job starts from is of no use."""


class _CutOff(BaseException):
    """Unwinds a function that reports without end."""


class _Refused(BaseException):
    """Carries the error in a function's report past the function's own handlers."""


def run_job(job: Job, assignment: JobConfig, send: Send[Report]) -> Report:
    """Send a report for each epoch but the last, and return the one that ends the job."""
    files = JobFiles(job, assignment)
    try:
        report = _Worker(job, assignment, files, send).run()
    except Stopped:
        report = []
    except BaseException as error:
        line = one_line(error, Redactor(assignment.env))
        report = [_ending(job, error, line, assignment.folder.path)]
        with suppress(OSError, ValueError):
            print(user_traceback(error), file=sys.stderr, flush=True)
    end_job(assignment)
    return files.with_final_news(report)


def _ending(job: Job, error: BaseException, line: str, folder: Path) -> TrialEvent:
    if isinstance(error, Unreadable):
        return CannotResume(trial=job.trial, state="failed", error=line)
    if (cause := disk_full_cause(error)) or is_full(folder):
        return OutOfDisk(trial=job.trial, state="failed", error=str(cause or line))
    if isinstance(ending := failure_event(job, line), JobEnded):
        hopeless = isinstance(error, NeverScored | NoGpu)
        return replace(ending, hopeless=hopeless, out_of_memory=is_out_of_memory(error))
    return ending


def failure_event(job: Job, error: str) -> TrialEvent:
    if job.kind == "deliver":
        return WinnerDelivered(trial=job.trial, epoch=job.start, error=error)
    if job.kind == "illustrate":
        return TrialIllustrated(trial=job.trial, epoch=job.start, error=error)
    return JobEnded(trial=job.trial, state="failed", error=error)


def one_line(error: BaseException, censor: Redactor) -> str:
    kind = "" if isinstance(error, TrialError) else f"{type(error).__name__}: "
    return (kind + " ".join(censor(str(error)).split())).removesuffix(": ")[:_MAX_ERROR_LENGTH]


class _Worker:
    def __init__(
        self, job: Job, assignment: JobConfig, files: JobFiles, send: Send[Report]
    ) -> None:
        self._job, self._assignment, self._files, self._send = job, assignment, files, send
        self._goal, self._folder = assignment.goal, assignment.folder
        self._factory = start_job(assignment, job.trial)
        context = assignment.context
        self._rank, self._has_gpu = context.rank, context.device_type == "cuda"
        self._recorder = TrialRecorder(None if self._rank else self._folder.pictures(job.trial))
        if self._has_gpu:
            claim_gpu(job.gpus if job.kind == "train" else 1)  # The closing jobs run alone.
        if assignment.meeting:
            rendezvous.join(assignment.meeting, self._rank, context.world_size, self._has_gpu)
        self._context = replace(
            context,
            trial=job.trial if job.rerun_of is None else job.rerun_of,
            seed=job.seed,
            folder=Path.cwd(),
            micro_batches=job.micro_batches,
            recorder=self._recorder,
        )
        self._best = self._reported_best = job.best

    def run(self) -> Report:
        seed_everything(self._job.seed)
        work = self._train if inspect.isclass(self._factory) else self._call_function
        kinds = {"train": work, "illustrate": self._illustrate, "deliver": self._deliver}
        try:
            with alarm.within(self._job.seconds):
                return kinds[self._job.kind]()
        except alarm.TimeIsUp:
            if self._reported_best is None and self._rank == 0:
                raise TrialError("it had no score when search.trial_timeout ran out") from None
            self._recorder.warnings.add("Trials that use up search.trial_timeout are pruned")
            return [replace(self._ended("pruned"), timed_out=True)]

    def _report(self, epoch: EpochFinished) -> None:
        with alarm.paused():
            self._send(self._files.with_news([epoch]))

    def _build(self) -> Any:
        restart_loader_workers()
        trainer = self._factory(dict(self._job.params), self._context)
        self._files.end_set_up()
        if self._job.start:
            trainer.load_state_dict(load_checkpoint(self._checkpoint(self._job.start)))
        return trainer

    def _train(self) -> Report:
        job, trainer, epoch = self._job, self._build(), self._job.start
        while True:
            began, best, epoch = time.perf_counter(), self._best, epoch + 1
            # With this, a trainer that draws from the global generators resumes exactly.
            seed_everything(job.seed, epoch, rank=self._rank)
            metrics = self._checked(trainer.step(), epoch)
            is_done = hasattr(trainer, "is_done") and trainer.is_done()
            complete = is_done or epoch == self._context.epochs
            if complete:
                self._require_score(metrics)
            ends = complete or epoch >= job.stop
            is_due = ends or self._best != best or epoch % self._assignment.checkpoint_every == 0
            size = 0
            if is_due and self._rank == 0:
                save_checkpoint(trainer.state_dict(), file := self._checkpoint(epoch))
                size = file.stat().st_size
            finished = replace(self._epoch_finished(epoch, metrics, began), checkpoint_bytes=size)
            if ends:
                return [finished, self._ended("complete" if complete else "paused")]
            self._report(finished)

    def _call_function(self) -> Report:
        """Each `context.report` is an epoch. The return value joins the last, or is the only."""
        last = EpochFinished(trial=self._job.trial, epoch=0, metrics={}, seconds=0)
        began = time.perf_counter()

        def report(reported: object) -> None:
            nonlocal last, began
            if last.epoch == REPORTS_AN_EPOCH * self._context.epochs:
                raise _CutOff
            self._files.end_set_up()
            epoch = last.epoch + 1
            try:
                last = self._epoch_finished(epoch, self._checked(reported, epoch), began)
            except TrialError as error:
                raise _Refused from error
            self._report(last)
            began = time.perf_counter()

        self._recorder.on_report = report
        context = [self._context] if self._assignment.trainer.wants_context() else []
        try:
            result, is_cut_off = self._factory(dict(self._job.params), *context), False
        except _CutOff:
            result, is_cut_off = None, True
        except _Refused as refusal:
            raise refusal.__cause__ or refusal from None
        self._files.end_set_up()
        epoch = max(1, last.epoch)
        returned = {
            f"returned_{name}" if last.metrics.get(name, value) != value else name: value
            for name, value in self._checked(result, epoch).items()
        }
        rest = self._epoch_finished(epoch, last.metrics | returned, began)
        self._require_score(rest.metrics)
        whole = replace(rest, seconds=last.seconds + rest.seconds, steps=last.steps + rest.steps)
        return [whole, replace(self._ended("complete"), cut_off=is_cut_off)]

    def _illustrate(self) -> Report:
        self._build().illustrate()
        return [TrialIllustrated(trial=self._job.trial, epoch=self._job.start)]

    def _deliver(self) -> Report:
        """Export comes first, so that mending a failed one never scores the test split twice."""
        can = {name for name in ("export", "test") if hasattr(self._factory, name)}
        trainer = self._build() if can and inspect.isclass(self._factory) else None
        with self._folder.replacing_winner() as folder:
            if trainer is not None and "export" in can:
                folder.mkdir()
                trainer.export(folder)
            result = trainer.test() if trainer is not None and "test" in can else None
            test = finite(self._recorder.numbers(result, self._goal.metric)) or None
            self._files.hand_over(folder)
        return [WinnerDelivered(trial=self._job.trial, epoch=self._job.start, test=test)]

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
