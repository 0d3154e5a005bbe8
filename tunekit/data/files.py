"""Find and read people's files, among what systems and tools leave beside them."""

import json
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tunekit.errors import UserError

LONGEST_PATH = 4096

_SPLITS = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validate", "validation", "dev", "eval"],
    "test": ["test", "testing", "holdout"],
}
_SPLIT_WORDS = {word: split for split, words in _SPLITS.items() for word in words}
_SNIFFED_BYTES = 1 << 16
_ORIGINALS, _CONVERTED = (".heic", ".heif", ".dcm"), (".jpg", ".jpeg", ".png")
_IGNORED_PREFIXES = (".", "__MACOSX", "__pycache__", "@eaDir", "~$")


class Unreadable(UserError):
    """A file cannot be read far enough to tell whether it is part of the data."""


def split_called(word: str) -> str | None:
    """Return `train`, `val` or `test` for any of the words that people use for them."""
    return _SPLIT_WORDS.get(word.strip().lower())


def split_within(name: str) -> str | None:
    """Return the last split that a name such as `train-00000-of-00002.parquet` mentions."""
    splits = map(split_called, reversed(re.split("[^A-Za-z]+", name)))
    return next(filter(None, splits), None)


def natural_order(name: str) -> list[str]:
    """Return a sort key that puts `2` before `10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name]


def _entries(folder: str | Path, suffixes: tuple[str, ...] = ()) -> list[os.DirEntry[str]]:
    """Return the subfolders, and the files with one of `suffixes`, sorted by name."""
    with os.scandir(folder) as found:
        kept = [
            entry
            for entry in found
            if entry.is_dir()
            or (entry.name.lower().endswith(suffixes) and (entry.is_file() or not is_pipe(entry)))
            or (".dcm" in suffixes and _is_bare_dicom(entry))
        ]
    kept = [entry for entry in kept if not entry.name.startswith(_IGNORED_PREFIXES)]
    return sorted(_each_image_once(kept) if ".jpg" in suffixes else kept, key=attrgetter("name"))


def _is_bare_dicom(entry: os.DirEntry[str]) -> bool:
    """Whether this is a DICOM image as scanners name them, such as `IM0001` or `1.2.840.7`."""
    _, dot, suffix = entry.name.rpartition(".")
    if (dot and not suffix.isdecimal()) or entry.name == "DICOMDIR" or not entry.is_file():
        return False
    with suppress(OSError), Path(entry).open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"
    return False


def _each_image_once(entries: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    """Leave out each HEIC or DICOM file that has a converted copy beside it, and our previews."""
    names = [entry.name.lower() for entry in entries]
    copies = {name.rpartition(".")[0] for name in names if name.endswith(_CONVERTED)}
    for entry, name in zip(entries, names, strict=True):
        has_copy = name.endswith(_ORIGINALS) and name.rpartition(".")[0] in copies
        is_preview = name.endswith(".preview.png") and Path(entry).parent.name == "runs"
        if not has_copy and not is_preview:
            yield entry


def is_pipe(file: str | os.PathLike[str]) -> bool:
    """Whether a file is a pipe, a device or a socket, of which reading may never end."""
    try:
        kind = stat.S_IFMT(os.stat(file).st_mode)  # noqa: PTH116 (as in `walk`)
    except (OSError, ValueError):
        return False
    return kind not in (stat.S_IFREG, stat.S_IFDIR)


def require_file(file: str | Path) -> None:
    """Raise `Unreadable` if a file is a pipe, a device or a socket."""
    if is_pipe(file):
        raise Unreadable(f"{file} is a pipe or a device, not a file")


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in `folder`, sorted, without hidden ones and those that tools leave."""
    return list(map(Path, _entries(folder)))


def walk(
    folder: str | Path, suffixes: tuple[str, ...], depth: int = 16, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield the files with one of `suffixes`, sorted, down to `depth` folders below.

    Links are followed. The paths are text, since a `Path` for each of a million files takes
    seconds.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in _entries(folder, suffixes):
        if not entry.is_dir():
            yield entry.path
        elif depth:
            yield from walk(entry.path, suffixes, depth - 1, (*above, real))


def read_start(file: str | Path, size: int) -> bytes:
    """Return the first `size` bytes of a file, to tell its format by.

    Zero bytes are left out, so that UTF-16 is recognised, and can then be refused by name.
    """
    with Path(file).open("rb") as stream:
        return stream.read(size).replace(b"\0", b"")


def read_text(file: str | Path, saved_as: str = "UTF-8") -> str:
    """Return a file's text. If it is not UTF-8, `Unreadable` says to save it as `saved_as`."""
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
    """Return the content of a JSON file. Raises `UserError` if it is not valid."""
    try:
        return json.loads(read_text(file), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UserError(f"{file}: not valid JSON: it is nested too deeply") from None
    except ValueError:
        raise UserError(f"{file}: not valid JSON: a number has too many digits") from None


def starts_with_keys(file: str | Path, *keys: str) -> bool:
    """Whether the first pages of a JSON file have all `keys`. It spares parsing a large file."""
    start = read_start(file, _SNIFFED_BYTES)
    return all(re.search(rb'"%s"\s*:' % key.encode(), start) for key in keys)


def read_xml(file: str | Path) -> ElementTree.Element:
    """Return the root of an XML file, with no namespace in any tag. Raises `UserError`."""
    if "<!ENTITY" in (text := read_text(file)):
        raise UserError(f"{file} declares XML entities, which are refused; write their text out")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        cause = str(error).partition(":")[0]
        raise UserError(f"{file}:{error.position[0]}: not valid XML: {cause}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `UserError` that names the file, or else `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror}") from None


def numbered_lines(file: str | Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither empty nor a comment, with its number from 1."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if (text := line.strip()) and not text.startswith("#"):
            yield number, text


def printable(name: object) -> str:
    """Return a file's name as valid text, whatever bytes the file system holds."""
    return str(name).encode(errors="backslashreplace").decode()


def some(names: list[str], shown: int = 5) -> str:
    """Join the first few `names` for a message, as in "a, b and 7 more"."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def comparable(stem: str) -> str:
    """Return a form of a name that is equal for names that macOS or Windows take as one."""
    return unicodedata.normalize("NFC", stem).casefold()


def shown(names: Iterable[str], count: int = 5) -> str:
    """Join the first few file names for a message, as `some` does, and make them printable."""
    return some(list(map(printable, names)), count)


def noted(names: list[str], what: str) -> list[str]:
    """Return a list with one note that counts and names files, or an empty one for no files."""
    return [f"{what} ({len(names):,}): {shown(names, 3)}"] if names else []
