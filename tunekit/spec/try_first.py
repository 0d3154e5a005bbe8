"""Reads the configurations of `search.try_first`, and checks them against the space.

A nested setting may be written with dots, as the summary, the report, `trials.parquet` and
overrides show it. These all give the same: `{optimizer: {name: sgd, momentum: 0.9}}`,
`{optimizer: sgd, optimizer.momentum: 0.9}` and `{optimizer.sgd.momentum: 0.9}`.
"""

import reprlib
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from tunekit.spec.document import Document, KeyPath, did_you_mean
from tunekit.spec.space import Branch, Choice, Constant, Group, Node, Range

_PREFIXES = ("params", "space")
"""These start the columns of `trials.parquet` and the keys of overrides."""


def read_configuration(
    document: Document, path: KeyPath, space: Group, written: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the configuration at `path` without dotted keys, and complain about its mistakes."""
    reader = _ConfigurationReader(document)
    entries = []
    for key, value in written.items():
        first, _, rest = key.partition(".")
        has_prefix = rest and first in _PREFIXES and first not in space.members
        entries.append((rest if has_prefix else key, value))
    return reader.group(path, space, entries)


Entries = list[tuple[str, Any]]
"""Keys with their values. A key may have dots, and an empty one stands for the setting itself."""


class _ConfigurationReader:
    def __init__(self, document: Document) -> None:
        self._complain = document.complain

    def group(self, path: KeyPath, group: Group, entries: Entries) -> dict[str, Any]:
        params = {}
        for key, inner in _by_first_name(entries, group.members).items():
            if key in group.members:
                params[key] = self._setting((*path, key), group.members[key], inner)
            else:
                hint = did_you_mean(key, group.members)
                self._complain((*path, key), f"the space has no such setting{hint}")
        return params

    def _setting(self, path: KeyPath, node: Node, entries: Entries) -> Any:
        whole = [value for key, value in entries if not key]
        if len(whole) > 1:
            self._complain(path, "is given twice")
        if len(whole) == len(entries) and not isinstance(whole[0], Mapping):
            return self._single_value(path, node, whole[0])
        if isinstance(node, Group):
            return self.group(path, node, _opened(entries))
        if isinstance(node, Branch):
            return self._branch(path, node, _opened(entries))
        return self._single_value(path, node, _joined(entries))

    def _single_value(self, path: KeyPath, node: Node, value: Any) -> Any:
        complain, shown = self._complain, reprlib.repr(value)
        match node:
            case Group():
                complain(path, f"should hold settings by name, not {shown}")
            case Branch():
                name = self._branch_name(path, node, value)
                return value if name == str(value) else name
            case Range() if value not in node:
                steps = f", in steps of {node.step:g}" if node.step else ""
                bounds = f"{node.low:g} to {node.high:g}{steps}"
                complain(path, f"{shown} is not in the space's range, {bounds}")
            case Choice() if Choice.label(value) not in node.values:
                hint = did_you_mean(value, map(str, node.values))
                complain(path, f"{shown} is not among the choices{hint}")
            case Constant() if value != node.value:
                complain(path, f"the space has this as the constant {reprlib.repr(node.value)}")
        return value

    def _branch(self, path: KeyPath, node: Branch, entries: Entries) -> dict[str, Any]:
        names = [self._single_value(path, node, value) for key, value in entries if key == "name"]
        own = node.groups.get(str(names[0]) if names else node.default, Group({})).members
        settings = []
        for key, value in entries:
            name, rest = _split(key.removeprefix("choice."), node.groups)
            if name in node.groups and rest and _split(key, own)[0] not in own:
                names.append(name)
                settings.append((rest, value))
            elif key != "name":
                settings.append((key, value))
        if len(distinct := list(dict.fromkeys(map(str, names)))) > 1:
            self._complain(path, f"names both '{distinct[0]}' and '{distinct[1]}'; keep one")
            return {}
        if (chosen := distinct[0] if names else node.default) not in node.groups:
            return {}
        settings = [each for each in settings if self._suits(path, node, chosen, each[0])]
        named = {"name": names[0]} if names else {}
        return named | self.group(path, node.groups[chosen], settings)

    def _branch_name(self, path: KeyPath, node: Branch, written: Any) -> str:
        """Return the branch that `written` names. One's own part needs no folder."""
        if (name := str(written)) in node.groups:
            return name
        parts = [each for each in node.groups if ":" in each and PurePath(each).name == name]
        if len(parts) == 1:
            return parts[0]
        self._complain(path, f"unknown branch '{name}'{did_you_mean(name, node.groups)}")
        return name

    def _suits(self, path: KeyPath, node: Branch, chosen: str, key: str) -> bool:
        """Complain, and return False, if only other branches than `chosen` have the setting."""
        owners = [n for n, g in node.groups.items() if _split(key, g.members)[0] in g.members]
        if not owners or chosen in owners:
            return True
        message = f"belongs to the branch '{owners[0]}', and not to '{chosen}'"
        self._complain((*path, key), f"{message}; give {path[-1]}: {owners[0]} with it")
        return False


def _split(key: str, names: Iterable[str]) -> tuple[str, str]:
    """Return the first name in `key`, and the rest. One of `names` may have dots of its own."""
    starts = (name for name in names if f"{key}.".startswith(f"{name}."))
    first = max(starts, key=len, default=key.partition(".")[0])
    return first, key[len(first) + 1 :]


def _by_first_name(entries: Entries, names: Iterable[str]) -> dict[str, Entries]:
    found: dict[str, Entries] = {}
    for key, value in entries:
        first, rest = _split(key, names)
        found.setdefault(first, []).append((rest, value))
    return found


def _opened(entries: Entries) -> Entries:
    """Return a setting's own entries. A single value beside dotted keys is its `name`."""
    opened: Entries = []
    for key, value in entries:
        opened += (
            value.items() if not key and isinstance(value, Mapping) else [(key or "name", value)]
        )
    return opened


def _joined(entries: Entries) -> Any:
    """Return the value that `entries` spell, for a choice or a constant that may be a mapping."""
    if not any(key for key, _ in entries):
        return entries[0][1]
    return {key: _joined(inner) for key, inner in _by_first_name(_opened(entries), ()).items()}
