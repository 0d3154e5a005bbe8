"""What earlier batches asked for, and the labels that were filled into them.

An image is known by its file's content, so it can be renamed, moved or copied in between.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tunekit.data.files import read_text, walk
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import Item, label_studio, spreadsheet
from tunekit.tasks.classification.formats.table import clean_label

_ASKED = "asked.json"

Content = tuple[int, str]
"""A file's size and its SHA-256."""


class History:
    def __init__(self, folder: Path) -> None:
        found = (re.fullmatch(r"batch-(\d+)", entry.name) for entry in folder.iterdir())
        batches = {int(match[1]): folder / match[0] for match in found if match}
        self.next_batch = folder / f"batch-{max(batches, default=0) + 1:03}"
        self._labels = {c: label for batch in batches.values() for c, label in _read(batch).items()}
        self._sizes = {size for size, _ in self._labels}

    def answer(self, file: Path) -> str | None:
        """None if no batch has asked for this image, and empty if it got no label there."""
        return self._labels.get(_content(file)) if file.stat().st_size in self._sizes else None


def record(batch: Path, items: Sequence[Item]) -> None:
    asked = {spreadsheet.path_cell(item.name): _content(item.file) for item in items}
    (batch / _ASKED).write_text(json.dumps(asked), encoding="utf-8")


def _content(file: Path) -> Content:
    content = file.read_bytes()
    return len(content), hashlib.sha256(content).hexdigest()


def _read(batch: Path) -> dict[Content, str]:
    try:
        listed = json.loads(read_text(batch / _ASKED)).items()
        asked = {_comparable(path): (size, sha) for path, (size, sha) in listed}
    except (OSError, ValueError):
        raise UserError(
            f"{batch / _ASKED} is missing or damaged; restore it, or move {batch} away"
        ) from None
    labels = dict.fromkeys(asked.values(), "")
    for file, path, label in _answers(batch):
        if (content := asked.get(_comparable(path))) is None:
            raise UserError(f"{file} labels '{path}', which this batch did not ask for")
        if labels[content] not in ("", label):
            both = f"'{labels[content]}' and '{label}'"
            raise UserError(f"{batch} gives {path} two labels, {both}; remove one")
        labels[content] = label
    return labels


def _answers(batch: Path) -> Iterator[tuple[Path, str, str]]:
    for file in map(Path, walk(batch, (".csv", ".tsv", ".json"), depth=0)):
        if file.name != _ASKED:
            reader = label_studio if file.suffix.lower() == ".json" else spreadsheet
            for path, cell in reader.read_answers(file):
                if label := clean_label(cell):
                    yield file, path, label


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", path.strip())
