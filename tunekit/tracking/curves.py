"""A trial's epochs as MLflow's metrics."""

from collections.abc import Iterator

from mlflow.entities import Metric

from tunekit.ledger.events import EpochFinished
from tunekit.ledger.trial import Trial
from tunekit.tracking.client import metrics_at


def curves(trial: Trial, start: int) -> Iterator[Metric]:
    """After epoch `start`."""
    for epoch in trial.history[start:]:
        # The UI's parallel coordinates open on the metric that was logged first.
        if (best := trial.value_after(epoch.epoch)) is not None:
            time = _first_seen(trial, epoch, name := trial.goal.metric)
            yield from metrics_at({name: best}, time, epoch.epoch, "best_")
        for name, value in epoch.metrics.items():
            yield from metrics_at({name: value}, _first_seen(trial, epoch, name), epoch.epoch)
        first = trial.undone.get(epoch.epoch, epoch)
        time = first.time if first.steps == epoch.steps else epoch.time
        for step, values in epoch.steps:
            yield from metrics_at(values, time, step, "step/")


def rerun_curve(rerun: Trial) -> Iterator[Metric]:
    name = rerun.goal.metric
    for epoch in (each for each in rerun.history if name in each.metrics):
        point = {f"rerun/{name}/seed_{rerun.seed}": epoch.metrics[name]}
        yield from metrics_at(point, _first_seen(rerun, epoch, name), epoch.epoch)


def _first_seen(trial: Trial, epoch: EpochFinished, name: str) -> float:
    """MLflow cannot forget a point. So an epoch that is trained again, with the same result, keeps
    its first time, and is stored once."""
    first = trial.undone.get(epoch.epoch, epoch)
    return first.time if first.metrics.get(name) == epoch.metrics.get(name) else epoch.time
