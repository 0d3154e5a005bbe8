"""What the readers of a CSV with a row for each object share."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some
from tunekit.data.formats.classes.columns import Columns
from tunekit.data.formats.classes.labels import clean_label
from tunekit.data.formats.reader import ReadRequest
from tunekit.data.formats.shapes import alignment
from tunekit.data.formats.shapes.annotations import Annotations, Entry, ShapeReader, frame_of
from tunekit.data.formats.shapes.geometry import (
    FRACTIONS,
    PLAIN,
    Labels,
    Shape,
    Size,
)
from tunekit.data.formats.tables import IMAGE_HEADINGS, Table, position
from tunekit.data.pixels import read_picture
from tunekit.data.rasters import size_of_image
from tunekit.data.sheets import SHEET_SUFFIXES, Row, as_number, heading_words, read_sheet
from tunekit.errors import UserError

_CLASS_WORDS = {"class", "cls", "category", "label"}
_UNNAMED = "object"
_SAMPLED_ROWS = 20


class ShapeCsvReader(ShapeReader):
    """Finds such tables, and reads each row's image, class and split."""

    def __init__(self, request: ReadRequest) -> None:
        super().__init__(request)
        self._tables: dict[str, Table] = {}

    @abstractmethod
    def shape_columns(self, header: Sequence[str]) -> list[int]:
        """Return the columns that have this reader's shapes, or none if `header` lacks them."""

    @abstractmethod
    def read_table(self, table: Table, notes: list[str]) -> list[Entry]:
        """Return the images of a table, and add to the `notes`."""

    def rows_of(self, file: Path) -> list[Row]:
        """Return a file's header and the rows below it, or nothing if it has no such shapes."""
        rows = read_sheet(file, lambda cells: bool(self.shape_columns(cells)))
        return rows if rows and self._image_column(Table.of_rows(file, rows)) is not None else []

    def _image_column(self, table: Table) -> int | None:
        """Return the column with a heading for images, or else the first that names some."""
        asked = self.request.options.image_column
        if (found := position(table.header, asked, IMAGE_HEADINGS)) is not None or asked:
            return found
        tree, shapes = self.request.tree, self.shape_columns(table.header)
        near = table.file.relative_to(tree.root).as_posix()
        for column in (n for n in range(len(table.header)) if n not in shapes):
            first = table.texts(column)[:_SAMPLED_ROWS]
            if not are_numbers(first) and any(tree.find(n, near, IMAGE_SUFFIXES) for n in first):
                return column
        return None

    def find(self) -> list[str]:
        def is_own(file: str) -> bool:
            if "submission" not in Path(file).name.lower() and (rows := self.rows_of(Path(file))):
                self._tables[file] = Table.of_rows(Path(file), rows)
            return file in self._tables

        return self.files_that(SHEET_SUFFIXES, is_own)

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        notes: list[str] = []
        annotations.gather(
            self.request.tree, found, lambda f: self.read_table(self._tables[f], notes)
        )
        annotations.notes += dict.fromkeys(notes)

    def entries(
        self,
        table: Table,
        shape_of: Callable[..., Shape | None],
        notes: list[str],
        further: Sequence[int] = (),
    ) -> list[Entry]:
        """Return a table's images.

        `shape_of` gets a row's cells of the shape and the `further` ones. None is no object.
        """
        options = replace(self.request.options, group=None)
        columns = Columns.find(table, options, self._image_column(table))
        table.require_images(columns.image)
        places = [*self.shape_columns(table.header), *further]
        rest = ["" if place in places else heading for place, heading in enumerate(table.header)]
        sides = (position(rest, None, (f"image{s}", f"img{s}", s)) for s in ("height", "width"))
        rows = zip(
            _with_classes(columns, places, notes),
            repeat(None) if columns.split is None else table.splits(columns.split),
            zip(
                *(repeat("") if side is None else table.texts(side) for side in sides), strict=False
            ),
            zip(*map(table.texts, places), strict=True),
            strict=False,
        )
        entries: dict[str, Entry] = {}
        for row, ((name, label), split, size, cells) in enumerate(rows):
            try:
                if name not in entries:
                    frame = frame_of(*(side and as_number(side) for side in size))
                    entries[name] = Entry(name, Labels([], frame), split)
                if shape := shape_of(*cells):
                    if not (own := clean_label(label)):
                        raise ValueError("it has a shape, but no class")
                    entries[name].labels.objects.append((shape, own, PLAIN))
            except (OverflowError, ValueError) as error:
                raise UserError(f"{table.place(row)}: {error}") from None
        return list(entries.values())

    def samples(
        self, table: Table, first: list[Entry], second: list[Entry]
    ) -> Iterator[alignment.Sample]:
        """Yield some small images, each with the pixels of its first object in both readings."""
        pairs = [pair for pair in zip(first, second, strict=True) if pair[0].labels.objects]
        for pair in alignment.sample_of(pairs):
            if found := self.image_of(table, pair[0]):
                image, frame = found
                with suppress(Exception):  # The store names what cannot be read or drawn.
                    size = size_of_image(image) if frame == FRACTIONS else frame
                    one, other = (e.labels.objects[0][0].region(size, frame) for e in pair)
                    yield np.asarray(read_picture(image, alignment.SIDE)), one, other

    def image_of(self, table: Table, entry: Entry) -> tuple[str, Size] | None:
        """Return the path of an entry's image and the frame of its shapes, if it can be read."""
        tree, frame = self.request.tree, entry.labels.frame
        near = table.file.relative_to(tree.root).as_posix()
        if name := tree.find(entry.written, near, IMAGE_SUFFIXES):
            with suppress(Exception):
                return tree.path(name), frame if min(frame) else size_of_image(tree.path(name))
        return None


def _with_classes(columns: Columns, shapes: list[int], notes: list[str]) -> list[tuple[str, str]]:
    """Return each row's image and class. Some competitions join the two, as in `7.jpg_Fish`."""
    table, names = columns.table, columns.table.texts(columns.image)
    joined = [name.rpartition("_")[::2] for name in names]
    if all(image.lower().endswith(IMAGE_SUFFIXES) and "." not in end for image, end in joined):
        return [(image, label) for image, label in joined]
    if (label := columns.label) is None:
        if (label := _likely_classes(columns, shapes)) is None:
            notes.append(f"No column seems to have classes, so all are called {_UNNAMED}")
            return [(name, _UNNAMED) for name in names]
        notes.append(f"The classes are read from the column '{table.header[label]}'")
    return list(zip(names, table.texts(label), strict=True))


def _likely_classes(columns: Columns, shapes: list[int]) -> int | None:
    """Return the one column that is called something like `class`, or else has repeated words."""
    table, header = columns.table, columns.table.header
    others = [column for column in range(len(header)) if column not in (*shapes, columns.image)]
    found = [column for column in others if _CLASS_WORDS & {*heading_words(header[column])}]
    found = found or [
        c for c in columns.candidates() if c in others and not are_numbers(table.texts(c))
    ]
    if len(found) > 1:
        raise UserError(
            f"{table.file}: the classes may be in any of the columns "
            f"{some([header[column] for column in found])}; name one with data.label_column=NAME"
        )
    return next(iter(found), None)


def are_numbers(cells: list[str]) -> bool:
    """Whether all cells are numbers, flags or empty."""
    return all(re.fullmatch(r"(?i)[-\d.,e]*|true|false", cell) for cell in set(cells))
