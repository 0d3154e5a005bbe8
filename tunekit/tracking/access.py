"""Finds out before the first trial whether an MLflow store will refuse the search's runs.

A server is asked from a process of its own, since the driver never imports MLflow.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from tunekit.errors import UserError
from tunekit.redaction import without_secrets
from tunekit.tracking.stores import QUIET_MLFLOW

_REQUEST_SECONDS, _PROCESS_SECONDS = 5, 60
_ANOTHER_STORE = "give another tracking.uri, or set tracking=false"


def check_access(uri: str, experiment: str) -> None:
    """Raise `UserError` if the store at `uri` is known not to take runs of `experiment`.

    A server that is down or slow passes, since the mirror catches up once it is back.
    """
    place = without_secrets(uri)
    if uri.lower().startswith("databricks"):
        raise UserError(
            f"tunekit cannot track to Databricks ({place}); set tracking.uri to a database, such "
            "as sqlite:///mlflow.db, or to an MLflow server's address"
        )
    status = _ask_in_a_process(uri, experiment) if uri.lower().startswith("http") else None
    if status == "401":
        raise UserError(
            f"the MLflow server at {place} needs a valid login (401); set MLFLOW_TRACKING_USERNAME "
            f"and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN. Otherwise {_ANOTHER_STORE}"
        )
    if status == "403":
        raise UserError(
            f"the MLflow server at {place} does not let you write to the experiment '{experiment}' "
            "(403); ask for that permission, or name another in tracking.experiment. If it refuses "
            f"everyone, add this address to its --allowed-hosts. Otherwise {_ANOTHER_STORE}"
        )


def _ask_in_a_process(uri: str, experiment: str) -> str | None:
    """Return the status that `_write_status` finds, or None if the server has not answered."""
    with suppress(subprocess.SubprocessError):
        return subprocess.check_output(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([uri, experiment]),  # Arguments are public, and a URI holds secrets.
            text=True,
            stderr=subprocess.DEVNULL,
            env=os.environ | QUIET_MLFLOW,
            timeout=_PROCESS_SECONDS,
        )[-3:]
    return None


def _write_status(uri: str, experiment: str) -> int:
    """Return the HTTP status of the mirror's first write, or of the read that comes before it.

    The write is malformed, so it leaves nothing behind: a server that would allow it answers 400.
    `MlflowClient` would not send it, and does not say the status of a gateway's refusal.
    """
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    def ask(method: str, path: str, **content: Any) -> Any:
        login, endpoint = get_default_host_creds(uri), f"/api/2.0/mlflow/{path}"
        return http_request(login, endpoint, method, 0, timeout=_REQUEST_SECONDS, **content)

    answer = ask("GET", "experiments/get-by-name", params={"experiment_name": experiment})
    if answer.status_code not in (200, 404):
        return answer.status_code
    found = answer.json()["experiment"] if answer.ok else {}
    if found.get("lifecycle_stage") != "active":
        return ask("POST", "experiments/create", json={"name": ""}).status_code
    run = {"experiment_id": found["experiment_id"], "start_time": "never"}
    return ask("POST", "runs/create", json=run).status_code


if __name__ == "__main__":
    print(_write_status(*json.load(sys.stdin)), end="")
