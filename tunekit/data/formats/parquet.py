"""Read Parquet files as the `datasets` library writes them, within a limit on their growth."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tunekit.data.files import (
    Unreadable,
    printable,
    require_file,
    some,
    split_called,
    split_within,
    walk,
)
from tunekit.data.formats.class_table import Columns, Example, clean_label, to_table
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader, ReadOptions
from tunekit.errors import UserError

_ALWAYS_ALLOWED_BYTES = 128 << 20
_MOST_GROWTH = 200
_BYTES_OF_A_CELL = 100
_BATCH_ROWS = 256


@dataclass(frozen=True)
class _Shard:
    file: Path
    image_column: str
    examples: list[Example]
    """One for every row, with an empty label where the row has none."""
    classes: list[str]
    has_paths: bool
    """Whether the image column holds only the paths of files."""

    def images(self, unlabelled: bool) -> Iterator[Path | bytes]:
        """Yield the images of the labelled rows, or with `unlabelled`, of all."""
        for cell, example in zip(_cells(self.file, self.image_column), self.examples, strict=False):
            image = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
            if not (example.label or unlabelled):
                continue
            if isinstance(image, str):
                yield self.file.parent / image
            else:
                yield image if isinstance(image, bytes) else b""


class ParquetReader(Reader):
    """Reads Parquet files with a column of labels, and one of images or of their paths."""

    name = "parquet"
    description = "Parquet files"
    kinds = (CLASSES,)

    def find(self) -> list[str]:
        path, options = self.request.path, self.request.options
        if path.is_dir():
            files = walk(path, (".parquet",), depth=2)
            return [file for file in files if _holds_images(Path(file), options)]
        is_parquet = path.suffix.lower() == ".parquet" or options.format == self.name
        return [str(path)] if is_parquet else []

    def read(self, found: list[str]) -> ImageListing:
        path, options = self.request.path, self.request.options
        root = path if path.is_dir() else path.parent
        files, notes = _choose(root, list(map(Path, found)))
        shards = [
            _read_shard(file, file.relative_to(root), len(files) > 1, options) for file in files
        ]
        unlabelled = self.request.unlabelled
        examples = [e for shard in shards for e in shard.examples if e.label or unlabelled]
        if not examples:
            raise UserError(f"{path} has no row with a label")
        if blank := sum(len(shard.examples) for shard in shards) - len(examples):
            notes.append(f"Passed over {blank:,} rows that have no label")
        images = (image for each in shards if each.has_paths for image in each.images(unlabelled))
        linked = [image for image in images if isinstance(image, Path)]
        return ImageListing(
            table=to_table(examples, shards[0].classes),
            files=[*files, *linked],
            images=lambda: (image for shard in shards for image in shard.images(unlabelled)),
            notes=notes,
        )


def _choose(root: Path, files: list[Path]) -> tuple[list[Path], list[str]]:
    """Return the files to read, and a note on any others."""
    names = {file: file.relative_to(root) for file in files}
    training = [name for name in names.values() if split_within(name.as_posix()) == "train"]
    if not training:
        return files, []
    versions = sorted({name.parts[0] for name in training if len(name.parts) > 1})
    if len(versions) > 1:
        raise UserError(f"{root} holds several data sets ({some(versions)}); give one as the data")
    kept = [file for file in files if split_within(names[file].as_posix())]
    others = some([names[file].as_posix() for file in files if file not in kept])
    return kept, [f"Passed over, as they name no split: {others}"] if others else []


def _holds_images(file: Path, options: ReadOptions) -> bool:
    """Whether this is a file of the data set, and not another table that lies beside it."""
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        return Columns.fit(schema.names, options) or any(map(_is_embedded, schema.types))


def _is_embedded(kind: pa.DataType) -> bool:
    is_pair = pa.types.is_struct(kind) and "bytes" in [field.name for field in kind]
    return is_pair or kind in (pa.binary(), pa.large_binary())


def _read_shard(file: Path, name: Path, named_by_split: bool, options: ReadOptions) -> _Shard:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        embedded = [field.name for field in schema if _is_embedded(field.type)]
        if len(embedded) == 1 and not options.image_column:
            options = replace(options, image_column=embedded[0])
        columns = Columns.find(file, schema.names, options)
    image, label = schema.field(columns.image), schema.field(columns.label)
    if not _is_embedded(image.type) and image.type not in (pa.string(), pa.large_string()):
        raise UserError(f"{file}: the column '{image.name}' holds {image.type}, not image files")
    if pa.types.is_nested(label.type):
        raise UserError(f"{file}: the column '{label.name}' should hold one label for each image")
    classes = _class_names(schema, label.name)
    whole = split_within(name.as_posix()) if named_by_split else None
    labels, splits, groups = (
        repeat(None) if position is None else list(_cells(file, schema.names[position]))
        for position in (columns.label, columns.split, columns.group)
    )
    examples = []
    shown = printable(name.as_posix())
    for row, (value, word, group) in enumerate(zip(labels, splits, groups, strict=False)):
        place = f"{shown} row {row}"
        split = split_called(str(word)) if word else whole
        if word and not split:
            raise UserError(f"{place}: the split '{word}' should be train, val or test")
        group = None if group is None else str(group)
        examples.append(Example(place, _label(place, value, classes), split, group))
    return _Shard(file, image.name, examples, classes, not _is_embedded(image.type))


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [printable(name) for name in features[column]["names"]]
    except (KeyError, RecursionError, TypeError, ValueError):
        return []


def _label(place: str, value: Any, classes: list[str]) -> str:
    if value is None or value != value or (classes and value == -1):
        return ""
    if not classes or not isinstance(value, int):
        return clean_label(str(value))
    if not 0 <= value < len(classes):
        raise UserError(f"{place}: the label {value} is not among the {len(classes)} class names")
    return classes[value]


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    require_file(file)
    try:
        with file.open("rb") as stream, pq.ParquetFile(stream, buffer_size=2**20) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise Unreadable(f"{file} cannot be read as Parquet: {error}") from None


def _cells(file: Path, column: str) -> Iterator[Any]:
    """Yield a column's values.

    A value that is stored once can fill any number of rows, so what comes out is counted too.
    """
    with _opened(file) as parquet:
        if parquet.schema_arrow.names.count(column) > 1:
            raise UserError(f"{file} has more than one column called '{column}'")
        limit = max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * file.stat().st_size)
        sizes, rows, unpacked = _stated_sizes(parquet, column), 0, 0
        _require_within(file, column, sum(sizes), limit)
        # No value is larger than its chunk, so no batch can be larger than the limit.
        at_once = min(_BATCH_ROWS, limit // max([1, *sizes]))
        for batch in parquet.iter_batches(at_once, columns=[column], use_threads=False):
            values = batch[column]
            values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
            rows, unpacked = rows + len(values), unpacked + values.nbytes
            _require_within(file, column, unpacked, limit)
            yield from values.to_pylist()
        if rows != parquet.metadata.num_rows:
            raise ValueError(f"it has {rows:,} rows, and says {parquet.metadata.num_rows:,}")


def _stated_sizes(parquet: pq.ParquetFile, column: str) -> list[int]:
    """Return the stated bytes of each chunk of the column, or of one of its fields."""
    leaves = enumerate(parquet.schema)
    widths = {n: leaf.length for n, leaf in leaves if f"{leaf.path}.".startswith(f"{column}.")}
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = ((group.column(n), width) for group in groups for n, width in widths.items())
    return [
        abs(chunk.total_uncompressed_size) + abs(chunk.num_values) * max(_BYTES_OF_A_CELL, width)
        for chunk, width in chunks
    ]


def _require_within(file: Path, column: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{file}: the column '{column}' unpacks to over {_MOST_GROWTH} times the file's size, "
            "which is the limit. If that is right, save it without compression or dictionaries"
        )
