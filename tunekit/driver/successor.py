"""The search to start beside one that cannot be resumed, so that its trials are not wasted."""

import json
from contextlib import suppress
from itertools import count

from tunekit.driver.warm_start import taken_from
from tunekit.errors import Successor, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import StoredFolder, folder_at
from tunekit.redaction import without_secrets
from tunekit.spec.model import Spec
from tunekit.spec.reading import read_document

_MAX_STEM = 95
"""A name has at most 100 characters, its number included."""


def successor_of(
    folder: SearchFolder, earlier: SearchState, spec: Spec, has_out: bool
) -> Successor | None:
    """Return how to run `spec` with a warm start from `folder`, or None if that would not help.

    `has_out` says that the folder was given, and does not follow from the search's name.
    """
    before, now = earlier.goal, spec.goal
    is_reversed = before.metric == now.metric and before.mode != now.mode
    if is_reversed or not taken_from(earlier, spec).points:
        return None
    stem = folder.storage.name if isinstance(folder, StoredFolder) else folder.path.name
    names = (f"{stem[:_MAX_STEM]}-{number}" for number in count(2))
    name = next(name for name in names if _is_free(_beside(folder, name)))
    warm_start = _override("search.warm_start", without_secrets(_beside(folder, stem)))
    if has_out:
        return Successor([warm_start], without_secrets(_beside(folder, name)))
    return Successor([_override("name", name), warm_start], None)


def _beside(folder: SearchFolder, name: str) -> str:
    if isinstance(folder, StoredFolder):
        return folder.storage.beside(name).uri
    return str(folder.path.with_name(name))


def _is_free(place: str) -> bool:
    folder = folder_at(place)
    if isinstance(folder, StoredFolder):
        return not folder.has(folder.ledger)
    return not folder.path.exists()


def _override(key: str, text: str) -> str:
    """Return `key=text`, in quotes if YAML would read the text as something else."""
    with suppress(UserError):
        if read_document({}, [f"key={text}"]).data["key"] == text:
            return f"{key}={text}"
    return f"{key}={json.dumps(text, ensure_ascii=False)}"
