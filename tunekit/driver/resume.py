"""Decides whether a command continues the search that is in its folder, and what is left to do."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.driver.changes import CodeSnapshot, check_listing, describe_changed
from tunekit.driver.widening import budget_overrides, changes_of_space, in_stored_space, is_wider
from tunekit.errors import IncompatibleSearch, UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.spec.sections import ADJUSTABLE
from tunekit.spec.space import Dimension, Node
from tunekit.spec.space_reader import space_of
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.registry import TASKS

READING_VERSION = 2
"""The version of the rules by which data is read. It grows when any data is read otherwise."""

_MAY_CHANGE = {
    *(f"search.{key}" for key in ADJUSTABLE),
    *("format", "resources", "runtime", "tracking", "training.cuda_graphs"),
    "data.class_level",  # The data's fingerprint shows whether that changes the classes.
}
_REMEDY = "Add --fresh to move it aside and start again, or give another --out"


def check_resumable(
    folder: SearchFolder,
    earlier: SearchState,
    spec: Spec,
    code: CodeSnapshot,
    retry_failed: bool,
    accept_changes: bool,
) -> list[str]:
    """Check that the spec and the code continue a search, and return the changed code files.

    Raises:
        IncompatibleSearch: The spec differs in a way that a search cannot go on with.
        UserError: New scores of changed code would be ranked with earlier ones without
            `accept_changes`.
    """
    check_same_spec(folder, earlier, spec)
    if is_wider(earlier, spec):  # Code that only a new branch names has given no score yet.
        code = CodeSnapshot(in_stored_space(earlier, spec))
    changed = code.changed_since(earlier.opened)
    if changed and adds_scores(earlier, spec, retry_failed) and not accept_changes:
        raise UserError(
            f"{describe_changed(changed)} since the search in {folder.address()} last ran, so new "
            "scores may not compare with the earlier ones. Add --accept-changes to go on and rank "
            "them together, or --fresh to move the search aside and start again"
        )
    return changed


def check_same_spec(
    folder: SearchFolder, earlier: SearchState, spec: Spec, may_widen: bool = True
) -> None:
    """Raise `IncompatibleSearch` unless `spec` differs only in what may change before a resume."""
    now = json.loads(json.dumps(spec.resolved()))
    before = earlier.opened.spec
    # Data that has a fingerprint is judged by that, wherever it lies.
    if earlier.opened.fingerprint or has_moved(before["data"]["path"], now["data"]["path"]):
        now["data"]["path"] = before["data"]["path"]
    if has_moved(before["task"], now["task"]):
        now["task"] = before["task"]
    in_space = []
    if may_widen and before["space"] != now["space"] and all(map(_reads_back, (before, now))):
        in_space = list(_refused_changes_of_space(earlier, spec))
        now["space"] = before["space"]
    if changes := "".join(f"  {each}\n" for each in [*_differences(before, now, ""), *in_space]):
        raise IncompatibleSearch(
            f"{folder.address()} holds a search with another spec:\n{changes}{_REMEDY}"
        )


def check_same_data(
    folder: SearchFolder, earlier: SearchState, spec: Spec, prepared: Prepared
) -> None:
    """Raise `UserError` if the data is not what the search in `folder` has run on."""
    if earlier.opened.fingerprint != prepared.fingerprint:
        raise IncompatibleSearch(_describe_other_data(folder, earlier, spec, prepared))
    if data := data_to_list(folder, spec, prepared.fingerprint):
        check_listing(folder, data, crashed=earlier.closed is None, remedy=_REMEDY)


def _describe_other_data(
    folder: SearchFolder, earlier: SearchState, spec: Spec, prepared: Prepared
) -> str:
    """Say what differs in the data, why that may be, and what can still be done."""
    changed = "the data has changed, or a file of weights that the spec names,"
    if is_wider(earlier, spec):
        changed = "the wider space names other weights or data, or the data has changed,"
    text = f"{changed} since the search in {folder.address()} began"
    before, now = folder.read_membership(), prepared.membership
    difference = now.difference_from(before) if before and now else None
    if earlier.opened.reading < READING_VERSION and now:
        return (
            f"the search in {folder.address()} began with an earlier version of tunekit, and its "
            f"data is now read differently, or else the data has changed: "
            f"{difference or 'the labels differ, or a file of weights does'}. New scores cannot be "
            "mixed with those on other data. CHANGELOG.md lists what is now read differently. "
            f"The search can still be shown, and its winner predicts as before. {_REMEDY}"
        )
    return f"{text}: {difference}. {_REMEDY}" if difference else f"{text}. {_REMEDY}"


def data_to_list(folder: SearchFolder, spec: Spec, fingerprint: str | None) -> Path | None:
    """Return the data's path if it has no fingerprint, unless the search itself writes into it."""
    if fingerprint or not spec.data.path:
        return None
    data = Path(spec.data.path)
    written = folder.path, cache_folder(), Path.cwd()
    return None if any(path.is_relative_to(data) for path in written) else data


