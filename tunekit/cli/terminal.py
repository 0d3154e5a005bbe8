"""Where text goes: results to standard output, and everything else to standard error.

Markup is off, so that brackets in a file's name or an error stay as they are.
"""

import errno
import io
import json
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
progress = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_CONTROLS = {code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160)] if code != 10}


class _Unread(io.FileIO):
    """A standard stream that drops its text once the terminal has closed or the reader has gone."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            return len(content)


def outlive_the_terminal() -> None:
    """Keep a write that nobody can read from ending a search, or its clean stop."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Unread(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


def plain(text: str, style: str = "") -> Text:
    """Text that cannot steer the terminal, whatever a user's file put into it."""
    return Text(text.translate(_CONTROLS), style)


def print_error(message: str) -> None:
    progress.print(Text("error: ", "bold red") + plain(message))


def print_json(data: object) -> None:
    """Print one line of valid JSON. It has no word for infinity or NaN, so they become null."""
    finite = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite), flush=True)


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    for heading, text in facts:
        results.print(plain(f"{heading:<12}", "bold") + plain(text))


def short_path(path: Path | str) -> str:
    is_below = isinstance(path, Path) and path.is_relative_to(Path.cwd())
    return str(Path(path).relative_to(Path.cwd()) if is_below else path)


def command_line(*arguments: str) -> str:
    """A command to paste, which names the program so that this shell finds it."""
    program, on_path = Path(sys.argv[0]), shutil.which("tunekit")
    if program.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "tunekit", *arguments])
    found = on_path is not None and Path(on_path).resolve() == program.resolve()
    return shlex.join(["tunekit" if found else sys.argv[0], *arguments])
