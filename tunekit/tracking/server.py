"""The command line of a small MLflow UI that only this machine can reach."""

import os
import socket
import sys
from dataclasses import dataclass

from tunekit.errors import UserError
from tunekit.tracking.stores import QUIET_MLFLOW

HOST = "127.0.0.1"
USUAL_PORTS = range(5000, 5020)


@dataclass(frozen=True)
class Server:
    address: str
    command: list[str]
    env: dict[str, str]


def ui_server(uri: str, port: int | None) -> Server:
    """On `port`, or on the first of the usual ones that is free."""
    free = next(filter(_is_free, [port] if port else USUAL_PORTS), None)
    if free is None:
        raise UserError(f"port {port or USUAL_PORTS[0]} is taken; give another with --port")
    options = ["--host", HOST, "--port", str(free), "--workers", "1"]
    options += ["--uvicorn-opts", "--log-level warning"]
    # MLflow's job runner is a dozen processes and gigabytes of memory, and the UI needs none of it.
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-P", "-m", "mlflow", "ui", *options]
    return Server(f"http://{HOST}:{free}", command, {**os.environ, **QUIET_MLFLOW, **env})


def _is_free(port: int) -> bool:
    try:
        with socket.create_server((HOST, port)):
            return True
    except OSError:
        return False
