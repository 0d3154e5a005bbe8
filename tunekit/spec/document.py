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
"""The keys and list indices that lead to a value, such as `("search", "try_first", 0)`."""

COMMAND_LINE = "command line"


def spelling_hint(word: object, known: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the nearest of `known`, or "" if none is near `word`."""
    typed = str(word).lower()[:100]
    likeness = {each: difflib.SequenceMatcher(None, each.lower(), typed).ratio() for each in known}
    nearest = max(likeness, key=likeness.__getitem__, default=None)
    if nearest is None or likeness[nearest] < 0.6:
        return ""
    return f"; did you mean '{nearest}'?"


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: a near one, or else a few that exist."""
    options = list(known)
    listed = f"; expected one of: {', '.join(options)}" if 0 < len(options) <= 25 else ""
    return spelling_hint(word, options) or listed


@dataclass
class Document:
    """A spec that has been read but not checked, with the mistakes found in it so far."""

    source: str
    """The name by which messages call the spec, which is its file as the user gave it."""
    folder: Path
    """The folder that relative paths in the spec start from."""
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    """The line of each key in the file, counted from 1."""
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
        """Return the absolute form of a file name that stands at `path`.

        A name from the command line starts from the working directory, and not from `folder`.
        """
        start = Path.cwd() if self._is_overridden(path) else self.folder
        try:
            return (start / Path(file).expanduser()).resolve()
        except (OSError, RuntimeError) as error:
            self.complain(path, f"{reprlib.repr(str(file))} cannot be followed: {error}")
            return start

    def existing(self, path: KeyPath, file: str) -> Path:
        """Return the same as `resolve`, and complain if nothing is there."""
        found = self.resolve(path, file)
        if not os.path.exists(found):  # noqa: PTH110 (it also answers for a name that is too long)
            hint = ""
            with suppress(OSError):
                hint = spelling_hint(found.name, [other.name for other in found.parent.iterdir()])
            self.complain(path, f"{found} does not exist{hint}")
        return found

    def complain(self, path: KeyPath, message: str, line: int | None = None) -> None:
        """Add a mistake at `path` to `problems`, with the line on which it was written."""
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
        if line is None and self._is_overridden(path):
            problem = Problem(COMMAND_LINE, None, key, message)
        else:
            written = (self.lines[part] for part in _prefixes(path) if part in self.lines)
            problem = Problem(self.source, line or next(written, None), key, message)
        self.problems.append(problem)

    def raise_problems(self) -> None:
        """Raise `SpecError` with the mistakes in the order of their lines, if there are any."""
        if self.problems:
            problems = dict.fromkeys(self.problems)
            raise SpecError(sorted(problems, key=lambda p: (p.line is None, p.line)))

    def _is_overridden(self, path: KeyPath) -> bool:
        """Whether `key=value` made the node at `path`, as its value or as a step of its key."""
        return any(
            path[: len(typed)] == typed or (typed[: len(path)] == path and path not in self.lines)
            for typed in self.overridden
        )


def _prefixes(path: KeyPath) -> list[KeyPath]:
    return [path[:length] for length in range(len(path), -1, -1)]
