"""Runs one job in the job's own process, and turns what comes of it into events.

It needs no Ray: events go out, and the driver records them.
"""

import json
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.adapters.base import Adapter, EpochResult
from tunekit.adapters.recording import NeverScored, ScoreTracker, TrialError, TrialRecorder, finite
from tunekit.adapters.registry import adapter_for
from tunekit.contract import Checkpoint, Job, JobStopped
from tunekit.data.disk import disk_full_cause, is_full
from tunekit.engine import rendezvous
from tunekit.engine.checkpointer import Checkpointer
from tunekit.engine.checkpoints import UnreadableCheckpoint, export_checkpoint, load_checkpoint
from tunekit.engine.device import NoGpu, claim_gpu, is_out_of_memory, take_peak_share
from tunekit.engine.host_client import Send
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_files import JobFiles
from tunekit.engine.process import TimeIsUp, end_job, start_job, time_limit, time_limit_paused
from tunekit.engine.usage import UsageMeter
from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    ParametersSuggested,
    TrialEvent,
    TrialIllustrated,
    TrialState,
    WinnerDelivered,
)
from tunekit.redaction import Redactor
from tunekit.spec.references import user_traceback
from tunekit.training.seeding import seed_everything

Report = list[TrialEvent]
"""The events that a job sends at one time."""

_MAX_ERROR_LENGTH = 500


class OutOfDisk(JobEnded):
    """A job ended because the disk is full. The driver stops, and does not record this."""


class CannotResume(JobEnded):
    """The checkpoint that a job starts from is of no use. The driver does not record this."""


def run_job(job: Job, config: JobConfig, send: Send[Report]) -> Report:
    """Send reports of the job's epochs, and return the one that ends the job.

    Whatever the trainer raises becomes an event, and its traceback goes to the job's output.
    """
    files = JobFiles(job, config)
    worker = None
    try:
        worker = _Worker(job, config, files, send)
        report = worker.run()
    except JobStopped:
        report = []
    except BaseException as error:
        report = [_event_for_error(job, error, config)]
        with suppress(OSError, ValueError):
            told = error if isinstance(error, TrialError) else user_traceback(error)
            print(told, file=sys.stderr, flush=True)
        if worker:
            with suppress(Exception):  # Epochs that cannot be saved are left out of the ledger.
                report = [*worker.checkpointer.take(), *report]
    if worker and report:
        report = [*worker.take_suggestions(), *report]
    end_job(config)
    return files.annotate_last(report)


def failure_event(job: Job, error: str) -> TrialEvent:
    """Return the event that records the failure of this kind of job."""
    if job.kind == "deliver":
        return WinnerDelivered(trial=job.trial, epoch=job.start, error=error)
    if job.kind == "illustrate":
        return TrialIllustrated(trial=job.trial, epoch=job.start, error=error)
    return JobEnded(trial=job.trial, state="failed", error=error)


def summarize_error(error: BaseException, redact: Redactor) -> str:
    """Return an error's type and message as one short line without secrets."""
    kind = "" if isinstance(error, TrialError) else f"{type(error).__name__}: "
    message = " ".join(redact(str(error)).split())
    return (kind + message).removesuffix(": ")[:_MAX_ERROR_LENGTH]


def _event_for_error(job: Job, error: BaseException, config: JobConfig) -> TrialEvent:
    summary = summarize_error(error, Redactor(config.env))
    if isinstance(error, UnreadableCheckpoint):
        return CannotResume(trial=job.trial, state="failed", error=summary)
    if (cause := disk_full_cause(error)) or is_full(config.folder.path):
        return OutOfDisk(trial=job.trial, state="failed", error=str(cause or summary))
    event = failure_event(job, summary)
    if isinstance(event, JobEnded):
        hopeless = isinstance(error, NeverScored | NoGpu)
        can_shrink = config.uses_torch and is_out_of_memory(error)
        return replace(event, hopeless=hopeless, out_of_memory=can_shrink)
    return event


