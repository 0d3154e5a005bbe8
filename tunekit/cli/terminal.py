"""Where text goes: results to standard output, and everything else to standard error.

Markup is off, so that brackets in a file's name or an error stay as they are.
"""

import errno
import io
import json
import logging
import shlex
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_ESCAPED_CONTROLS = {
    code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160)] if code != 10
}
_QUIET_SECONDS = 10
"""Without a terminal, long work gets a line this often."""


class _TolerantStream(io.FileIO):
    """A standard stream that drops its text once the terminal has closed or the reader has gone."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            return len(content)


def ignore_closed_output() -> None:
    """Keep a write that nobody can read from ending a search, or its clean stop."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_TolerantStream(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


def plain(text: str, style: str = "") -> Text:
    """Return text that cannot steer the terminal, whatever a user's file put into it."""
    return Text(text.translate(_ESCAPED_CONTROLS), style)


def print_error(message: str) -> None:
    """Print the message of an error that ends the command."""
    stderr.print(Text("error: ", "bold red") + plain(message))


def print_json(data: object) -> None:
    """Print one line of valid JSON. It has no word for infinity or NaN, so they become null."""
    finite = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite), flush=True)


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Print pairs of a heading and a text in two columns."""
    for heading, text in facts:
        stdout.print(plain(f"{heading:<12}", "bold") + plain(text))


def short_path(path: Path | str) -> str:
    """Return a path relative to the working folder if it lies below it. A URI stays as it is."""
    if isinstance(path, Path) and path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def command_line(*arguments: str) -> str:
    """Return a command to paste, which names the program so that this shell finds it."""
    program = Path(sys.argv[0])
    if program.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "tunekit", *arguments])
    on_path = shutil.which("tunekit")
    found = on_path is not None and Path(on_path).resolve() == program.resolve()
    return shlex.join(["tunekit" if found else sys.argv[0], *arguments])


class _LogHandler(logging.Handler):
    """Prints log records as lines, and those of `with_progress` as a bar."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._last_line = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        counts = getattr(record, "progress", None)
        if counts is None:
            style = "yellow" if record.levelno >= logging.WARNING else ""
            self._print(record.getMessage(), style)
        elif stderr.is_interactive:
            self._draw(*counts)
        elif counts[0] < counts[1] and time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._print("  {:,} of {:,}".format(*counts))

    def _print(self, text: str, style: str = "") -> None:
        self._last_line = time.monotonic()
        stderr.print(plain(text, style))

    def _draw(self, done: int, total: int) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        if self._bar is None:
            columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
            self._bar = Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
            self._bar.add_task("", total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done)
        if done >= total:
            self._bar.stop()
            self._bar = None


def show_log_records() -> None:
    """Send the package's log records to standard error."""
    logger = logging.getLogger("tunekit")
    logger.addHandler(_LogHandler())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
