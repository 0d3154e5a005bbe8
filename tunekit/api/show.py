"""Look at a search, running or finished."""

import os
from dataclasses import dataclass
from pathlib import Path

from tunekit.api.result import SearchResult, summarise
from tunekit.data.storage import StorageError, is_uri
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at
from tunekit.redaction import without_secrets
from tunekit.spec.document import did_you_mean
from tunekit.tracking.server import Server, ui_server
from tunekit.tracking.stores import Location, recorded_uri, resolve_uri, sqlite_file


def show(folder: str | os.PathLike[str]) -> SearchResult:
    """The search in `folder`, as far as it has come."""
    found, state = open_search(folder)
    running = found.is_held()
    if not running:
        state.mark_stopped()
    return summarise(found, state, running)


def write_report(
    folder: str | os.PathLike[str], out: str | os.PathLike[str] | None = None
) -> Path | str:
    """Write the report of the search in `folder`, as far as it has come, and return its place.

    With `out`, it goes to that file and the search's folder is left alone.
    """
    if is_uri(out):
        raise UserError("--out should be a file on this machine, and not a URI")
    found, state = open_search(folder)
    if not (running := found.is_held()):
        state.mark_stopped()
    from tunekit.report.page import build  # It loads matplotlib.

    files = build(found, state, running)
    place = found.address(found.report) if out is None else Path(out).expanduser().resolve()
    try:
        if out is None:
            for file, content in files.items():
                found.write(file, content)
        else:
            Path(place).parent.mkdir(parents=True, exist_ok=True)
            Path(place).write_bytes(files[found.report])
    except (OSError, StorageError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{place} cannot be written: {reason}; give a file with --out") from None
    return place


@dataclass(frozen=True)
class UserInterface:
    url: str
    server: Server | None
    """What has to run for `url` to answer. A tracking server is its own UI."""


def user_interface(folder: str | os.PathLike[str] | None, port: int | None) -> UserInterface:
    """The MLflow UI for the search in `folder`, or for the store that a new search would use."""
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
    if uri.startswith(("http://", "https://")):
        return UserInterface(without_secrets(uri).rstrip("/") + page, None)
    if (file := sqlite_file(uri)) and not file.exists():
        remedy = "repeat its command to rebuild it" if folder else "name a search's folder"
        raise UserError(f"there is no MLflow store at {file}; {remedy}")
    server = ui_server(uri, port)
    return UserInterface(server.address + page, server)


def open_search(place: str | os.PathLike[str]) -> tuple[SearchFolder, SearchState]:
    folder, path = folder_at(place), Path(place)
    if state := folder.read_state():
        return folder, state
    if is_uri(place):
        raise UserError(f"there is no search in {folder.address()}")
    searches = {
        str(ledger.parent) for ledger in [*path.glob("*/ledger"), *Path().glob("runs/*/ledger")]
    }
    raise UserError(f"there is no search in {path}{did_you_mean(path, sorted(searches))}")
