"""Read Parquet files as the `datasets` library writes them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tunekit.data.decoding import Source
from tunekit.data.files import printable, some, split_within, walk
from tunekit.data.formats.classes.columns import Columns, has_usual_columns
from tunekit.data.formats.classes.examples import Part, has_tags, read_examples, to_table
from tunekit.data.formats.classes.folder_layout import class_folders
from tunekit.data.formats.classes.labels import as_cell
from tunekit.data.formats.classes.listed_images import find_images, is_image_name
from tunekit.data.formats.classes.parquet_columns import is_list, may_lack, opened, values_of
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader, ReadRequest
from tunekit.data.formats.tables import (
    IMAGE_HEADINGS,
    Cell,
    Table,
    position,
)
from tunekit.errors import UserError


@dataclass(frozen=True)
class _Shard:
    """One Parquet file of a data set."""

    request: ReadRequest
    file: Path
    name: str

    @cached_property
    def schema(self) -> pa.Schema:
        with opened(self.file) as parquet:
            return parquet.schema_arrow

    @cached_property
    def columns(self) -> Columns:
        schema, options = self.schema, self.request.options
        bulky = [n for n, t in enumerate(schema.types) if _is_embedded(t) or pa.types.is_nested(t)]
        table = Table(self.file, schema.names, cache(self._cells), self._place, bulky=bulky)
        embedded = [n for n, kind in enumerate(schema.types) if _is_embedded(kind)]
        columns = Columns.find(table, options, embedded[0] if len(embedded) == 1 else None)
        image = schema.field(columns.image)
        if not _is_embedded(image.type) and image.type not in (pa.string(), pa.large_string()):
            problem = f"the column '{image.name}' holds {image.type}, not image files"
            raise UserError(f"{self.file}: {problem}")
        has_masks = len(embedded) > 1 and columns.label is None and not columns.flags
        if columns.label in embedded or (has_masks and not columns.candidates()):
            raise UserError(
                f"{self.file} has a second image in each row, and no class. If those are masks, "
                "they are for the task segmentation, which reads them from folders"
            )
        label = None if columns.label is None else schema.field(columns.label)
        if label is not None and pa.types.is_nested(label.type) and not is_list(label.type):
            problem = f"the column '{label.name}' should hold a label or a list of tags"
            raise UserError(f"{self.file}: {problem}")
        return columns

    @cached_property
    def links(self) -> dict[int, str]:
        """The file of each row that has only the path of its image."""
        image = self.schema.field(self.columns.image)
        if _is_embedded(image.type) and not may_lack(self.file, f"{image.name}.bytes"):
            return {}
        names = {n: each for n, each in enumerate(self._images()) if isinstance(each, str)}
        files = find_images(self.request, self.file, list(names.values()))
        return dict(zip(names, files, strict=True))

    def as_part(self, split: str | None) -> Part:
        label = self.columns.label
        plain = (n for n, kind in enumerate(self.schema.types) if not _is_embedded(kind))
        # The number of rows that a file states is believed only once a column has been read.
        rows = range(len(self.columns.table.cells(next(plain, 0) if label is None else label)))
        images = [self.links.get(row) or (self.name, row) for row in rows]
        return Part(self.columns, split, list(map(self._place, rows)), images)

    def images(self) -> Iterator[Source]:
        """Yield the image of each row."""
        for row, image in enumerate(self._images()):
            yield self.links.get(row) or (image if isinstance(image, bytes) else b"")

    def class_order(self) -> list[str]:
        """Return the stored names of the column of labels, or of any column if none is usual."""
        label, names = self.columns.label, self.schema.names
        columns = names if label is None else [names[label]]
        return [name for column in columns for name in self._class_names(column)]

    def _class_names(self, column: str) -> list[str]:
        """Return the names that the `datasets` library has stored for a column's numbers."""
        try:
            feature = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][column]
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            return [printable(name) for name in feature["names"]]
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            return []

    def _images(self) -> Iterator[Any]:
        for cell in values_of(self.file, self.schema.names[self.columns.image]):
            yield cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell

    def _place(self, row: int) -> str:
        return f"{self.name} row {row}"

    def _cells(self, column: int) -> Sequence[Cell]:
        field = self.schema.field(column)
        values = values_of(self.file, field.name)
        if _is_embedded(field.type) or (pa.types.is_nested(field.type) and not is_list(field.type)):
            return [None for _ in values]
        if classes := self._class_names(field.name):
            return [_named(self._place(row), value, classes) for row, value in enumerate(values)]
        return list(map(as_cell, values))


class ParquetReader(Reader):
    """Reads Parquet files with columns of labels, and one of images or of their paths."""

    name = "parquet"
    description = "Parquet files"
    kinds = (CLASSES,)

    def find(self) -> list[str]:
        path, options = self.request.path, self.request.options
        if path.is_dir():
            files = walk(path, (".parquet",), depth=2)
            return [file for file in files if self._holds_images(Path(file))]
        is_parquet = path.suffix.lower() == ".parquet" or options.format == self.name
        return [str(path)] if is_parquet else []

    def read(self, found: list[str]) -> ImageListing:
        path, options = self.request.path, self.request.options
        root = path if path.is_dir() else path.parent
        files, notes = _choose(root, list(map(Path, found)))
        shards = [_Shard(self.request, f, printable(f.relative_to(root).as_posix())) for f in files]
        parts = [s.as_part(split_within(s.name) if len(files) > 1 else None) for s in shards]
        listed, more = read_examples(parts, options)
        kept = {n: e for n, e in listed.items() if e.label != "" or self.request.unlabelled}
        if not kept:
            raise UserError(f"{path} has no row with a label")
        if len(kept) < len(listed):
            more.append(f"Passed over {len(listed) - len(kept):,} rows that have no label")
        keys = [image for part in parts for image in part.images]
        linked = [key for row in kept if isinstance(key := keys[row], str)]
        return ImageListing(
            table=to_table(kept.values(), shards[0].class_order(), has_tags(kept.values())),
            files=[*files, *linked],
            images=partial(_images, shards, set(kept)),
            notes=notes + more,
        )

    def _holds_images(self, file: Path) -> bool:
        """Whether this is a file of the data set, and not another table that lies beside it."""
        options = self.request.options
        with opened(file) as parquet:
            schema = parquet.schema_arrow
        if has_usual_columns(schema.names, options) or any(map(_is_embedded, schema.types)):
            return True
        column = position(schema.names, options.image_column, IMAGE_HEADINGS)
        if column is None or (options.format == "auto" and class_folders(self.request.path)):
            return False
        first = islice(values_of(file, schema.names[column]), 20)
        return any(isinstance(name, str) and is_image_name(name) for name in first)


def _images(shards: list[_Shard], rows: set[int]) -> Iterator[Source]:
    images = (image for shard in shards for image in shard.images())
    return (image for row, image in enumerate(images) if row in rows)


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


def _is_embedded(kind: pa.DataType) -> bool:
    is_pair = pa.types.is_struct(kind) and "bytes" in [field.name for field in kind]
    return is_pair or kind in (pa.binary(), pa.large_binary())


def _named(place: str, value: Any, classes: list[str]) -> Cell:
    """Return the classes that numbers stand for as a list, which is then taken as it is."""
    numbers = value if isinstance(value, list) else [value]
    if not all(isinstance(number, int) for number in numbers):
        return None if value == -1 else as_cell(value)
    if numbers == [-1]:
        return None
    if wrong := [number for number in numbers if not 0 <= number < len(classes)]:
        raise UserError(
            f"{place}: the label {wrong[0]} is not among the {len(classes)} class names"
        )
    return tuple(classes[number] for number in numbers)
