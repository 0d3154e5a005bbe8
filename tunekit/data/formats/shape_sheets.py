"""Read a CSV with a row for each object, which is a box or a run-length encoding."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some, split_called
from tunekit.data.formats import alignment
from tunekit.data.formats.annotations import Annotations, Entry, ShapeReader, frame_of
from tunekit.data.formats.class_columns import (
    IMAGE_HEADINGS,
    RLE_HEADINGS,
    Columns,
    Table,
    box_columns,
    position,
)
from tunekit.data.formats.class_labels import clean_label
from tunekit.data.formats.reader import BOXES, MASKS
from tunekit.data.formats.shapes import FRACTIONS, Labels, Rectangle, Runs, Shape, Size
from tunekit.data.pixels import read_picture, size_of_image
from tunekit.data.sheets import SHEET_SUFFIXES, SPLIT_HEADINGS, Row, as_number, read_sheet
from tunekit.errors import UserError

_BARE_HEADER = ["path", "xmin", "ymin", "xmax", "ymax", "class"]
"""The columns of a file without a header, as keras-retinanet and its kin take it."""
_BOX_FORMS: dict[str, Callable[..., Rectangle]] = {
    "xyxy": Rectangle,
    "xywh": Rectangle.of_size,
    "cxcywh": Rectangle.around,
}
_COMPARED_OUTLINES = 20
_NO_RUNS = ("", "-1", "nan")


class _Sheet(NamedTuple):
    header: list[str]
    rows: list[Row]


class _SheetReader(ShapeReader):
    """What the readers of boxes and of runs share."""

    @abstractmethod
    def has_shapes(self, header: list[str]) -> bool:
        """Whether a row of cells is the header of a table of this reader's shapes."""

    def find(self) -> list[str]:
        found = self.files_that(SHEET_SUFFIXES, lambda file: self._sheet(file) is not None)
        return [name for name in found if "submission" not in name.lower()]

    @cached_property
    def _sheets(self) -> dict[str, _Sheet | None]:
        return {}

    def _sheet(self, file: str) -> _Sheet | None:
        def is_header(cells: list[str]) -> bool:
            return self._image_column(cells) is not None and self.has_shapes(cells)

        if file not in self._sheets:
            rows = read_sheet(Path(file), is_header)
            if not rows and self.request.kind is BOXES and (rows := _bare_rows(file)):
                rows = [Row(0, _BARE_HEADER), *rows]
            header = rows[0].cells if rows else []
            rows = [row for row in rows if row.cells != header]
            self._sheets[file] = _Sheet(header, rows) if header else None
        return self._sheets[file]

    def _image_column(self, header: list[str]) -> int | None:
        return position(header, self.request.options.image_column, IMAGE_HEADINGS)

    def _label_column(self, annotations: Annotations, file: str, sheet: _Sheet) -> int | None:
        """Return the column of classes. Without one that could be it, all objects are alike."""

        def cells(column: int) -> list[str]:
            return ["".join(row.cells[column : column + 1]) for row in sheet.rows]

        table = Table(Path(file), sheet.header, cells, lambda row: f"{file}:{sheet.rows[row].line}")
        columns = Columns.find(table, replace(self.request.options, group=None))
        if columns.label is not None:
            return columns.label
        runs = position(sheet.header, None, RLE_HEADINGS)
        found = [c for c in columns.candidates() if c != runs and not _are_numbers(cells(c))]
        names = [sheet.header[column] for column in found]
        if len(found) > 1:
            raise UserError(
                f"{file}: the classes may be in any of the columns {some(names)}; "
                "name the right one with data.label_column=NAME"
            )
        if found and (note := f"The classes are read from '{names[0]}'") not in annotations.notes:
            annotations.notes.append(note)
        return found[0] if found else None

    def entries(
        self,
        annotations: Annotations,
        file: str,
        shape_of: Callable[[list[str]], Shape | None],
        size_columns: Sequence[int | None] = (None, None),
    ) -> list[Entry]:
        """Return the images of a file. A row whose cells give no shape is an image without any."""
        sheet = self._sheet(file)
        assert sheet is not None
        header, label = sheet.header, self._label_column(annotations, file, sheet)
        image, split = self._image_column(header), position(header, None, SPLIT_HEADINGS)
        entries: dict[str, Entry] = {}
        for row in sheet.rows:
            cells = [*row.cells, *[""] * (len(header) - len(row.cells))]
            name, word, *size = (
                "" if place is None else cells[place] for place in (image, split, *size_columns)
            )
            try:
                if any(cells[len(header) :]):
                    raise ValueError("more cells than the header has; is a comma not quoted?")
                if not name:
                    raise ValueError("the cell of the image's path is empty")
                name, own = _with_class(name, "object" if label is None else cells[label])
                if name not in entries:
                    frame = frame_of(*(side and as_number(side) for side in size))
                    entries[name] = Entry(name, Labels([], frame), split_called(word))
                if shape := shape_of(cells):
                    annotations.add(entries[name].labels, shape, clean_label(own))
            except (OverflowError, ValueError) as error:
                raise UserError(f"{file}:{row.line}: {error}") from None
        return list(entries.values())

    def samples(
        self, file: str, first: list[Entry], second: list[Entry]
    ) -> Iterator[alignment.Sample]:
        """Yield some small images, each with the pixels of its first object in both readings."""
        pairs = [pair for pair in zip(first, second, strict=True) if pair[0].labels.objects]
        for pair in alignment.sample_of(pairs):
            if found := self.image_of(file, pair[0]):
                image, size = found
                frame = FRACTIONS if pair[0].labels.frame == FRACTIONS else size
                with suppress(Exception):  # The store names what cannot be read or drawn.
                    one, other = (e.labels.objects[0][0].region(size, frame) for e in pair)
                    yield np.asarray(read_picture(image, alignment.SIDE)), one, other

    def image_of(self, file: str, entry: Entry) -> tuple[str, Size] | None:
        """Return the path and the size of an entry's image, if it can be read."""
        tree = self.request.tree
        near = Path(file).relative_to(tree.root).as_posix()
        if name := tree.find(entry.written, near, IMAGE_SUFFIXES):
            with suppress(Exception):
                return tree.path(name), size_of_image(tree.path(name))
        return None