class _Worker:
    """Sets the process up for a job, and is the `JobSession` of the adapter that runs it."""

    def __init__(self, job: Job, config: JobConfig, files: JobFiles, send: Send[Report]) -> None:
        self.job = job
        self.goal = config.goal
        self._config = config
        self._files = files
        self._send = send
        self._usage = UsageMeter()
        self._trainer = start_job(config, job.trial)
        context = config.context
        self._is_first_rank = context.rank == 0
        self._has_gpu = context.device_type == "cuda" and config.uses_torch
        if self._has_gpu:
            claim_gpu(job.gpus if job.kind == "train" else 1)  # The closing jobs run alone.
        if config.rendezvous:
            rendezvous.join(config.rendezvous, context.rank, context.world_size, self._has_gpu)
        pictures = config.folder.pictures(job.trial) if self._is_first_rank else None
        self.recorder = TrialRecorder(pictures)
        self.scores = ScoreTracker(config.goal, self.recorder, job.best, self._is_first_rank)
        self.context = replace(
            context,
            trial=job.trial if job.rerun_of is None else job.rerun_of,
            seed=job.seed,
            folder=Path.cwd(),
            micro_batches=job.micro_batches,
            runners_up=job.runners_up,
            recorder=self.recorder,
        )
        self.checkpointer = Checkpointer(job.trial, config)
        self._has_reported_a_score = job.best is not None

    def run(self) -> Report:
        seed_everything(self.job.seed)
        adapter = adapter_for(self._config.adapter, self._trainer, self._config.trainer, self)
        kinds = {"train": self._train, "illustrate": self._illustrate, "deliver": self._deliver}
        try:
            with time_limit(self.job.seconds):
                ending = kinds[self.job.kind](adapter)
        except TimeIsUp:
            if self._is_first_rank and not self._has_reported_a_score:
                raise TrialError("it had no score when search.trial_timeout ran out") from None
            self.recorder.warnings.add("Trials that use up search.trial_timeout are pruned")
            ending = [replace(self._job_ended("pruned"), timed_out=True)]
        return [*self.checkpointer.take(), *ending]

    def end_set_up(self) -> None:
        self._files.end_set_up()

    def report(self, result: EpochResult) -> None:
        with time_limit_paused():
            self._has_reported_a_score = self.scores.best is not None
            events = [*self.take_suggestions(), self._epoch_finished(result)]
            self._send(self._files.annotate(events))

    def save_and_report(
        self, result: EpochResult, state: Callable[[], Checkpoint], is_best: bool, is_last: bool
    ) -> None:
        is_ready = self.checkpointer.add(self._epoch_finished(result), state, is_best, is_last)
        self._has_reported_a_score = self.scores.best is not None
        if is_ready and not is_last:
            with time_limit_paused(), self.checkpointer.reporting():
                self._send(self._files.annotate([*self.checkpointer.take()]))

    def take_suggestions(self) -> Report:
        """Return an event if an Optuna objective has asked for or set anything since the last."""
        news, self.recorder.suggestions = self.recorder.suggestions, None
        if news is None:
            return []
        attrs = json.loads(Redactor(self._config.env)(json.dumps(news.user_attrs)))
        fields = {"params": dict(news.params), "ranges": dict(news.ranges), "user_attrs": attrs}
        return [ParametersSuggested(trial=self.job.trial, **fields)]

    def save_state(self, state: Callable[[], Checkpoint], epoch: int, force: bool) -> int:
        return self.checkpointer.save(state, epoch, force)

    def load_state(self) -> dict[str, Any] | Path:
        folder = self._config.folder
        return load_checkpoint(self._checkpoint(), unpack_to=folder.unpacked(self.job.trial))

    def standing_in_for_tune(self, stand_in: object) -> AbstractContextManager[object]:
        from tunekit.engine.ray.compat import as_tune_session  # It loads Ray.

        return as_tune_session(stand_in)

    def checkpoint_bytes(self) -> int:
        return self._checkpoint().stat().st_size

    def export_checkpoint(self, folder: Path) -> None:
        export_checkpoint(self._checkpoint(), folder)

    def _checkpoint(self) -> Path:
        return self._config.folder.checkpoint(self.job.trial, self.job.checkpoint_epoch)

    def _train(self, adapter: Adapter) -> Report:
        try:
            result = adapter.train()
        finally:
            shutil.rmtree(self._config.folder.unpacked(self.job.trial), ignore_errors=True)
        ended = replace(self._job_ended(result.state), cut_off=result.is_cut_off)
        return [self._epoch_finished(result.last_epoch), ended] if result.last_epoch else [ended]

    def _illustrate(self, adapter: Adapter) -> Report:
        with self._files.keeping_logs():
            adapter.illustrate()
        return [TrialIllustrated(trial=self.job.trial, epoch=self.job.start)]

    def _deliver(self, adapter: Adapter) -> Report:
        """Export and test the winner.

        The export comes first, so that mending a failed one never scores the test split twice.
        """
        with self._config.folder.replacing_winner() as folder:
            with self._files.keeping_logs():
                adapter.export(folder)
                test = finite(self.recorder.to_metrics(adapter.test(), self._config.goal.metric))
            self._files.copy_to_winner(folder)
        return [WinnerDelivered(trial=self.job.trial, epoch=self.job.start, test=test or None)]

    def _epoch_finished(self, result: EpochResult) -> EpochFinished:
        return EpochFinished(
            trial=self.job.trial,
            epoch=result.epoch,
            metrics=result.metrics,
            seconds=result.seconds,
            steps=result.steps,
            checkpoint_bytes=result.checkpoint_bytes,
            starts_over=result.starts_over,
            node=self._config.node,
            usage=self._usage.take(),
            gpu_share=take_peak_share() if self._has_gpu else None,
        )

    def _job_ended(self, state: TrialState) -> JobEnded:
        return JobEnded(trial=self.job.trial, state=state, warnings=sorted(self.recorder.warnings))
