"""The winner as one of MLflow's logged models, and as a version in its registry.

Each winner gets a model of its own, so that a version stays what it was when a search is extended.
"""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.exceptions import MlflowException

from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.tracking.stores import ModelLocation, model_folder, winner_key

_NAME, _WINNER = "model", "tunekit.winner"


def log_winner(client: MlflowClient, folder: SearchFolder, state: SearchState, run_id: str) -> None:
    """Log the exported winner, and register it if the spec says so. No step is done twice."""
    if (delivery := state.delivery()) is None or not any(folder.winner.glob("*")):
        return
    winner = winner_key(delivery)
    model_id = _log_model(client, model_folder(folder.winner), run_id, winner)
    logged = ModelLocation(run_id, winner, f"models:/{model_id}")
    logged.write(folder)
    if name := state.opened.spec["tracking"].get("register"):
        version = _register(client, name, model_id, logged)
        ModelLocation(run_id, winner, logged.uri, f"models:/{name}/{version}").write(folder)


def _log_model(client: MlflowClient, files: Path, run_id: str, winner: str) -> str:
    run = client.get_run(run_id)
    experiment = run.info.experiment_id
    tags = {_WINNER: f"{run_id}/{winner}"}
    found = client.search_logged_models([experiment], f"tags.`{_WINNER}` = '{tags[_WINNER]}'")
    model = found[0] if found else client.create_logged_model(experiment, _NAME, run_id, tags)
    if model.status != LoggedModelStatus.READY:
        client.log_model_artifacts(model.model_id, str(files))
        outputs = run.outputs.model_outputs if run.outputs else []
        if all(output.model_id != model.model_id for output in outputs):
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, len(outputs))])
        client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    return model.model_id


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
