"""Keep the cache within its limit. An entry is a folder, and the least recently used goes first."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from tunekit.data.cache import is_being_built
from tunekit.errors import UserError

DEFAULT_LIMIT = "50GB"

DATA_SHELVES = ["images", "videos"]
"""They hold what is made from a data set alone. `features` depend on a trial's settings too."""


def cache_limit() -> int:
    """In bytes."""
    written = os.environ.get("TUNEKIT_CACHE_LIMIT") or DEFAULT_LIMIT
    try:
        return int(TypeAdapter(ByteSize).validate_python(written))
    except ValidationError:
        raise UserError(
            f"TUNEKIT_CACHE_LIMIT should be a size such as 20GB, not '{written}'"
        ) from None


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def size_of(entry: Path) -> int:
    with suppress(OSError):  # Another process may be deleting it.
        return sum(file.stat().st_size for file in entry.iterdir())
    return 0


def make_room(entry: Path, size: int) -> None:
    """Delete others until `entry`, which is `<cache>/<shelf>/<key>`, fits with `size` bytes.

    A process that has a deleted file mapped keeps reading it.
    """
    others = []
    for shelf in [*DATA_SHELVES, "features"]:
        for other in set((entry.parents[1] / shelf).glob("*")) - {entry}:
            with suppress(OSError):
                others.append((other.stat().st_mtime_ns, size_of(other), other))
    excess = size + sum(taken for _, taken, _ in others) - cache_limit()
    for _, taken, other in sorted(others):
        if excess > 0 and not is_being_built(other):
            shutil.rmtree(other, ignore_errors=True)
            excess -= taken
