"""Whether a command continues the search that is in its folder."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tunekit.data.cache import cache_folder, file_digest
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.spec.sections import ADJUSTABLE

_MAY_CHANGE = {
    *(f"search.{key}" for key in ADJUSTABLE),
    *("format", "resources", "runtime", "tracking"),
}
REMEDY = "Add --fresh to move it aside and start again, or give another --out"


def check_same_spec(folder: Path | str, earlier: SearchState, spec: Spec) -> None:
    now = json.loads(json.dumps(spec.resolved()))
    before = earlier.opened.spec
    # Data that has a fingerprint is judged by that, wherever it lies.
    if earlier.opened.fingerprint or has_moved(before["data"]["path"], now["data"]["path"]):
        now["data"]["path"] = before["data"]["path"]
    if has_moved(before["task"], now["task"]):
        now["task"] = before["task"]
    if changes := "".join(f"  {change}\n" for change in _changes(before, now, "")):
        raise UserError(f"{folder} holds a search with another spec:\n{changes}{REMEDY}")


def check_same_data(folder: Path | str, earlier: SearchState, fingerprint: str | None) -> None:
    if earlier.opened.fingerprint != fingerprint:
        changed = "the data has changed, or a file of weights that the spec names,"
        raise UserError(f"{changed} since the search in {folder} began. {REMEDY}")


def own_data(folder: SearchFolder, spec: Spec, fingerprint: str | None) -> Path | None:
    """Data without a fingerprint, unless the search itself writes into it."""
    if fingerprint or not spec.data.path:
        return None
    data, written = Path(spec.data.path), (folder.path, cache_folder(), Path.cwd())
    return None if any(place.is_relative_to(data) for place in written) else data


def code_of(spec: Spec) -> dict[str, str]:
    """A digest of each file of code that it names, by the file's name."""
    return {file.name: file_digest(file)[:16] for file in _code_files(spec)}


def edited_code(earlier: SearchState, spec: Spec) -> list[str]:
    """Those that differ from when the search last ran. A mended bug is no reason to refuse, but
    earlier scores may no longer compare."""
    before, now = earlier.opened.code, code_of(spec)
    edited = {name for name, digest in now.items() if before.get(name, digest) != digest}
    return [str(file) for file in _code_files(spec) if file.name in edited]


def _code_files(spec: Spec) -> list[Path]:
    parts = [name for key in spec.space.members for name in spec.space.parts(key)]
    modules = {Reference.parse(name).module for name in [str(spec.task), *parts]}
    return sorted(Path(module) for module in modules if module.endswith(".py"))


def has_moved(before: str | None, now: str | None) -> bool:
    """Whether a path, or a `file.py:name`, is gone from its place and has the same name now."""
    if before is None or now is None or Path(before).name != Path(now).name:
        return False
    return not Path(re.sub(r"(?<=\.py):\w+$", "", before)).exists()


def _changes(before: Any, now: Any, key: str) -> Iterator[str]:
    if key in _MAY_CHANGE:
        return
    if isinstance(before, dict) and isinstance(now, dict) and (not key or _alike(before, now)):
        for name in before | now:
            yield from _changes(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield f"{key} was {json.dumps(before)}, and is now {json.dumps(now)}"


def _alike(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Two different kinds of range read better whole than key by key."""
    return "default" not in before or before.keys() == now.keys()
