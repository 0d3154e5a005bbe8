"""Read a CSV with a row for each object, which is a box or a run-length encoding."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some
from tunekit.data.formats.classes.columns import Columns
from tunekit.data.formats.classes.labels import clean_label
from tunekit.data.formats.reader import BOXES, MASKS, ReadRequest
from tunekit.data.formats.shapes import alignment
from tunekit.data.formats.shapes.annotations import Annotations, Entry, ShapeReader, frame_of
from tunekit.data.formats.shapes.geometry import (
    FRACTIONS,
    PLAIN,
    Labels,
    Object,
    Rectangle,
    Runs,
    Shape,
    Size,
)
from tunekit.data.formats.tables import IMAGE_HEADINGS, RLE_HEADINGS, Table, box_columns, position
from tunekit.data.pixels import read_picture, size_of_image
from tunekit.data.sheets import SHEET_SUFFIXES, Row, as_number, heading_words, read_sheet
from tunekit.errors import UserError

_BARE_HEADER = ["path", "xmin", "ymin", "xmax", "ymax", "class"]
"""The columns of a file without a header, as keras-retinanet and its kin take it."""
_BOX_FORMS: dict[str, Callable[..., Rectangle]] = {
    "xywh": Rectangle.of_size,
    "cxcywh": Rectangle.around,
    "xyxy": Rectangle,
}
_CLASS_WORDS = {"class", "cls", "category", "label"}
_UNNAMED = "object"
_FEW_MISFITS = 0.05
_COMPARED_OUTLINES = 20
_NO_RUNS = ("", "-1", "nan")


class _CsvReader(ShapeReader):
    """What the readers of boxes and of runs share."""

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
        asked = self.request.options.image_column

        def is_header(cells: list[str]) -> bool:
            has_images = position(cells, asked, IMAGE_HEADINGS) is not None
            return has_images and bool(self.shape_columns(cells))

        return read_sheet(file, is_header)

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
        self, table: Table, shape_of: Callable[..., Shape | None], notes: list[str]
    ) -> list[Entry]:
        """Return a table's images. `shape_of` gets a row's cells, and gives None for no object."""
        columns = Columns.find(table, replace(self.request.options, group=None))
        table.require_images(columns.image)
        places = self.shape_columns(table.header)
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


class BoxCsvReader(_CsvReader):
    """Reads a CSV with a row for each box, or one such file for each split."""

    name = "csv"
    description = "a CSV of boxes"
    kinds = (BOXES,)

    def shape_columns(self, header: Sequence[str]) -> list[int]:
        return found[1] if (found := box_columns(header)) else []

    def rows_of(self, file: Path) -> list[Row]:
        if rows := super().rows_of(file):
            return rows
        rows = read_sheet(file, lambda cells: len(cells) == len(_BARE_HEADER))
        is_bare = rows and rows[0].cells[0].lower().endswith(IMAGE_SUFFIXES)
        return [Row(0, _BARE_HEADER), *rows] if is_bare and _are_numbers(rows[0].cells[1:5]) else []

    def read_table(self, table: Table, notes: list[str]) -> list[Entry]:
        form, places = box_columns(table.header) or (None, [])
        if (asked := self.request.options.box_format) != "auto" or form:
            return self._boxes(table, form if form and asked == "auto" else asked, notes)
        forms = list(_BOX_FORMS)[: 3 if len(places) == 1 else 2]
        readings = {form: self._boxes(table, form, notes) for form in forms}
        form = self._likeliest(table, readings)
        notes.append(
            f"The boxes of {table.file.name} are read as {form}; data.box_format changes it"
        )
        return readings[form]

    def _boxes(self, table: Table, form: str, notes: list[str]) -> list[Entry]:
        entries = self.entries(table, partial(_box, _BOX_FORMS[form]), notes)
        if max((max(shape.bounds()) for shape in _shapes(entries)), default=2) < 2:
            return [e._replace(labels=e.labels._replace(frame=FRACTIONS)) for e in entries]
        return entries

    def _likeliest(self, table: Table, readings: dict[str, list[Entry]]) -> str:
        """Return the form whose boxes are possible, or of several, which lies on the objects.

        Without such evidence, `x` and `y` are a corner in pixels, and a centre in fractions.
        """
        misfits = {form: self._misfits(table, entries) for form, entries in readings.items()}
        forms = [form for form in readings if misfits[form] <= min(misfits.values()) + _FEW_MISFITS]
        sized = [form for form in forms if form != "xyxy"]
        if len(sized) == 2:
            samples = self.samples(table, *map(readings.__getitem__, sized))
            better = alignment.better_by(alignment.contrast, samples)
            in_fractions = readings["xywh"][0].labels.frame == FRACTIONS
            sized = [sized[in_fractions if better is None else better]]
        if "xyxy" not in forms or not sized:
            return next(iter(sized), "xyxy")
        boxes = (shape.bounds() for shape in _shapes(readings["xyxy"]))
        if sum(2 * x > right and 2 * y > bottom for x, y, right, bottom in boxes) >= 20:
            return "xyxy"  # As sizes, they would all just happen to exceed their own offsets.
        samples = self.samples(table, readings["xyxy"], readings[sized[0]])
        if (better := alignment.better_by(alignment.contrast, samples)) is None:
            raise UserError(
                f"{table.file}: a box may be left, top, right and bottom, or left, top, width and "
                "height; add data.box_format=xyxy or data.box_format=xywh"
            )
        return sized[0] if better else "xyxy"

    def _misfits(self, table: Table, entries: list[Entry]) -> float:
        """Return the share of a sample's boxes that are inside out, or stick out of their image."""
        fit = []
        for entry in alignment.sample_of(entries):
            if found := self.image_of(table, entry):
                corners = np.reshape([s.bounds() for s in _shapes([entry])], (-1, 2, 2))
                is_within = abs(corners / found[1][::-1] - 0.5).max(axis=(1, 2), initial=0) < 0.52
                fit += list(is_within & (corners[:, 1] >= corners[:, 0]).all(axis=1))
        return 1 - float(np.mean(fit or 1))


