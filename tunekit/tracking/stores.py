"""Which MLflow store a search uses, and where its runs and model are. MLflow is not imported."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from tunekit.data.cache import staged
from tunekit.environment import is_in_a_submitted_job
from tunekit.ledger.events import WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.redaction import without_secrets

QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Without these, MLflow contacts its makers."""

VIEW = "workflowType=machine_learning"
"""Without this in its address, a page of the UI opens among those for language models."""

_SQLITE = "sqlite:///"
_MODEL_FILE = "logged-model.json"


def resolve_uri(uri: str | None, remembered: str | None = None, start: Path = Path()) -> str:
    """Return the first of `uri`, MLflow's variable, `remembered` and MLflow's default.

    The result is absolute, and a relative `uri` begins at `start`. Ray deletes the folder of a
    submitted job, so there the default is in the home folder. A URI that MLflow cannot use, or
    that would be deleted so, raises `ValueError`.
    """
    variable = os.environ.get("MLFLOW_TRACKING_URI")
    if variable and uri == without_secrets(variable):  # A stored spec lacks the password.
        uri = None
    file = sqlite_file(remembered or "")
    if file and (not file.parent.exists() or is_in_a_submitted_job(file)):
        remembered = None  # The project has moved, and its old folder must not come back.
    default = "~/mlflow.db" if is_in_a_submitted_job(Path().resolve()) else "mlflow.db"
    chosen = uri or variable or remembered or _SQLITE + default
    if file := sqlite_file(chosen):
        file = ((start if uri else Path()) / file.expanduser()).resolve()
        if is_in_a_submitted_job(file):
            raise ValueError(
                f"'{chosen}' would be in a submitted job's folder, which Ray deletes; "
                "give a server's address, or a lasting file, such as sqlite:///~/mlflow.db"
            )
        return sqlite_uri(file)
    if chosen.startswith(("file:", "sqlite:")) or not re.match(r"\w[\w+-]*://|databricks", chosen):
        raise ValueError(
            f"MLflow cannot track to '{chosen}'; "
            "give a database, such as sqlite:///mlflow.db, or a server's address"
        )
    return chosen


def recorded_uri(state: SearchState | None) -> str | None:
    """Return the URI of the store that a search last tracked to, or None if tracking was off."""
    tracking = state.opened.spec["tracking"] if state else None
    return tracking["uri"] if tracking else None


def sqlite_file(uri: str) -> Path | None:
    """Return the file of a SQLite URI, or None for any other URI."""
    path = uri.removeprefix(_SQLITE)
    return Path(unquote(path)) if path and path != uri else None


def sqlite_uri(file: Path) -> str:
    """Return the URI of a SQLite file."""
    return _SQLITE + quote(file.as_posix(), safe="/: ")


@dataclass(frozen=True)
class Location:
    """Where a search's parent run is. The mirror stores this in the search's folder."""

    uri: str
    experiment_id: str
    run_id: str
    view: str | None = None
    """The key of the saved view of its table of runs."""

    @property
    def page(self) -> str:
        """The path of the search's table of runs, relative to the address of the MLflow UI."""
        saved = f"&viewStateShareKey={self.view}" if self.view else ""
        return f"/#/experiments/{self.experiment_id}/runs?{VIEW}{saved}"

    def write(self, folder: SearchFolder) -> None:
        """Store the location in `folder`."""
        with staged(folder.tracking, synced=True) as draft:
            draft.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: SearchFolder, uri: str | None) -> Self | None:
        """Return the stored location, or None until the mirror has reached the store at `uri`."""
        found = cls(**json.loads(text)) if (text := folder.read(folder.tracking)) else None
        return found if found and found.uri == uri else None


@dataclass(frozen=True)
class ModelLocation:
    """Where a search's exported model is."""

    run_id: str | None
    winner: str
    """The `winner_key` of the export that it holds."""
    uri: str
    """What `mlflow.pyfunc.load_model` takes."""
    registered: str | None = None
    """The URI of its version in the registry."""

    def write(self, folder: SearchFolder) -> None:
        """Store the location in `folder`."""
        with staged(folder.path / _MODEL_FILE, synced=True) as draft:
            draft.write_text(json.dumps(asdict(self)))


def winner_key(delivery: WinnerDelivered) -> str:
    """Return a text that tells one export of a search from another."""
    return f"{delivery.trial}/{delivery.epoch}"


def find_model(
    folder: SearchFolder, delivery: WinnerDelivered, run_id: str | None
) -> ModelLocation:
    """Return the logged model, or the exported folder if MLflow does not have the model."""
    text = folder.read(folder.path / _MODEL_FILE)
    logged = ModelLocation(**json.loads(text)) if text else None
    if logged and (logged.run_id, logged.winner) == (run_id, winner_key(delivery)):
        return logged
    return ModelLocation(
        None, winner_key(delivery), str(folder.address(model_folder(folder.winner)))
    )


def model_folder(exported: Path) -> Path:
    """Return the folder with the topmost `MLmodel` file, or `exported` if there is none.

    One's own trainer may have saved an MLflow model below the folder that it was given.
    """
    found = sorted(exported.rglob("MLmodel"), key=lambda file: (len(file.parts), file))
    return found[0].parent if found else exported
