"""The winner as one of MLflow's logged models, and as a version in its registry.

Each winner gets a model of its own, so that a version stays what it was when a search is extended.
"""

import re
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric
from mlflow.exceptions import MlflowException

from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.spec.space import flatten
from tunekit.tracking.client import as_params, log
from tunekit.tracking.stores import ModelLocation, model_folder, winner_key

_WINNER = "tunekit.winner"


def log_winner(
    client: MlflowClient,
    folder: SearchFolder,
    state: SearchState,
    run_id: str,
    trial_run_id: str,
    scores: Sequence[Metric],
) -> str | None:
    """Log the exported winner, register it if the spec says so, and return the model's id.

    The model is an output of the search's run and of its trial's. No step is done twice.
    """
    if (delivery := state.delivery()) is None or not any(folder.winner.glob("*")):
        return None
    winner = winner_key(delivery)
    model = _find_or_create(client, state, run_id, winner, state.trials[delivery.trial])
    model_id = model.model_id
    if model.status != LoggedModelStatus.READY:
        client.log_model_artifacts(model_id, str(model_folder(folder.winner)))
        for each in (run_id, trial_run_id):
            _add_output(client, each, model_id)
        # A run keeps one of two equal points, and the model gets its own copy.
        linked = [Metric(m.key, m.value, m.timestamp, m.step, model_id=model_id) for m in scores]
        log(client, run_id, linked)
        client.finalize_logged_model(model_id, LoggedModelStatus.READY)
    logged = ModelLocation(run_id, winner, f"models:/{model_id}")
    logged.write(folder)
    if name := state.opened.spec["tracking"].get("register"):
        version = _register(client, name, model_id, logged)
        ModelLocation(run_id, winner, logged.uri, f"models:/{name}/{version}").write(folder)
    return model_id


def _find_or_create(
    client: MlflowClient, state: SearchState, run_id: str, winner: str, trial: Trial
) -> LoggedModel:
    experiment = client.get_run(run_id).info.experiment_id
    tags = {_WINNER: f"{run_id}/{winner}"}
    if found := client.search_logged_models([experiment], f"tags.`{_WINNER}` = '{tags[_WINNER]}'"):
        return found[0]
    name = re.sub(r"[^\w-]+", "-", f"{state.opened.spec['name']}-trial-{trial.number}")
    return client.create_logged_model(
        experiment, name, run_id, tags, as_params(flatten(trial.params))
    )


def _add_output(client: MlflowClient, run_id: str, model_id: str) -> None:
    run = client.get_run(run_id)
    outputs = run.outputs.model_outputs if run.outputs else []
    if all(output.model_id != model_id for output in outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, len(outputs))])


def _register(client: MlflowClient, name: str, model_id: str, logged: ModelLocation) -> str:
    """Return the search's latest version, after creating one if that is of another winner."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    versions = client.search_model_versions(f"run_id = '{logged.run_id}'")
    ours = sorted((v for v in versions if v.name == name), key=lambda v: int(v.version))
    if ours and ours[-1].tags.get(_WINNER) == logged.winner:
        return ours[-1].version
    tags = {_WINNER: logged.winner}
    created = client.create_model_version(name, logged.uri, logged.run_id, tags, model_id=model_id)
    return created.version
