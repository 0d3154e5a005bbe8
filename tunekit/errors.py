"""The errors that tunekit raises on purpose. Their text is written for the user.

`SearchFailed` and `Interrupted` carry a search's result, and are defined beside it in `api`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tunekit.plurals import plural


class TunekitError(Exception):
    """The work failed. The command prints the message and exits with `exit_status`."""

    exit_status = 1

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class UserError(TunekitError):
    """The user's input is wrong. The message names the cause and, where there is one, a remedy."""

    exit_status = 2


@dataclass(frozen=True)
class Problem:
    """One mistake in a spec, with its file, line and key."""

    source: str
    line: int | None
    key: str
    message: str

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}:{self.line}"
        return ": ".join(part for part in (place, self.key, self.message) if part)


class SpecError(UserError):
    """A spec is wrong. `problems` holds every mistake that was found in it."""

    MAX_SHOWN = 50

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"the spec has {count} {plural(count, 'mistake')}"]
        lines += [f"  {problem}" for problem in self.problems[: self.MAX_SHOWN]]
        if count > self.MAX_SHOWN:
            lines.append(f"  and {count - self.MAX_SHOWN} more")
        return "\n".join(lines)


@dataclass(frozen=True)
class Successor:
    """What to change in a command, so that it starts a new search that learns from an old one."""

    overrides: list[str]
    out: str | None
    """The new search's folder, unless its name gives it one."""


class IncompatibleSearch(UserError):
    """A folder holds a search that the spec or the data does not continue."""

    successor: Successor | None = None

    def __str__(self) -> str:
        if self.successor is None:
            return self.args[0]
        out = f", and give out={self.successor.out!r}" if self.successor.out else ""
        return self.with_remedy(f"add the overrides {self.successor.overrides}{out}")

    def with_remedy(self, how: str) -> str:
        """Return the message, which ends with `how` to start the successor."""
        return f"{self.args[0]}\nTo start a new search beside it that learns from its trials, {how}"


class DiskFull(TunekitError):
    """The disk is full, but nothing recorded is lost. The argument says what was being written."""

    def __str__(self) -> str:
        return f"the disk is full ({self.args[0]}). Make room, and the same command goes on"
