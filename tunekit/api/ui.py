"""`tunekit ui`: where a search is in the MLflow UI, and how to serve that on this machine."""

import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from tunekit.api.show import open_search
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.redaction import without_secrets
from tunekit.tracking.stores import QUIET_MLFLOW, Location, recorded_uri, resolve_uri, sqlite_file

_HOST = "127.0.0.1"
_DEFAULT_PORTS = range(5000, 5020)


@dataclass(frozen=True)
class Server:
    """How to start a small MLflow UI that only this machine can reach."""

    address: str
    command: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class MlflowUI:
    """A page of the MLflow UI."""

    url: str
    server: Server | None
    """The server that has to run for `url` to answer. A tracking server needs none."""


def mlflow_ui(folder: PathLike | None, port: int | None) -> MlflowUI:
    """Return the UI for the search in `folder`, or else for the latest in the default store."""
    uri, page = None, ""
    if folder is not None:
        found, state = open_search(folder)
        if (uri := recorded_uri(state)) is None:
            raise UserError(f"the search in {folder} ran with tracking off")
        page = location.page if (location := Location.read(found, uri)) else ""
    try:
        uri = resolve_uri(uri)
    except ValueError as error:
        raise UserError(str(error)) from None
    if folder is None:
        page = _latest_page(uri)
    if uri.startswith(("http://", "https://")):
        return MlflowUI(without_secrets(uri).rstrip("/") + page, None)
    if (file := sqlite_file(uri)) and not file.exists():
        remedy = "repeat its command to rebuild it" if folder else "name a search's folder"
        raise UserError(f"there is no MLflow store at {file}; {remedy}")
    server = _local_server(uri, port)
    return MlflowUI(server.address + page, server)


def _latest_page(uri: str) -> str:
    """Return the page of the search in `runs` that has last tracked to `uri`, or "" for none."""
    folders = (SearchFolder(path) for path in Path("runs").glob("*/"))
    tracked = [folder for folder in folders if os.access(folder.tracking, os.R_OK)]
    tracked.sort(key=lambda folder: folder.tracking.stat().st_mtime, reverse=True)
    locations = (Location.read(folder, without_secrets(uri)) for folder in tracked)
    return next((location.page for location in locations if location), "")


def _local_server(uri: str, port: int | None) -> Server:
    """Return a server on `port`, or on the first of the default ports that is free."""
    free = next(filter(_is_free, [port] if port else _DEFAULT_PORTS), None)
    if free is None:
        raise UserError(f"port {port or _DEFAULT_PORTS[0]} is taken; give another with --port")
    options = ["--host", _HOST, "--port", str(free), "--workers", "1"]
    options += ["--uvicorn-opts", "--log-level warning"]
    # MLflow's job runner is a dozen processes and gigabytes of memory, and the UI needs none of it.
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-P", "-m", "mlflow", "ui", *options]
    return Server(f"http://{_HOST}:{free}", command, {**os.environ, **QUIET_MLFLOW, **env})


def _is_free(port: int) -> bool:
    try:
        with socket.create_server((_HOST, port)):
            return True
    except OSError:
        return False
