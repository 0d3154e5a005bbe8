"""Try a trainer briefly, in a child process, to learn whether it works and what it costs."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from tunekit.contract import Job, Recorder
from tunekit.engine.checkpoints import load_checkpoint, save_checkpoint
from tunekit.engine.child import Child, ChildLost
from tunekit.engine.director import PROCESS_DIED
from tunekit.engine.process import output_to
from tunekit.engine.worker import Assignment, run_job
from tunekit.errors import TunekitError
from tunekit.ledger.events import EpochFinished, JobEnded
from tunekit.spec.references import user_traceback

if TYPE_CHECKING:
    from tunekit.training.probes import Overfit, RangeTest

Params = dict[str, Any]
T = TypeVar("T")

_TIMED_BATCHES, _TIMED_SECONDS = 2, 1.0


class RehearsalFailed(TunekitError):
    """The trainer raised. The message has its traceback."""


@dataclass(frozen=True)
class Cost:
    """Of one kind of trial, in seconds and bytes."""

    epoch: float
    job: float
    """Building the trainer and loading its state."""
    memory: int
    """What its process shares with no other."""
    device_memory: int
    shared_seconds: float = 0
    """Computing what all trials of its kind then find in the cache."""
    shared_bytes: int = 0


def rehearse(
    child: Child, scene: Callable[[Assignment, Params], T], assignment: Assignment, params: Params
) -> T:
    """What `scene`, which is one of the functions below, gives in `child`."""
    try:
        result, error = next(child.run(_play, scene, assignment, params))
    except ChildLost:
        raise RehearsalFailed(f"the trainer was tried, and {PROCESS_DIED}") from None
    if error:
        raise RehearsalFailed(error)
    return result


def _play(
    scene: Callable[[Assignment, Params], Any], assignment: Assignment, params: Params
) -> Iterator[tuple[Any, str | None]]:
    outcome: tuple[Any, str | None]
    try:
        with output_to(assignment.folder.output(0)):
            outcome = scene(assignment, params), None
    except TunekitError as error:
        outcome = None, str(error)
    except (Exception, SystemExit) as error:
        outcome = None, f"the trainer raised:\n{user_traceback(error).rstrip()}"
    yield outcome


def load_trainer(assignment: Assignment, _: Params) -> float:
    """The seconds that its imports take."""
    began = time.perf_counter()
    assignment.enter()
    return time.perf_counter() - began


def overfit_one_batch(assignment: Assignment, params: Params) -> "Overfit":
    from tunekit.training.probes import OVERFIT_SAMPLES, overfit

    return overfit(_build(assignment, params, OVERFIT_SAMPLES).loop)


def sweep_rates(assignment: Assignment, params: Params) -> "RangeTest":
    from tunekit.training.probes import RANGE_STEPS, range_test

    params = params | {"lr": params["lr"] or 1.0}
    return range_test(_build(assignment, params, RANGE_STEPS * params["batch_size"]).loop)


def time_loop(assignment: Assignment, params: Params) -> Cost:
    """Time a built-in task on a few batches, and scale that to its data."""
    settings, speeds = assignment.context.settings, _Speeds()
    training = settings["training"] | {"eval_every": 1, "eval_untrained": False}
    params = params | {"lr": 1e-9, "trunk_lr": None}  # So that no proposal can diverge.
    limit = _TIMED_BATCHES * max(params["batch_size"], 32)

    def build(limit: int) -> Any:
        return _build(assignment, params, limit, speeds, training=training, epoch_size=None)

    build(2)
    cached = _cached_bytes(assignment)
    first, _ = _timed(lambda: build(limit))
    again, trainer = _timed(lambda: build(limit))
    trainer.step()
    epochs: list[float] = []
    speeds.evaluating = 0
    while sum(epochs) < _TIMED_SECONDS:
        epochs.append(_timed(trainer.step)[0])
    file = assignment.folder.checkpoint(0, 1)
    saving, _ = _timed(lambda: save_checkpoint(trainer.state_dict(), file, verify=False))
    loading, _ = _timed(lambda: trainer.load_state_dict(load_checkpoint(file)))

    train, val = trainer.samples["train"], trainer.samples["val"]
    trained = (settings["epoch_size"] or train) / min(limit, train)
    evaluated = val / min(limit, val) / settings["training"]["eval_every"]
    passes = (sum(epochs) - speeds.evaluating) * trained + speeds.evaluating * evaluated
    whole = (train + val) / (min(limit, train) + min(limit, val))
    cached = _cached_bytes(assignment) - cached
    shared = max(0, first - again) * whole if cached else 0
    epoch = passes / len(epochs) + saving
    return Cost(epoch, again + loading, *_memory(), shared, round(cached * whole))


def first_epoch(assignment: Assignment, params: Params) -> tuple[EpochFinished, Cost]:
    """Run one's own trainer as a trial would, and load what it saved."""
    job = Job(trial=0, params=params, seed=assignment.context.seed, start=0, stop=1)
    reports = run_job(job, assignment)
    seconds, events = _timed(lambda: next(reports))
    reports.close()
    if assignment.folder.checkpoint(0, 1).exists():
        events += next(run_job(replace(job, start=1), assignment), [])
    if any(isinstance(event, JobEnded) and event.error for event in events):
        output = assignment.folder.output(0).read_text(encoding="utf-8", errors="replace")
        raise RehearsalFailed("the trainer failed:\n" + "\n".join(output.splitlines()[-40:]))
    epoch = events[0]
    assert isinstance(epoch, EpochFinished)
    return epoch, Cost(epoch.seconds, max(0, seconds - epoch.seconds), *_memory())


class _Speeds(Recorder):
    evaluating = 0.0

    def log(self, values: Mapping[str, float], step: int) -> None:
        self.evaluating += values.get("seconds/metrics", 0)


def _build(
    assignment: Assignment,
    params: Params,
    samples: int,
    recorder: Recorder | None = None,
    **changes: Any,
) -> Any:
    settings = {**assignment.context.settings, **changes, "sample_limit": samples}
    context = replace(assignment.context, settings=settings, recorder=recorder or Recorder())
    return assignment.enter()(params, context)


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def _cached_bytes(assignment: Assignment) -> int:
    return sum(file.stat().st_size for file in assignment.context.cache.glob("features/*/*"))


def _memory() -> tuple[int, int]:
    import torch

    on_device = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0
    return psutil.Process().memory_full_info().uss, on_device
