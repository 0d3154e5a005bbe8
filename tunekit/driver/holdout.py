"""Counts how often other searches have scored the test split of this one.

A search that has scored it says so in a small file, so that no other ledger has to be read.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunekit.data.cache import digest
from tunekit.data.membership import Membership
from tunekit.data.splits import SPLITS
from tunekit.data.storage import at_once
from tunekit.errors import TunekitError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import StoredFolder, folder_at, places_in


def holdout_key(spec: dict[str, Any], membership: Membership | None) -> str:
    """Return what searches with one test split have in common.

    That is the data's path and the split's rows. Where one's own code splits, it is that code.
    """
    path = spec["data"].get("path")
    if membership is None:
        return digest([spec["task"], path])
    return digest([path or spec["task"], (membership.splits == SPLITS.index("test")).tobytes()])


def record_uses(folder: SearchFolder, state: SearchState, key: str) -> None:
    """Write down how often the search itself has scored the test split, if it has."""
    if state.own_test_uses:
        record = {"split": key, "search": state.opened.search_id, "uses": state.own_test_uses}
        folder.write(folder.test_uses, json.dumps(record).encode())


def uses_beside(folders: Iterable[SearchFolder], key: str, search_id: str) -> int:
    """Return the uses by searches that lie beside any of `folders`, other than `search_id`."""
    parents = {
        each.storage.beside("").uri if isinstance(each, StoredFolder) else each.path.parent
        for each in folders
    }
    places: list[Path | str] = []
    for parent in parents:
        with suppress(OSError, TunekitError):
            places += places_in(parent)
    records = filter(None, at_once(_read_record, places))
    uses = {record["search"]: record["uses"] for record in records if record["split"] == key}
    return sum(count for search, count in uses.items() if search != search_id)


def _read_record(place: Path | str) -> dict[str, Any] | None:
    """Return None for a folder that is no search, or that is not ours to read."""
    with suppress(OSError, TunekitError, ValueError):
        folder = folder_at(place)
        return json.loads(folder.read(folder.test_uses) or b"")
    return None
