"""A spec as plain data that remembers where each key was written, and collects its mistakes."""

import difflib
import os
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunekit.errors import Problem, SpecError

KeyPath = tuple[str | int, ...]

COMMAND_LINE = "command line"


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, else a list of them."""
    options = list(known)
    typed = str(word).lower()[:100]
    likeness = {o: difflib.SequenceMatcher(None, o.lower(), typed).ratio() for o in options}
    if options and likeness[nearest := max(options, key=likeness.__getitem__)] >= 0.6:
        return f"; did you mean '{nearest}'?"
    return f"; expected one of: {', '.join(options)}" if 0 < len(options) <= 25 else ""


@dataclass
class Document:
    source: str
    """How messages name the spec: its file, as the user gave it."""
    folder: Path
    """What relative paths in the spec start from."""
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: dict[KeyPath, Any] = field(default_factory=dict)
    """Each path that `key=value` set, with what stood there before."""
    problems: list[Problem] = field(default_factory=list)

    def override(self, path: KeyPath, value: Any) -> None:
        """Replace the node at `path`, creating the mappings that lead to it."""
        node = self.data
        for key in map(str, path[:-1]):
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        self.overridden.setdefault(path, node.get(str(path[-1])))
        node[str(path[-1])] = value

    def resolve(self, path: KeyPath, file: str | Path) -> Path:
        """The absolute form of a file name found at `path`, from wherever it was typed."""
        start = Path.cwd() if self._is_typed(path) else self.folder
        try:
            return (start / Path(file).expanduser()).resolve()
        except (OSError, RuntimeError) as error:
            self.complain(path, f"{reprlib.repr(str(file))} cannot be followed: {error}")
            return start

    def existing(self, path: KeyPath, file: str) -> Path:
        """As `resolve`, with a complaint if nothing is there."""
        found = self.resolve(path, file)
        if not os.path.exists(found):  # noqa: PTH110 (it also answers for a name that is too long)
            near = ""
            with suppress(OSError):
                near = did_you_mean(found.name, [other.name for other in found.parent.iterdir()])
            self.complain(path, f"{found} does not exist{near if near.endswith('?') else ''}")
        return found

    def complain(self, path: KeyPath, message: str, line: int | None = None) -> None:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
        if line is None and self._is_typed(path):
            problem = Problem(COMMAND_LINE, None, key, message)
        else:
            written = (self.lines[part] for part in _prefixes(path) if part in self.lines)
            problem = Problem(self.source, line or next(written, None), key, message)
        self.problems.append(problem)

    def raise_problems(self) -> None:
        if self.problems:
            problems = dict.fromkeys(self.problems)
            raise SpecError(sorted(problems, key=lambda p: (p.line is None, p.line)))

    def _is_typed(self, path: KeyPath) -> bool:
        """Whether `key=value` made the node at `path`, as its value or as a step of its key."""
        return any(
            path[: len(typed)] == typed or (typed[: len(path)] == path and path not in self.lines)
            for typed in self.overridden
        )


def _prefixes(path: KeyPath) -> list[KeyPath]:
    return [path[:length] for length in range(len(path), -1, -1)]
