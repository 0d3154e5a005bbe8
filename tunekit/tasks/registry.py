"""The tasks by name: the built-in ones, and those that installed packages register.

A package registers a task with an entry point in the group `tunekit.tasks`, whose value is the
name of the task's package. Nothing of a task is imported until it is asked for, so a broken one
does not affect the others.
"""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, TypeVar

from tunekit.errors import UserError
from tunekit.spec.model import Schema
from tunekit.spec.references import user_traceback
from tunekit.tasks.base.task import Task

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "tunekit.tasks"
BUILT_IN = ("classification", "detection", "segmentation", "vad", "active_learning")

T = TypeVar("T")


class _ByTaskName(Mapping[str, T]):
    """A mapping that loads a task's value when it is looked up."""

    def __init__(self, load: Callable[[str], T]) -> None:
        self._load = load

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in _plugins()

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise KeyError(name)
        return self._load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*BUILT_IN, *sorted(_plugins())]))

    def __len__(self) -> int:
        return len({*BUILT_IN, *_plugins()})


def _plugins() -> dict[str, list[metadata.EntryPoint]]:
    return _entry_points(tuple(sys.path))


@lru_cache(maxsize=4)
def _entry_points(path: tuple[str, ...]) -> dict[str, list[metadata.EntryPoint]]:
    """Return the entry points by name. `path` is the key of the cache, since it decides them."""
    found: dict[str, list[metadata.EntryPoint]] = {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found


def _providers(name: str) -> str:
    entries = _plugins()[name]
    return " and ".join(sorted(entry.dist.name if entry.dist else entry.value for entry in entries))


def _load(name: str, module: str, attribute: str, kind: type[T]) -> T:
    if name in BUILT_IN:
        return getattr(import_module(f"tunekit.tasks.{name}.{module}"), attribute)
    entry, *others = _plugins()[name]
    if others:
        raise UserError(
            f"the task '{name}' is registered more than once, by {_providers(name)}; "
            "uninstall all but one"
        )
    failure = f"the task '{name}' of {_providers(name)} cannot be loaded"
    if entry.attr:
        raise UserError(f"{failure}: its entry point should name a package, not '{entry.value}'")
    try:
        found = getattr(import_module(f"{entry.module}.{module}"), attribute, None)
    except Exception as error:  # Another package's code can fail in any way.
        raise UserError(f"{failure}:\n{user_traceback(error).rstrip()}") from None
    if not isinstance(found, kind):
        raise UserError(f"{failure}: {entry.module}.{module} needs {attribute}, a {kind.__name__}")
    return found


def _load_schema(name: str) -> Schema:
    return _load(name, "settings", "SCHEMA", Schema)


def _load_task(name: str) -> Task[Any, Any]:
    task = _load(name, "task", "TASK", Task)  # type: ignore[type-abstract]
    if task.name != name:
        raise UserError(
            f"{_providers(name)} registers the task '{task.name}' as '{name}'; "
            "the two names have to be the same"
        )
    if name in BUILT_IN and name in _plugins():
        _warn_of_clash(name, _providers(name))
    return task


@lru_cache
def _warn_of_clash(name: str, providers: str) -> None:
    logger.warning(
        "The task '%s' of %s is not used, since a built-in task has that name", name, providers
    )


SCHEMAS: Mapping[str, Schema] = _ByTaskName(_load_schema)
"""What the specs of each task can say. A lookup imports only that task's `settings`."""

TASKS: Mapping[str, Task[Any, Any]] = _ByTaskName(_load_task)
"""Each task. A lookup raises `UserError` for a registered task that is broken or ambiguous."""


def load_predictor(folder: str | Path, **options: str | None) -> Any:
    """Return the `Predictor` for a winner's folder. `options` are `precision` and `device`."""
    task = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))["task"]
    return TASKS[task].import_module("inference").Predictor(Path(folder), **options)
