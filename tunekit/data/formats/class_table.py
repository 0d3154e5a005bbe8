"""The table that every format of classes becomes, and how its columns are found in a file."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tunekit.data.files import natural_order
from tunekit.data.formats.reader import ReadOptions
from tunekit.data.sheets import SPLIT_HEADINGS, plain_heading
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean

# In order of preference, as `plain_heading` gives them.
_IMAGE = (
    "path filepath imagepath imgpath filename file imagefile image img imagename photo imageid id"
)
_LABEL = "label class classname category target labels classlabel species"
_SPLIT = " ".join(SPLIT_HEADINGS)
_MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}


class Example(NamedTuple):
    """One row of the table. The label is empty for an image that has none."""

    name: str
    label: str
    split: str | None = None
    group: str | None = None


def clean_label(cell: str) -> str:
    """Return a cell as a label. `1.0` becomes `1`, and `NA` and its like become empty."""
    label = unicodedata.normalize("NFC", " ".join(cell.split()))
    return "" if label in _MISSING else re.sub(r"^(-?\d+)\.0$", r"\1", label)


def to_table(examples: Iterable[Example], class_order: Sequence[str] = ()) -> pa.Table:
    """Return the table of `examples`. The dictionary of its `label` has the classes in order.

    Those in `class_order` come first, and the others follow by name.
    """
    schema = pa.schema(dict.fromkeys(Example._fields, pa.string()))
    rest = iter(examples)
    chunks = iter(lambda: list(islice(rest, 512)), [])
    batches = (pa.record_batch(list(zip(*chunk, strict=True)), schema) for chunk in chunks)
    table = pa.Table.from_batches(batches, schema).combine_chunks()
    present = set(table["label"].unique().to_pylist())
    ordered = dict.fromkeys([*class_order, *sorted(present, key=natural_order)])
    classes = pa.array([name for name in ordered if name in present], pa.string())
    codes = pc.index_in(table["label"], classes).combine_chunks().cast(pa.int64())
    label = pa.DictionaryArray.from_arrays(codes, classes)
    return table.drop_columns("label").append_column("label", label)


@dataclass(frozen=True)
class Columns:
    """The positions of the columns that matter in a header."""

    image: int
    label: int
    split: int | None = None
    group: int | None = None

    @staticmethod
    def fit(header: Sequence[str], options: ReadOptions) -> bool:
        """Whether a header has both a column of images and one of labels."""
        return None not in _required(header, options)

    @classmethod
    def find(cls, file: Path, header: Sequence[str], options: ReadOptions) -> "Columns":
        """Find the columns in the header of `file`. Raises `UserError` if one is missing."""
        image, label = _required(header, options)
        group = _position(header, options.group, "group")
        for key, position in [("image_column", image), ("label_column", label), ("group", group)]:
            asked = getattr(options, key)
            if position is None and asked:
                hint = did_you_mean(asked, header)
                raise UserError(f"data.{key}: {file} has no column '{asked}'{hint}")
            if position is None and key != "group":
                found = f"{file} has the columns {', '.join(header[:20])}"
                raise UserError(f"{found}; name the right one with data.{key}=NAME")
            if position is not None and header.count(header[position]) > 1:
                raise UserError(f"{file} has more than one column called '{header[position]}'")
        assert image is not None and label is not None
        return cls(image, label, _position(header, None, _SPLIT), group)


def _required(header: Sequence[str], options: ReadOptions) -> tuple[int | None, int | None]:
    image = _position(header, options.image_column, _IMAGE)
    return image, _position(header, options.label_column, _LABEL)


def _position(header: Sequence[str], asked: str | None, usual: str) -> int | None:
    if asked in header:
        return header.index(asked)
    plain = [plain_heading(name) for name in header]
    wanted = [plain_heading(asked)] if asked else usual.split()
    return next((plain.index(name) for name in wanted if name in plain), None)
