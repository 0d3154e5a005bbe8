"""MLflow's client, held to MLflow's limits on names, lengths and batches."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from tunekit.data.cache import lock_for, staged
from tunekit.tracking.stores import sqlite_file, sqlite_uri

# Opens the experiment on its table of runs, not on the pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_MAX_STEP = 2**63 - 1


@contextmanager
def new_database(uri: str, scratch: Path) -> Iterator[None]:
    """If `uri` is a SQLite file that is missing, build it in `scratch` and publish it at the end.

    MLflow takes seconds over its tables, and cannot open a database that was left halfway.
    """
    file = sqlite_file(uri)
    draft = scratch / "mlflow.db"
    if file is None or file.exists():
        yield
        return
    with chdir(file.parent if file.parent.is_dir() else "."):
        MlflowClient(sqlite_uri(draft))
    yield
    with lock_for(file) as lock:
        if not file.exists():
            with staged(file) as copy:
                shutil.copyfile(draft, copy)
    Path(lock.lock_file).unlink(missing_ok=True)


def connect(uri: str) -> MlflowClient:
    """Return a client for the store at `uri`."""
    # MLflow keeps artifacts under the working folder, and they belong beside the database.
    file = sqlite_file(uri)
    with chdir(file.parent if file else "."):
        return MlflowClient(uri)


def get_or_create_experiment(client: MlflowClient, name: str, number: int = 1) -> str:
    """Return the id of the experiment with this name.

    A deleted experiment keeps its name and stays deleted, so the new one gets a number.
    """
    numbered = name if number == 1 else f"{name}-{number}"
    experiment = client.get_experiment_by_name(numbered)
    if experiment is None:
        try:
            return client.create_experiment(numbered, tags=_EXPERIMENT_TAGS)
        except MlflowException as error:  # Another search may have just made it.
            if (experiment := client.get_experiment_by_name(numbered)) is None:
                raise error
    if experiment.lifecycle_stage == "deleted":
        return get_or_create_experiment(client, name, number + 1)
    return experiment.experiment_id


def runs_tagged(client: MlflowClient, experiment_id: str, key: str, value: str) -> Iterator[Run]:
    """Yield all runs of an experiment whose tag `key` has this value."""
    token = None
    while True:
        page = client.search_runs([experiment_id], f"tags.`{key}` = '{value}'", page_token=token)
        yield from page
        if not (token := page.token):
            return


def metrics_at(
    values: Mapping[str, float], time: float, step: int, prefix: str = ""
) -> list[Metric]:
    """Return `values` as MLflow's points at one step and one Unix time, which is in seconds.

    MLflow stores a point once however often it is sent, as long as its time is the same too.
    """
    step = max(-_MAX_STEP, min(step, _MAX_STEP))
    return [Metric(valid_key(prefix + k), v, milliseconds(time), step) for k, v in values.items()]


def log(
    client: MlflowClient,
    run_id: str,
    metrics: Iterable[Metric] = (),
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
) -> None:
    """Send metrics, parameters and tags to a run. The client splits large batches itself."""
    client.log_batch(
        run_id,
        list(metrics),
        [Param(key, value) for key, value in as_params(params or {}).items()],
        [RunTag(key, str(value)[:MAX_TAG_VAL_LENGTH]) for key, value in (tags or {}).items()],
    )


def as_params(values: Mapping[str, Any]) -> dict[str, str]:
    """Return `values` with keys and texts that MLflow accepts as parameters."""
    return {valid_key(key): str(value)[:MAX_PARAM_VAL_LENGTH] for key, value in values.items()}


def delete_artifacts(client: MlflowClient, run_id: str, folders: Iterable[str]) -> None:
    """Delete those of the named top-level artifact folders that the run has."""
    root = client.get_run(run_id).info.artifact_uri
    repository = get_artifact_repository(root, tracking_uri=client.tracking_uri)
    present = {artifact.path for artifact in repository.list_artifacts(None)}
    for folder in present.intersection(folders):
        repository.delete_artifacts(folder)


def milliseconds(time: float) -> int:
    """Return a time in seconds as whole milliseconds, which MLflow takes."""
    return round(time * 1000)


def valid_key(name: str) -> str:
    """Return a key that MLflow accepts: a tidy relative path of only some characters."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:MAX_ENTITY_KEY_LENGTH].split("/")
    return "/".join(re.sub(r"^\.+$|^\.\.|^$", "_", part) for part in parts)
