"""Try a trainer briefly, in a child process, to learn whether it works and what it costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from tunekit.contract import Job, Metrics
from tunekit.engine.checkpoints import load_checkpoint, save_checkpoint
from tunekit.engine.device import NoGpu, claim_gpu
from tunekit.engine.host_client import HostClient, ProcessLost, Request, Stopped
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


class DryRunFailed(TunekitError):
    """The trainer raised. The message has its traceback."""


@dataclass(frozen=True)
class Cost:
    """Of one kind of trial, in seconds and bytes."""

    epoch: float
    job: float
    """Building the trainer and loading its state."""
    memory: int
    """What its process and the one that it was forked from share with no other."""
    device_memory: int
    shared_seconds: float = 0
    """Computing what all trials of its kind then find in the cache."""
    shared_bytes: int = 0


def run_probe(
    host: HostClient,
    probe: Callable[[JobConfig, Params], T],
    assignment: JobConfig,
    params: Params,
) -> T:
    """What `probe`, which is one of the functions below, gives in `child`."""
    try:
        [(result, error)] = host.run(Request(partial(_play, probe, params), assignment, trial=0))
    except ProcessLost:
        raise DryRunFailed(f"the trainer was tried, and {PROCESS_DIED}") from None
    if error == _SEE_THE_OUTPUT:
        output = assignment.folder.output(0).read_text(encoding="utf-8", errors="replace")
        error = "the trainer failed:\n" + "\n".join(output.splitlines()[-40:])
    if error:
        raise DryRunFailed(Redactor(assignment.env)(error))
    return result


def _play(
    probe: Callable[[JobConfig, Params], Any], params: Params, assignment: JobConfig, _: object
) -> tuple[Any, str | None]:
    try:
        return probe(assignment, params), None
    except (TunekitError, NoGpu) as error:
        return None, str(error)
    except (Exception, SystemExit) as error:
        return None, f"the trainer raised:\n{user_traceback(error).rstrip()}"


def load_trainer(assignment: JobConfig, _: Params) -> None:
    """Do nothing but the trainer's imports."""
    start_job(assignment, trial=0)


def overfit_one_batch(assignment: JobConfig, params: Params) -> "Overfit":
    from tunekit.training.probes import OVERFIT_SAMPLES, overfit

    return overfit(_build(assignment, params, OVERFIT_SAMPLES).loop)


def sweep_rates(assignment: JobConfig, params: Params) -> "RangeTest":
    from tunekit.training.probes import RANGE_STEPS, range_test

    params = params | {"lr": params["lr"] or 1.0}
    samples = RANGE_STEPS * params["batch_size"] * params["accumulate"]
    return range_test(_build(assignment, params, samples).loop)


def short_trial(assignment: JobConfig, params: Params) -> tuple[Metrics, Mapping[str, int]]:
    """The metrics of a trial that has one epoch on a few samples, and the whole splits' sizes."""
    one_epoch = replace(assignment, context=replace(assignment.context, epochs=1))
    trainer = _build(one_epoch, params, _SHORT_TRIAL_SAMPLES)
    return trainer.step(), trainer.sizes


def time_loop(assignment: JobConfig, params: Params) -> Cost:
    from tunekit.training.probes import time_trainer

    context, file = assignment.context, assignment.folder.checkpoint(0, 1)
    shared = SharedSettings.model_validate(context.settings, extra="ignore")
    found = time_trainer(partial(_build, assignment), params, shared, context.cache)
    saving, _ = timed(lambda: save_checkpoint(found.trainer.state_dict(), file))
    loading, _ = timed(lambda: found.trainer.load_state_dict(load_checkpoint(file)))
    seconds = found.epoch + saving, found.building + loading
    return Cost(*seconds, *_memory(), found.caching, found.cached_bytes)


def first_epoch(assignment: JobConfig, params: Params) -> tuple[EpochFinished, Cost]:
    """Run one's own trainer for an epoch, as a trial would."""
    seconds, events = timed(lambda: _first_report(assignment, params, start=0))
    epoch = next(event for event in events if isinstance(event, EpochFinished))
    return epoch, Cost(epoch.seconds, max(0, seconds - epoch.seconds), *_memory())


def second_epoch(assignment: JobConfig, params: Params) -> None:
    """Go on from what `first_epoch` saved, if anything."""
    if assignment.folder.checkpoint(0, 1).exists() and assignment.context.epochs > 1:
        _first_report(assignment, params, start=1)


def _first_report(assignment: JobConfig, params: Params, start: int) -> Report:
    job = Job(trial=0, params=params, seed=assignment.context.seed, start=start, stop=start + 1)
    events: Report = []

    def stop(report: Report) -> None:
        events.extend(report)
        raise Stopped

    last = run_job(job, assignment, stop)
    if any(isinstance(event, JobEnded) and event.error for event in last):
        raise DryRunFailed(_SEE_THE_OUTPUT)
    return events + last


def _build(assignment: JobConfig, params: Params, samples: int) -> "BuiltInTrainer":
    settings = {**assignment.context.settings, "epoch_size": None, "sample_limit": samples}
    trainer = start_job(assignment, trial=0)
    if assignment.context.device_type == "cuda":
        claim_gpu(1)
    return trainer(params, replace(assignment.context, settings=settings, folder=Path.cwd()))


def _memory() -> tuple[int, int]:
    import torch

    on_device = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0
    job = psutil.Process()
    return sum(process.memory_full_info().uss for process in (job, job.parent())), on_device