def has_work(earlier: SearchState, spec: Spec, retry_failed: bool) -> bool:
    """Whether the search is unfinished, has trials to run again, or a larger budget or space."""
    has_retries = retry_failed and bool(earlier.failed())
    widens = is_wider(earlier, spec) and not budget_overrides(earlier, spec)
    return has_retries or widens or not earlier.is_finished_with(spec.search.model_dump())


def adds_scores(earlier: SearchState, spec: Spec, retry_failed: bool) -> bool:
    """Whether new scores may join earlier ones. Trying a failed export again adds none."""
    if not (earlier.scored(1) and has_work(earlier, spec, retry_failed)):
        return False
    is_same = earlier.opened.spec["search"] == json.loads(json.dumps(spec.resolved()["search"]))
    return retry_failed or is_wider(earlier, spec) or not (is_same and earlier.failed_delivery())


def with_recorded_env(earlier: SearchState, spec: Spec) -> Spec:
    """Return `spec` with each variable that the search had in `runtime.env`.

    The ledger has only their names, so a value that `spec` lacks comes from the environment.
    """
    lacking = [name for name in earlier.opened.env_names if name not in spec.runtime.env]
    if missing := [name for name in lacking if name not in os.environ]:
        words = " ".join(f"runtime.env.{name}=VALUE" for name in missing)
        raise UserError(
            f"the search ran with {', '.join(missing)} in runtime.env, whose values are never "
            f"stored. Add {words} to the command, or set the same in the environment"
        )
    env = spec.runtime.env | {name: os.environ[name] for name in lacking}
    return replace(spec, runtime=spec.runtime.model_copy(update={"env": env}))


def has_moved(before: str | None, now: str | None) -> bool:
    """Whether a path, or a `file.py:name`, is gone from its place and has the same name now."""
    if before is None or now is None or Path(before).name != Path(now).name:
        return False
    return not Path(re.sub(r"(?<=\.py):\w+$", "", before)).exists()


def _reads_back(resolved: dict[str, Any]) -> bool:
    """Whether a space can be compared without its task. A class may be called `name`, say."""
    return bool(space_of(resolved).as_written() == resolved["space"])


def _refused_changes_of_space(earlier: SearchState, spec: Spec) -> Iterator[str]:
    changes = changes_of_space(earlier, spec)
    if lost := [change for change in changes if not change.is_wider]:
        for change in lost:
            before, now = (_without_default(node) for node in (change.before, change.now))
            yield f"space.{change.key} was {json.dumps(before)}, and is now {json.dumps(now)}"
        yield "(a search goes on only in a space that still has all of its configurations)"
    elif changes and isinstance(spec.task, str) and spec.task == earlier.opened.spec["task"]:
        side = TASKS[spec.task].stored_side
        before, now = side(space_of(earlier.opened.spec)), side(spec.space)
        if before != now:
            yield (
                f"space.image_size now needs images that are stored at {now} pixels, and the "
                f"earlier trials were trained from {before}"
            )


def _without_default(node: Node | None) -> Any:
    written = node.as_written() if node else None
    if isinstance(node, Dimension) and written:
        del written["default"]
    return written


def _differences(before: Any, now: Any, key: str) -> Iterator[str]:
    if key in _MAY_CHANGE:
        return
    if (
        isinstance(before, dict)
        and isinstance(now, dict)
        and (not key or _is_same_kind(before, now))
    ):
        for name in before | now:
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield f"{key} was {json.dumps(before)}, and is now {json.dumps(now)}"


def _is_same_kind(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether to compare key by key. Two different kinds of range read better whole."""
    return "default" not in before or before.keys() == now.keys()