class BoxSheetReader(_SheetReader):
    """Reads a CSV with a row for each box, or one such file for each split."""

    name = "csv"
    description = "a CSV of boxes"
    kinds = (BOXES,)

    def has_shapes(self, header: list[str]) -> bool:
        return box_columns(header) is not None

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(self._read_file, annotations))

    def _read_file(self, annotations: Annotations, file: str) -> list[Entry]:
        sheet = self._sheet(file)
        found = sheet and box_columns(sheet.header)
        assert sheet and found
        form, places = found
        if (asked := self.request.options.box_format) != "auto":
            form = asked
        elif form is None:
            form = self._form_of_lists(file, sheet.header, places)
            annotations.notes.append(f"The boxes of {Path(file).name} are read as {form}")
        return self._boxes(annotations, file, sheet.header, places, form)

    def _boxes(
        self, annotations: Annotations, file: str, header: list[str], places: list[int], form: str
    ) -> list[Entry]:
        def box_of(cells: list[str]) -> Shape | None:
            texts = [cells[place] for place in places]
            if len(places) == 1:
                texts = re.findall(r"[^\s,;()\[\]]+", texts[0])
            if not any(map(clean_label, texts)):
                return None
            if len(texts) != 4:
                raise ValueError(f"a box has four numbers, and not {len(texts)}")
            return _BOX_FORMS[form](*map(as_number, texts))

        rest = ["" if place in places else heading for place, heading in enumerate(header)]
        sizes = [
            position(rest, None, (f"image{side}", f"img{side}", side))
            for side in ("height", "width")
        ]
        entries = self.entries(annotations, file, box_of, sizes)
        corners = (max(shape.bounds()) for e in entries for shape, *_ in e.labels.objects)
        if max(corners, default=2) < 2:
            return [e._replace(labels=e.labels._replace(frame=FRACTIONS)) for e in entries]
        return entries

    def _form_of_lists(self, file: str, header: list[str], places: list[int]) -> str:
        """Return whether four numbers in one cell end with the far corner, or with the size."""
        forms = "xyxy", "xywh"
        corners, sizes = (self._boxes(Annotations(), file, header, places, form) for form in forms)
        boxes = [shape.bounds() for entry in corners for shape, *_ in entry.labels.objects]
        if (
            sum(right < left or bottom < top for left, top, right, bottom in boxes)
            > len(boxes) / 20
        ):
            return "xywh"
        far_off = sum(2 * left > right and 2 * top > bottom for left, top, right, bottom in boxes)
        if far_off >= 20:  # As sizes, they would all just happen to exceed their own offsets.
            return "xyxy"
        if self._share_outside(file, sizes) > self._share_outside(file, corners) + 1 / 20:
            return "xyxy"
        samples = self.samples(file, corners, sizes)
        if (better := alignment.better_by(alignment.contrast, samples)) is None:
            raise UserError(
                f"{file}: the column '{header[places[0]]}' may hold left, top, right and bottom, "
                "or left, top, width and height; add data.box_format=xyxy or data.box_format=xywh"
            )
        return forms[better]

    def _share_outside(self, file: str, entries: list[Entry]) -> float:
        """Return the share of the boxes in a sample of the images that stick out of them."""
        are_outside = []
        for entry in alignment.sample_of(entries):
            if found := self.image_of(file, entry):
                frame = entry.labels.frame if min(entry.labels.frame) else found[1]
                ends = (shape.bounds()[:1:-1] for shape, *_ in entry.labels.objects)
                are_outside += [np.greater(end, np.multiply(frame, 1.02)).any() for end in ends]
        return float(np.mean(are_outside or 0))


