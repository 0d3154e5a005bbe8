"""`tunekit.list_searches` and `tunekit.compare`: several searches side by side."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from tunekit.api.result import summarise
from tunekit.api.show import open_search_now
from tunekit.data.storage import is_uri
from tunekit.driver.specs import PathLike
from tunekit.errors import TunekitError, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at, places_in
from tunekit.redaction import without_secrets
from tunekit.report.formatting import format_extent
from tunekit.spec.space import Constant, Group, Node
from tunekit.tasks.registry import TASKS


@dataclass(frozen=True)
class SearchSummary:
    """One search in a list. Of a search that cannot be read, only the first three are known."""

    folder: Path | str
    status: str
    """The status of its `SearchResult`, or `unreadable`."""
    error: str | None = None
    name: str = ""
    task: str = ""
    started: str = ""
    """When it began, in ISO 8601 with this machine's time zone."""
    seconds: float = 0
    trials: int = 0
    metric: str = ""
    mode: str = ""
    value: float | None = None
    """The winner's score on validation."""
    baseline: float | None = None
    confirmed: float | None = None
    """The winner's mean score on fresh seeds."""
    test: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """The winner's parameters."""


@dataclass(frozen=True)
class Comparison:
    """Several searches. Each list has an entry for each of them, in the order given."""

    searches: list[SearchSummary]
    spaces: dict[str, list[str | None]]
    """For each parameter, the values that it could take. It is None where a search lacks it."""
    winners: dict[str, list[Any]]
    """For each parameter that any of them searched, its value in the winner, or None."""
    same_data: list[bool | None]
    """Whether the data and its splits are those of the first search, or None if that is unknown."""
    notes: list[str]
    """What keeps the scores from comparing."""


def list_searches(parent: PathLike | None = None) -> list[SearchSummary]:
    """Return the searches in a folder or at a URI, oldest first.

    Args:
        parent: By default `TUNEKIT_STORAGE`, or else `runs`.
    """
    found = []
    for place in _candidates(parent):
        try:
            if (folder := folder_at(place)).has(folder.ledger):
                found.append(_summary(*open_search_now(place)))
        except (OSError, TunekitError) as error:
            shown = without_secrets(place) if isinstance(place, str) else place.resolve()
            found.append(SearchSummary(shown, "unreadable", str(error)))
    return sorted(found, key=lambda search: search.started)


def compare(*folders: PathLike) -> Comparison:
    """Return the scores and the spaces of searches, and whether they had the same data."""
    if len(folders) < 2:
        raise UserError("give at least two searches to compare")
    opened = [open_search_now(place) for place in folders]
    searches = [_summary(*each) for each in opened]
    spaces = [_extents(state.space()) for _, state, _ in opened]
    points = [winner.point if (winner := state.winner()) else {} for _, state, _ in opened]
    same_data, notes = list[bool | None]([True]), []
    for place, search, (folder, state, _) in list(zip(folders, searches, opened, strict=True))[1:]:
        is_same, cause = _compare_data(*opened[0][:2], folder, state)
        same_data.append(is_same)
        if cause:
            verb = "may have other data" if is_same is None else "has other data"
            notes.append(f"{place} {verb} than {folders[0]}: {cause}")
        if (search.metric, search.mode) != (searches[0].metric, searches[0].mode):
            notes.append(f"{place} has another goal than {folders[0]}")
    return Comparison(searches, _by_key(spaces), _by_key(points), same_data, notes)


def _candidates(parent: PathLike | None) -> list[Path | str]:
    place = parent or os.environ.get("TUNEKIT_STORAGE") or "runs"
    if is_uri(place):
        return places_in(str(place))
    path = Path(place).expanduser()
    if parent and not path.is_dir():
        raise UserError(f"there is no folder {path}")
    return [path, *places_in(path)]


def _summary(folder: SearchFolder, state: SearchState, running: bool) -> SearchSummary:
    result = summarise(folder, state, running)
    best = result.best
    return SearchSummary(
        folder=result.folder,
        status=result.status,
        error=result.error,
        name=result.name,
        task=result.task,
        started=datetime.fromtimestamp(state.started).astimezone().isoformat(),
        seconds=result.seconds,
        trials=len(result.trials),
        metric=result.metric,
        mode=result.mode,
        value=best.value if best else None,
        baseline=result.baseline.value if result.baseline else None,
        confirmed=best.confirmed.mean if best and best.confirmed else None,
        test=best.test.get(result.metric) if best and best.test else None,
        params=best.params if best else {},
    )


def _by_key(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {key: [mapping.get(key) for mapping in mappings] for key in keys}


def _extents(space: Group) -> dict[str, str]:
    nodes = chain(space.dimensions(), _constants(space))
    return {key: format_extent(node) for key, node in nodes}


def _constants(space: Group, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for key, node in space.members.items():
        if isinstance(node, Group):
            yield from _constants(node, f"{prefix}{key}.")
        elif isinstance(node, Constant):
            yield prefix + key, node


def _compare_data(
    first_folder: SearchFolder, first: SearchState, folder: SearchFolder, state: SearchState
) -> tuple[bool | None, str | None]:
    """Return whether two searches had the same data, and the cause unless they did."""
    fingerprints = first.data_fingerprint, state.data_fingerprint
    if not all(fingerprints):
        return None, "tunekit knows only the data that `--data` or `data.path` names"
    if fingerprints[0] == fingerprints[1]:
        return True, None
    if not (first.opened.fingerprint and state.opened.fingerprint):
        return False, "the names or the sizes of the files differ"
    before, now = first_folder.read_membership(), folder.read_membership()
    if not (before and now):
        return None, "the fingerprints differ, and there is no record of the samples"
    if not (difference := now.difference_from(before)):
        return None, "the samples and splits are the same, but labels or files of weights differ"
    if now.is_split_like(before) and _stored_side(first) != _stored_side(state):
        return None, "the splits are alike, but the images were stored at another size"
    return False, difference


def _stored_side(state: SearchState) -> int:
    task = TASKS.get(state.opened.spec["task"])
    return task.stored_side(state.space()) if task else 0
