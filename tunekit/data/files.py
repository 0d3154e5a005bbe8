"""Find people's files among what systems and tools leave beside them."""

import json
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from tunekit.errors import UserError

LONGEST_PATH = 4096

_SPLITS = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validate", "validation", "dev", "eval"],
    "test": ["test", "testing", "holdout"],
}
_SPLIT_WORDS = {word: split for split, words in _SPLITS.items() for word in words}
_LITTER = (".", "__MACOSX", "__pycache__", "@eaDir", "~$")


class Unreadable(UserError):
    """A file cannot be read far enough to tell whether it is part of the data."""


def split_called(word: str) -> str | None:
    """`train`, `val` or `test`, for any of the words that people use for them."""
    return _SPLIT_WORDS.get(word.strip().lower())


def split_within(name: str) -> str | None:
    """The last split that a name such as `train-00000-of-00002.parquet` mentions."""
    splits = map(split_called, reversed(re.split("[^A-Za-z]+", name)))
    return next(filter(None, splits), None)


def natural_order(name: str) -> list[str]:
    """A sort key that puts `2` before `10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name]


def _entries(folder: str | Path, suffixes: tuple[str, ...] = ()) -> list[os.DirEntry[str]]:
    """The folders, and the files with one of `suffixes`."""
    with os.scandir(folder) as found:
        kept = [
            entry
            for entry in found
            if entry.is_dir()
            or (entry.name.lower().endswith(suffixes) and (entry.is_file() or not is_pipe(entry)))
        ]
    return sorted((e for e in kept if not e.name.startswith(_LITTER)), key=attrgetter("name"))


def is_pipe(file: str | os.PathLike[str]) -> bool:
    """Or a device, or a socket: reading one may never end."""
    try:
        kind = stat.S_IFMT(os.stat(file).st_mode)  # noqa: PTH116 (as in `walk`)
    except (OSError, ValueError):
        return False
    return kind not in (stat.S_IFREG, stat.S_IFDIR)


def require_file(file: str | Path) -> None:
    if is_pipe(file):
        raise Unreadable(f"{file} is a pipe or a device, not a file")


def subfolders(folder: Path) -> list[Path]:
    return list(map(Path, _entries(folder)))


def walk(
    folder: str | Path, suffixes: tuple[str, ...], depth: int = 16, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Files with one of `suffixes`, sorted, down to `depth` folders below. Links are followed.

    They come as text, since a `Path` for each of a million files takes seconds.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in _entries(folder, suffixes):
        if not entry.is_dir():
            yield entry.path
        elif depth:
            yield from walk(entry.path, suffixes, depth - 1, (*above, real))


def read_text(file: str | Path, saved_as: str = "UTF-8") -> str:
    require_file(file)
    content = Path(file).read_bytes()
    try:
        text, wrong = content.decode("utf-8-sig"), content.find(0)  # No text holds a zero byte.
    except UnicodeDecodeError as error:
        text, wrong = "", error.start
    if wrong >= 0:
        line = content.count(b"\n", 0, wrong) + 1
        raise Unreadable(f"{file}:{line}: not UTF-8 text; save it as '{saved_as}'")
    return text


def read_json(file: str | Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(file), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UserError(f"{file}: not valid JSON: it is nested too deeply") from None
    except ValueError:
        raise UserError(f"{file}: not valid JSON: a number has too many digits") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror}") from None


def numbered_lines(file: str | Path) -> Iterator[tuple[int, str]]:
    """Those that are neither empty nor comments."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if (text := line.strip()) and not text.startswith("#"):
            yield number, text


def printable(name: object) -> str:
    """A file's name as valid text, whatever bytes the file system holds."""
    return str(name).encode(errors="backslashreplace").decode()


def some(names: list[str], shown: int = 5) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def comparable(stem: str) -> str:
    """Equal for names that macOS or Windows take as one."""
    return unicodedata.normalize("NFC", stem).casefold()


def shown(names: Iterable[str], count: int = 5) -> str:
    return some(list(map(printable, names)), count)


def noted(names: list[str], what: str) -> list[str]:
    """A note that counts and names files, if there are any."""
    return [f"{what} ({len(names):,}): {shown(names, 3)}"] if names else []
