"""The errors that tunekit raises on purpose. Their text is written for the user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunekit.api.result import SearchResult


class TunekitError(Exception):
    """The work failed."""

    exit_status = 1


class UserError(TunekitError):
    """The user's input is wrong. The message names the cause and, where there is one, a remedy."""

    exit_status = 2


@dataclass(frozen=True)
class Problem:
    """One mistake in a spec."""

    source: str
    line: int | None
    key: str
    message: str

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}:{self.line}"
        return ": ".join(part for part in (place, self.key, self.message) if part)


class SpecError(UserError):
    """Every mistake that was found in a spec."""

    SHOWN = 50

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"the spec has {count} mistake{'s' * (count > 1)}"]
        lines += [f"  {problem}" for problem in self.problems[: self.SHOWN]]
        if count > self.SHOWN:
            lines.append(f"  and {count - self.SHOWN} more")
        return "\n".join(lines)


class DiskFull(TunekitError):
    """Nothing that was recorded is lost. Its argument says what could not be written."""

    def __str__(self) -> str:
        return f"the disk is full ({self.args[0]}). Make room, and the same command goes on"


class SearchFailed(TunekitError):
    """A search ended without a usable winner. `result` holds what it did."""

    def __init__(self, message: str, result: "SearchResult") -> None:
        super().__init__(message)
        self.result = result


class Interrupted(KeyboardInterrupt):
    """A signal stopped a search cleanly. `result` holds the trials so far."""

    def __init__(self, signal_number: int, result: "SearchResult") -> None:
        super().__init__()
        self.exit_status = 128 + signal_number
        self.result = result
