"""Copy what a trial's own code logged to MLflow, from the trial's store into the trial's run."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Run

from tunekit.adapters.mlflow_store import restore_folders
from tunekit.ledger.trial import Trial
from tunekit.redaction import Redactor
from tunekit.spec.space import flatten
from tunekit.tracking.client import log, metrics_at

_CLASH_PREFIX = "logged/"
"""The prefix for a name that the trial's run has already, with another meaning."""


@dataclass(frozen=True)
class _OwnRun:
    run: Run
    points: list[Metric]
    artifacts: Path


def copy_own_runs(
    client: MlflowClient, run_id: str, store: Path, trial: Trial, redactor: Redactor
) -> None:
    """Copy all runs in `store`. Doing so again adds only what is new.

    Artifacts and models wait until the trial has stopped running. Of a rerun, only metrics count.
    """
    if not store.is_dir():
        return
    runs, models = _read(store)
    params = client.get_run(run_id).data.params
    params |= {key: str(value) for key, value in flatten(trial.params).items()}
    taken = {name for epoch in trial.history for name in epoch.metrics} | set(trial.goal.metrics)
    for own in runs:
        prefix = _prefix(own.run, trial)
        data = own.run.data
        log(client, run_id, [_renamed(point, prefix, taken) for point in own.points])
        if trial.rerun_of is not None:
            continue
        new = _new_params({prefix + k: redactor(v) for k, v in data.params.items()}, params)
        params |= new
        tags = {k: redactor(v) for k, v in data.tags.items() if not _is_reserved(k)}
        log(client, run_id, (), new, tags)
        if trial.state != "running" and any(own.artifacts.glob("*")):
            client.log_artifacts(run_id, str(own.artifacts), prefix.rstrip("/") or None)
    if trial.state != "running" and trial.rerun_of is None:
        for name, files in models.items():
            client.log_artifacts(run_id, str(files), name)


def _read(store: Path) -> tuple[list[_OwnRun], dict[str, Path]]:
    """Return a store's runs, and the files of its latest model of each name.

    What a job left half written is passed over, since it must not hold the mirror up.
    """
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    runs, models = [], {}
    with suppress(Exception):
        restore_folders(store)
        source = MlflowClient(store.as_uri())
        for folder in store.glob("*/*/artifacts"):
            with suppress(Exception):
                run = source.get_run(run_id := folder.parent.name)
                curves = (source.get_metric_history(run_id, name) for name in run.data.metrics)
                runs.append(_OwnRun(run, list(chain.from_iterable(curves)), folder))
        for folder in sorted(store.glob("*/models/*/artifacts"), key=os.path.getmtime):
            models[source.get_logged_model(folder.parent.name).name] = folder
    return sorted(runs, key=lambda own: own.run.info.start_time), models


def _prefix(run: Run, trial: Trial) -> str:
    """Return the prefix that keeps apart a rerun, or a nested run such as that of a fold."""
    rerun = "" if trial.rerun_of is None else f"rerun/seed_{trial.seed}/"
    return f"{rerun}{run.info.run_name}/" if "mlflow.parentRunId" in run.data.tags else rerun


def _renamed(point: Metric, prefix: str, taken: Collection[str]) -> Metric:
    key = _CLASH_PREFIX + point.key if prefix + point.key in taken else prefix + point.key
    [renamed] = metrics_at({key: point.value}, point.timestamp / 1000, point.step)
    return renamed


def _new_params(logged: dict[str, str], known: dict[str, str]) -> dict[str, str]:
    """Return the parameters to add, renaming any that MLflow would refuse as a second value."""
    named = {_CLASH_PREFIX + k if known.get(k, v) != v else k: v for k, v in logged.items()}
    return {key: value for key, value in named.items() if key not in known}


def _is_reserved(tag: str) -> bool:
    return tag.startswith(("mlflow.", "tunekit."))
