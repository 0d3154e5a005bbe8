"""The table that every format becomes, and how its columns are recognised in people's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tunekit.data.files import natural_order
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean
from tunekit.tasks.classification.settings import ClassificationData

# In order of preference, in lower case and without spaces or punctuation.
_IMAGE = (
    "path filepath imagepath imgpath filename file imagefile image img imagename photo imageid id"
)
_LABEL = "label class classname category target labels classlabel species"
_SPLIT = "split set subset partition"


@dataclass(frozen=True)
class Example:
    name: str
    label: str
    split: str | None = None
    group: str | None = None


def to_table(examples: Sequence[Example], class_order: Sequence[str] = ()) -> pa.Table:
    """Columns `name`, `split`, `group`, and `label`, whose dictionary is the classes in order."""
    labels = pa.array([example.label for example in examples], pa.string())
    present = set(labels.unique().to_pylist())
    ordered = dict.fromkeys([*class_order, *sorted(present, key=natural_order)])
    codes = {name: code for code, name in enumerate(filter(present.__contains__, ordered))}
    indices = pa.array([codes[example.label] for example in examples], pa.int64())
    columns = {
        column: pa.array([getattr(example, column) for example in examples], pa.string())
        for column in ("name", "split", "group")
    }
    label = pa.DictionaryArray.from_arrays(indices, pa.array(list(codes), pa.string()))
    return pa.table(columns | {"label": label})


@dataclass(frozen=True)
class Columns:
    """Positions in a header."""

    image: int
    label: int
    split: int | None = None
    group: int | None = None

    @staticmethod
    def fit(header: Sequence[str], data: ClassificationData) -> bool:
        return None not in _required(header, data)

    @classmethod
    def find(cls, file: Path, header: Sequence[str], data: ClassificationData) -> "Columns":
        image, label = _required(header, data)
        group = _position(header, data.group, "group")
        for key, position in [("image_column", image), ("label_column", label), ("group", group)]:
            asked = getattr(data, key)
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


def _required(header: Sequence[str], data: ClassificationData) -> tuple[int | None, int | None]:
    image = _position(header, data.image_column, _IMAGE)
    return image, _position(header, data.label_column, _LABEL)


def _position(header: Sequence[str], asked: str | None, usual: str) -> int | None:
    if asked in header:
        return header.index(asked)
    plain = [_plain(name) for name in header]
    wanted = [_plain(asked)] if asked else usual.split()
    return next((plain.index(name) for name in wanted if name in plain), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
