"""Read the files in which annotation tools name the classes of masks."""

import json
import unicodedata
from collections.abc import Callable
from pathlib import Path

from tunekit.data.files import printable, read_text
from tunekit.data.formats.tree import FileTree
from tunekit.data.sheets import plain_heading, read_sheet, whole

Named = dict[str, int | str]
"""The index or the colour of each class, by its name."""

_NAME = ("name", "class", "classname", "classnames", "label")
_INDEX = ("pixelvalue", "index", "id", "value")


def find_class_file(tree: FileTree) -> str | None:
    """Return the outermost file whose name is one that tools give to a list of classes."""
    found = [name for name in tree.ending(*_READERS) if Path(name).name.lower() in _READERS]
    return min(found, key=lambda name: name.count("/"), default=None)


def read_class_file(file: Path) -> Named | None:
    """Return the classes in a file, or None if it is not in the form that its name promises."""
    try:
        named = _READERS[file.name.lower()](file)
        return {_tidy(name): value for name, value in named.items()} or None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return None


def as_colour(red: int | str, green: int | str, blue: int | str) -> str:
    """Return three channels, from 0 to 255, as a colour such as `#6EC1E4`."""
    return "#" + bytes(map(int, (red, green, blue))).hex().upper()


def _supervisely(file: Path) -> Named:
    return {entry["title"]: entry["color"] for entry in json.loads(read_text(file))["classes"]}


def _decathlon(file: Path) -> Named:
    """Read `labels`, in which the Medical Decathlon has the values first, and nnU-Net the names."""
    labels = json.loads(read_text(file))["labels"]
    if all(map(str.isdecimal, labels)):
        return {name: int(value) for value, name in labels.items()}
    return {name: int(value) for name, value in labels.items()}


def _cvat(file: Path) -> Named:
    """Read lines of `name:red,green,blue::`."""
    lines = (line.split(":") for line in _lines(file) if not line.startswith("#"))
    return {name.strip(): as_colour(*colour.split(",")) for name, colour, *_ in lines}


def _names(file: Path) -> Named:
    """Read one name a line, from index 0 on. LabelMe starts with a name for void."""
    return {name: n for n, name in enumerate(name for name in _lines(file) if name != "__ignore__")}


def _table(file: Path) -> Named:
    """Read a column of names, and either one of indexes or `r`, `g` and `b`."""
    header, *rows = read_sheet(
        file, lambda cells: len(cells) > 1 and any(plain_heading(c) in _NAME for c in cells)
    )
    found: Named = {}
    for row in rows:
        cells = dict(zip(map(plain_heading, header.cells), row.cells, strict=False))
        name = next((cells[key] for key in _NAME if key in cells), "")
        channels = [cells.get(key) or cells.get(key[0]) for key in ("red", "green", "blue")]
        indexes = [cells[key] for key in _INDEX if key in cells]
        numbers = [whole(str(cell)) for cell in (channels if all(channels) else indexes[:1])]
        found[name] = as_colour(*numbers) if all(channels) else int(numbers[0])
    return found


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def _tidy(name: str) -> str:
    if not name.strip():
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", printable(name.strip()))


_READERS: dict[str, Callable[[Path], Named]] = {
    **dict.fromkeys(["classes.json", "meta.json"], _supervisely),
    "dataset.json": _decathlon,
    "labelmap.txt": _cvat,
    **dict.fromkeys(["classes.txt", "class_names.txt", "codes.txt"], _names),
    **dict.fromkeys(["class_dict.csv", "_classes.csv", "classes.csv"], _table),
}
