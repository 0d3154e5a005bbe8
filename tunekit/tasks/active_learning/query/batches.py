"""The folders of batches: writing a new one, and reading the labels filled into earlier ones.

An image is known by its file's content, so it can be renamed, moved or copied in between. Only one
whose content is gone is known by its name, as after it was turned or tagged.
"""

import hashlib
import io
import json
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from tunekit.data.cache import file_digest
from tunekit.data.decoding import Source
from tunekit.data.files import noted, read_json, reading, walk
from tunekit.data.formats.classes.labels import clean_label
from tunekit.data.pixels import read_picture
from tunekit.data.sheets import path_cell
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import PickedItem, formats
from tunekit.training.drawing import INK, contact_sheet
from tunekit.training.lettering import save_picture

_ASKED = "asked.json"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

Content = tuple[int, str]
"""A file's size and its SHA-256."""


_TILE = 160
_FILES = {
    "csv": "labels.csv",
    "sheet": "sheet.png",
    "label_studio": "label-studio.json",
    "label_studio_config": "label-studio.xml",
}


class History:
    """What the earlier batches in `folder` asked for, and the labels that they were given."""

    def __init__(self, folder: Path) -> None:
        found = (re.fullmatch(r"batch-(\d+)", entry.name) for entry in folder.iterdir())
        batches = dict(sorted((int(match[1]), folder / match[0]) for match in found if match))
        self.is_empty = not batches
        self.next_batch = folder / f"batch-{max(batches, default=0) + 1:03}"
        asked = {batch: _asked_in(batch) for batch in batches.values()}
        self._names = {c: name for listed in asked.values() for name, c in listed.items()}
        self._labels = dict.fromkeys(self._names, "")
        everything = {name: content for content, name in self._names.items()}
        for place in [*asked, folder]:  # One export can hold the tasks of many batches.
            self._read(place, everything | asked.get(place, {}))

    def answers(
        self, images: Iterable[tuple[int, str, Source]]
    ) -> tuple[dict[int, str], list[str]]:
        """Return the labels of the rows that were asked for, and notes for the user.

        `images` has each row with its name and its image. A label is empty where none was given.
        """
        sizes, known, listed = {size for size, _ in self._labels}, {}, {}
        for row, name, image in images:
            listed[row] = name
            if _size(image) in sizes and (content := _content(image)) in self._labels:
                known[row] = content
        gone = {self._names[c]: c for c in self._labels.keys() - set(known.values())}
        names = {_comparable(path_cell(listed[n])): n for n in listed.keys() - known}
        edited = {names[name]: gone.pop(name) for name in sorted(gone.keys() & names.keys())}
        lost = sorted(name for name, content in gone.items() if self._labels[content])
        changed = [listed[row] for row in edited]
        notes = noted(
            changed, "Images that changed since they were asked for, and keep their label"
        )
        notes += noted(lost, "Batches label images that the data no longer has")
        return {row: self._labels[content] for row, content in (known | edited).items()}, notes

    def _read(self, folder: Path, asked: Mapping[str, Content]) -> None:
        with reading(folder):
            answers = list(_answers(folder))
        if not answers and (workbook := next(walk(folder, _WORKBOOKS, depth=0), None)):
            raise UserError(f"{workbook} cannot be read; save it there as CSV, or move it away")
        for file, path, label in answers:
            if (content := asked.get(_comparable(path))) is None:
                raise UserError(f"{file} labels '{path}', which no batch asked for")
            if (other := self._labels[content]) not in ("", label):
                raise UserError(
                    f"the batches give {path} two labels, '{other}' and, in {file}, '{label}'; "
                    "remove one"
                )
            self._labels[content] = label


def write_batch(
    batch: Path,
    items: Sequence[PickedItem],
    sources: Sequence[Source],
    classes: Sequence[str],
    root: Path,
) -> dict[str, Path]:
    """Write a CSV to fill in, a contact sheet and tasks for Label Studio into `batch`.

    The folder appears whole or not at all, since its items count as asked for from then on. Where
    one of the `sources` is bytes, these are written to its item's file, which lies in the batch.

    Returns:
        The files, by their names in a `QueryResult`.
    """
    captions = [
        [
            (f"{rank}. {item.file.name}", INK),
            (f"{item.prediction}? ({item.confidence:.0%})" if item.prediction else "", "grey"),
        ]
        for rank, item in enumerate(items, 1)
    ]
    images = [read_picture(source, _TILE) for source in sources]
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=batch.parent) as scratch:
        (draft := Path(scratch, batch.name)).mkdir()
        formats.write_sheet(draft / _FILES["csv"], items)
        sheet = contact_sheet(
            f"To label: {batch.name}", images, captions, (_TILE, _TILE), columns=10
        )
        save_picture(sheet, draft / _FILES["sheet"])
        formats.write_tasks(draft / _FILES["label_studio"], items, root)
        formats.write_config(draft / _FILES["label_studio_config"], classes)
        for item, source in zip(items, sources, strict=True):
            if isinstance(source, bytes):
                (file := draft / item.file.relative_to(batch)).parent.mkdir(exist_ok=True)
                file.write_bytes(source)
        record(draft, {item.name: source for item, source in zip(items, sources, strict=True)})
        draft.rename(batch)
    return {key: batch / name for key, name in _FILES.items()}


def file_of(source: Source, batch: Path, rank: int) -> Path:
    """Return the file in which whoever labels finds an image. One from Parquet gets a new one."""
    if not isinstance(source, bytes):
        return Path(os.path.normpath(source))  # Resolving would follow links out of the data.
    with Image.open(io.BytesIO(source)) as image:
        return batch / "images" / f"{rank:04}.{str(image.format).lower()}"


def record(batch: Path, images: Mapping[str, Source]) -> None:
    """Note in `batch` the name and the content of each image that it asks for."""
    asked = {path_cell(name): _content(image) for name, image in images.items()}
    (batch / _ASKED).write_text(json.dumps(asked), encoding="utf-8")


def _size(image: Source) -> int:
    return len(image) if isinstance(image, bytes) else Path(image).stat().st_size


def _content(image: Source) -> Content:
    sha = hashlib.sha256(image).hexdigest() if isinstance(image, bytes) else file_digest(image)
    return _size(image), sha


def _asked_in(batch: Path) -> dict[str, Content]:
    try:
        listed = read_json(batch / _ASKED).items()
        return {_comparable(path): (int(size), str(sha)) for path, (size, sha) in listed}
    except (AttributeError, OSError, OverflowError, TypeError, UserError, ValueError):
        raise UserError(
            f"{batch / _ASKED} is missing or damaged; restore it, or move {batch} away"
        ) from None


def _answers(folder: Path) -> Iterator[tuple[Path, str, str]]:
    for file in map(Path, walk(folder, (".csv", ".tsv", ".json"), depth=0)):
        if file.name != _ASKED:
            is_json = file.suffix.lower() == ".json"
            read = formats.read_label_studio_labels if is_json else formats.read_sheet_labels
            for path, cell in read(file):
                if label := clean_label(cell):
                    yield file, path, label


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", path.strip())
