"""Tries a trainer briefly, to learn whether it works and what it costs.

`run_probe` runs each of the other public functions in a job's process.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from tunekit.contract import Job, JobStopped, Metrics
from tunekit.engine.checkpoints import load_checkpoint, save_checkpoint
from tunekit.engine.device import NoGpu, claim_gpu
from tunekit.engine.host_client import HostClient, ProcessLost, Request
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import PROCESS_DIED
from tunekit.engine.process import start_job
from tunekit.engine.worker import Report, run_job
from tunekit.errors import TunekitError
from tunekit.ledger.events import EpochFinished, JobEnded
from tunekit.progress import timed
from tunekit.redaction import Redactor
from tunekit.spec.references import user_traceback
from tunekit.training.settings import SharedSettings

if TYPE_CHECKING:
    from tunekit.training.probes import Overfit, RangeTest
    from tunekit.training.trainer import BuiltInTrainer

Params = dict[str, Any]
T = TypeVar("T")

_SHORT_TRIAL_SAMPLES = 128
_SEE_THE_OUTPUT = "the trainer failed"
"""The error of a probe whose traceback is in the job's output."""
_OUTPUT_LINES = 40


class DryRunFailed(TunekitError):
    """The trainer failed when it was tried. The message says how."""


@dataclass(frozen=True)
class Cost:
    """What one kind of trial costs."""

    epoch: float
    """The seconds of one epoch, with its checkpoint."""
    job: float
    """The seconds in which a job builds the trainer and loads its state."""
    memory: int
    """The bytes that its process and the one that it was forked from share with no other."""
    device_memory: int
    """The most bytes that it reserves on the GPU."""
    shared_seconds: float = 0
    """The time to compute what all trials of its kind then find in the cache."""
    shared_bytes: int = 0
    """The size of what they find there."""


def run_probe(
    host: HostClient,
    probe: Callable[[JobConfig, Params], T],
    config: JobConfig,
    params: Params,
) -> T:
    """Return what `probe` gives in a job's process. Raises `DryRunFailed` if it fails."""
    try:
        [(result, error)] = host.run(
            Request(partial(_catching_errors, probe, params), config, trial=0)
        )
    except ProcessLost:
        raise DryRunFailed(f"the trainer was tried, and {PROCESS_DIED}") from None
    if error == _SEE_THE_OUTPUT:
        output = config.folder.end_of_output(0)
        error = "the trainer failed:\n" + "\n".join(output.splitlines()[-_OUTPUT_LINES:])
    if error:
        raise DryRunFailed(Redactor(config.env)(error))
    return result


def _catching_errors(
    probe: Callable[[JobConfig, Params], Any], params: Params, config: JobConfig, _: object
) -> tuple[Any, str | None]:
    try:
        return probe(config, params), None
    except (TunekitError, NoGpu) as error:
        return None, str(error)
    except (Exception, SystemExit) as error:
        return None, f"the trainer raised:\n{user_traceback(error).rstrip()}"


def load_trainer(config: JobConfig, _: Params) -> None:
    """Do nothing but the trainer's imports."""
    start_job(config, trial=0)


def overfit_one_batch(config: JobConfig, params: Params) -> "Overfit":
    """Train a built-in task on one batch, and return how far its loss fell."""
    from tunekit.training.probes import OVERFIT_SAMPLES, overfit

    return overfit(_build(config, params, OVERFIT_SAMPLES).loop)


def sweep_rates(config: JobConfig, params: Params) -> "RangeTest":
    """Train a built-in task at a rising learning rate, and return the losses."""
    from tunekit.training.probes import RANGE_STEPS, range_test

    params = params | {"lr": params["lr"] or 1.0}
    samples = RANGE_STEPS * params["batch_size"] * params["accumulate"]
    return range_test(_build(config, params, samples).loop)


def short_trial(config: JobConfig, params: Params) -> tuple[Metrics, Mapping[str, int]]:
    """Return the metrics after one epoch on a few samples, and the sizes of the whole splits."""
    one_epoch = replace(config, context=replace(config.context, epochs=1))
    trainer = _build(one_epoch, params, _SHORT_TRIAL_SAMPLES)
    return trainer.step(), trainer.sizes


def time_loop(config: JobConfig, params: Params) -> Cost:
    """Time a few steps of a built-in task, and return what a trial would cost."""
    from tunekit.training.probes import time_trainer

    context = config.context
    file = config.folder.checkpoint(0, 1)
    shared = SharedSettings.model_validate(context.settings, extra="ignore")
    timing = time_trainer(partial(_build, config), params, shared, context.cache)
    saving, _ = timed(lambda: save_checkpoint(timing.trainer.state_dict(), file))
    loading, _ = timed(lambda: timing.trainer.load_state_dict(load_checkpoint(file)))
    return Cost(
        timing.epoch + saving,
        timing.building + loading,
        *_memory_bytes(),
        shared_seconds=timing.caching,
        shared_bytes=timing.cached_bytes,
    )


def export_checkpoint(checkpoint: Path, folder: Path, config: JobConfig, params: Params) -> None:
    """Export a built-in task's model as `checkpoint` has it into the new `folder`, untested."""
    trainer: Any = _build(config, params, samples=None)
    trainer.load_state_dict(load_checkpoint(checkpoint))
    folder.mkdir()
    trainer.export(folder)


def first_epoch(config: JobConfig, params: Params) -> tuple[EpochFinished, Cost]:
    """Run one's own trainer for an epoch, as a trial would, and return that and its cost."""
    seconds, events = timed(lambda: _first_report(config, params, start=0))
    epoch = next(event for event in events if isinstance(event, EpochFinished))
    return epoch, Cost(epoch.seconds, max(0, seconds - epoch.seconds), *_memory_bytes())


def second_epoch(config: JobConfig, params: Params) -> None:
    """Go on from what `first_epoch` saved, if anything."""
    if config.folder.checkpoint(0, 1).exists() and config.context.epochs > 1:
        _first_report(config, params, start=1)


def _first_report(config: JobConfig, params: Params, start: int) -> Report:
    job = Job(trial=0, params=params, seed=config.context.seed, start=start, stop=start + 1)
    events: Report = []

    def stop(report: Report) -> None:
        events.extend(report)
        raise JobStopped

    last = run_job(job, config, stop)
    if any(isinstance(event, JobEnded) and event.error for event in last):
        raise DryRunFailed(_SEE_THE_OUTPUT)
    return events + last


def _build(config: JobConfig, params: Params, samples: int | None) -> "BuiltInTrainer":
    settings = dict(config.context.settings)
    if samples:
        settings |= {"epoch_size": None, "sample_limit": samples}
    trainer = start_job(config, trial=0)
    if config.context.device_type == "cuda":
        claim_gpu(1)
    return trainer(params, replace(config.context, settings=settings, folder=Path.cwd()))


def _memory_bytes() -> tuple[int, int]:
    """Return the `memory` and `device_memory` of a `Cost`."""
    import torch

    on_device = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0
    job = psutil.Process()
    return sum(process.memory_full_info().uss for process in (job, job.parent())), on_device