class RleSheetReader(_SheetReader):
    """Reads Kaggle's CSV of run-length encodings, with a row for each object or class."""

    name = "rle"
    description = "a CSV of run-length encodings"
    kinds = (MASKS,)

    def has_shapes(self, header: list[str]) -> bool:
        return position(header, None, RLE_HEADINGS) is not None

    def find(self) -> list[str]:
        return [name for name in super().find() if self._has_runs(self.request.tree.path(name))]

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(self._read_file, annotations))

    def _column(self, file: str) -> tuple[int, list[Row]]:
        sheet = self._sheet(file)
        assert sheet is not None
        place = position(sheet.header, None, RLE_HEADINGS)
        assert place is not None
        return place, sheet.rows

    def _has_runs(self, file: str) -> bool:
        place, rows = self._column(file)
        return any(re.match(r"\d+ +\d", "".join(row.cells[place : place + 1])) for row in rows)

    def _read_file(self, annotations: Annotations, file: str) -> list[Entry]:
        place, _ = self._column(file)

        def runs_of(cells: list[str]) -> Shape | None:
            return None if cells[place].lower() in _NO_RUNS else Runs.of_starts(cells[place], True)

        by_columns = self.entries(annotations, file, runs_of)
        by_rows = list(map(_by_rows, by_columns))
        if (order := self.request.options.rle_order) == "auto":
            order = self._order(annotations, file, by_columns, by_rows)
        return by_columns if order == "columns" else by_rows

    def _order(
        self, annotations: Annotations, file: str, by_columns: list[Entry], by_rows: list[Entry]
    ) -> str:
        """Return the way that the runs go. The wrong one tears a mask apart, or mirrors it."""
        few = islice(self.samples(file, by_columns, by_rows), _COMPARED_OUTLINES)
        outlines = np.sum([[_outline(one), _outline(other)] for _, one, other in few], axis=0)
        if outlines.size == 2 and outlines.max() > 1.2 * outlines.min():
            return "rows" if outlines.argmin() else "columns"
        samples = self.samples(file, by_columns, by_rows)
        better = alignment.better_by(alignment.edge_strength, samples)
        if better is None:
            annotations.notes.append(
                f"Nothing shows which way the runs of {Path(file).name} go, so they are taken to "
                "go down the columns. If the masks are mirrored, add data.rle_order=rows"
            )
        return "rows" if better else "columns"


def _bare_rows(file: str) -> list[Row]:
    def is_bare(cells: list[str]) -> bool:
        has_numbers = all(re.fullmatch(r"[-\d.]*", cell) for cell in cells[1:5])
        return len(cells) == 6 and cells[0].lower().endswith(IMAGE_SUFFIXES) and has_numbers

    rows = read_sheet(Path(file), lambda cells: len(cells) == 6)
    return rows if rows and is_bare(rows[0].cells) else []


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"(?i)[-\d.,e]*|true|false", cell) for cell in set(cells))


def _with_class(name: str, label: str) -> tuple[str, str]:
    """Return an image and its class. Some competitions join the two, as in `7.jpg_Fish`."""
    image, _, suffix = name.rpartition("_")
    return (
        (image, suffix)
        if image.lower().endswith(IMAGE_SUFFIXES) and "." not in suffix
        else (name, label)
    )


def _by_rows(entry: Entry) -> Entry:
    objects = [
        (Runs(shape.lengths, by_columns=False), label, kind)
        for shape, label, kind in entry.labels.objects
        if isinstance(shape, Runs)
    ]
    return entry._replace(labels=Labels([*objects], entry.labels.frame))


def _outline(region: np.ndarray) -> int:
    return sum(int(np.diff(region, axis=axis).sum()) for axis in (0, 1))