class RleCsvReader(_CsvReader):
    """Reads Kaggle's CSV of run-length encodings, with a row for each object or class."""

    name = "rle"
    description = "a CSV of run-length encodings"
    kinds = (MASKS,)

    def shape_columns(self, header: Sequence[str]) -> list[int]:
        return [] if (place := position(header, None, RLE_HEADINGS)) is None else [place]

    def rows_of(self, file: Path) -> list[Row]:
        rows = super().rows_of(file)
        has_runs = any(re.match(r"\d+ +\d", cell) for row in rows for cell in row.cells)
        return rows if has_runs else []

    def read_table(self, table: Table, notes: list[str]) -> list[Entry]:
        by_columns = self.entries(table, _runs, notes)
        by_rows = list(map(_by_rows, by_columns))
        if (order := self.request.options.rle_order) == "auto":
            order = self._order(table, by_columns, by_rows, notes)
        return by_columns if order == "columns" else by_rows

    def _order(
        self, table: Table, by_columns: list[Entry], by_rows: list[Entry], notes: list[str]
    ) -> str:
        """Return the way that the runs go. The wrong one tears a mask apart, or mirrors it."""
        samples = partial(self.samples, table, by_columns, by_rows)
        few = islice(samples(), _COMPARED_OUTLINES)
        outlines = np.sum([[_outline(one), _outline(other)] for _, one, other in few], axis=0)
        if outlines.size == 2 and outlines.max() > 1.2 * outlines.min():
            return "rows" if outlines.argmin() else "columns"
        if (better := alignment.better_by(alignment.edge_strength, samples())) is None:
            notes.append(
                f"Nothing shows which way the runs of {table.file.name} go, so they are taken to "
                "go down the columns. If the masks are mirrored, add data.rle_order=rows"
            )
        return "rows" if better else "columns"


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
        c for c in columns.candidates() if c in others and not _are_numbers(table.texts(c))
    ]
    if len(found) > 1:
        raise UserError(
            f"{table.file}: the classes may be in any of the columns "
            f"{some([header[column] for column in found])}; name one with data.label_column=NAME"
        )
    return next(iter(found), None)


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"(?i)[-\d.,e]*|true|false", cell) for cell in set(cells))


def _box(form: Callable[..., Rectangle], *cells: str) -> Shape | None:
    texts = re.findall(r"[^\s,;()\[\]]+", cells[0]) if len(cells) == 1 else cells
    if not any(map(clean_label, texts)):
        return None
    if len(texts) != 4:
        raise ValueError(f"a box has four numbers, and not {len(texts)}")
    return form(*map(as_number, texts))


def _runs(cell: str) -> Shape | None:
    return None if cell.lower() in _NO_RUNS else Runs.of_starts(cell, by_columns=True)


def _shapes(entries: list[Entry]) -> Iterator[Shape]:
    return (shape for entry in entries for shape, *_ in entry.labels.objects)


def _by_rows(entry: Entry) -> Entry:
    objects: list[Object] = [
        (shape._replace(by_columns=False), label, kind)
        for shape, label, kind in entry.labels.objects
        if isinstance(shape, Runs)
    ]
    return entry._replace(labels=entry.labels._replace(objects=objects))


def _outline(region: np.ndarray) -> int:
    return sum(int(np.diff(region, axis=axis).sum()) for axis in (0, 1))
