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

    That is the data's path, the split's size, and the seed if the split was drawn. So more training
    data does not make it another. Where one's own code splits the data, that code stands for it.
    """
    path = spec["data"].get("path")
    if membership is None:
        return digest([spec["task"], path])
    size = int((membership.splits == SPLITS.index("test")).sum())
    seed = spec["search"]["seed"] if spec["data"].get("test_fraction") else None
    return digest([path or spec["task"], size, seed])


def record_uses(folder: SearchFolder, state: SearchState, key: str) -> None:
    """Write down how often the search itself has scored the test split, if it has."""
    if state.own_test_uses:
        record = {"split": key, "search": state.opened.search_id, "uses": state.own_test_uses}
        folder.write(folder.test_uses, json.dumps(record).encode())


def uses_beside(folders: Iterable[SearchFolder], key: str, search_id: str) -> int:
    """Return the uses by searches that lie beside any of `folders`, other than `search_id`."""
    parents = set(map(_parent_of, folders))
    places: list[Path | str] = []
    for parent in filter(None, parents):
        with suppress(OSError, TunekitError):
            places += places_in(parent)
    records = filter(None, at_once(_read_record, places))
    uses = {record["search"]: record["uses"] for record in records if record["split"] == key}
    return sum(count for search, count in uses.items() if search != search_id)


def _parent_of(folder: SearchFolder) -> Path | str | None:
    """Return None for a search at the root of a bucket, beside which lie only other buckets."""
    if not isinstance(folder, StoredFolder):
        return folder.path.parent
    is_root = "/" not in folder.storage.uri.partition("?")[0].partition("://")[2].rstrip("/")
    return None if is_root else folder.storage.beside("").uri


def _read_record(place: Path | str) -> dict[str, Any] | None:
    """Return None for a folder that is no search, or that is not ours to read."""
    with suppress(OSError, TunekitError, ValueError):
        folder = folder_at(place)
        return json.loads(folder.read(folder.test_uses) or b"")
    return None
