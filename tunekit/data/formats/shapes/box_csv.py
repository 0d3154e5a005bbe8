"""Read a CSV with a row for each box."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import read_start, some
from tunekit.data.formats.classes.labels import clean_label
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes import alignment
from tunekit.data.formats.shapes.annotations import Entry
from tunekit.data.formats.shapes.csv import ShapeCsvReader, are_numbers
from tunekit.data.formats.shapes.geometry import (
    FRACTIONS,
    Rectangle,
    Shape,
)
from tunekit.data.formats.tables import Table, box_columns, position
from tunekit.data.sheets import Row, as_number, read_sheet
from tunekit.errors import UserError

_BARE_HEADER = ["path", "xmin", "ymin", "xmax", "ymax", "class"]
"""The columns of a file without a header, as keras-retinanet and its kin take it."""
_BOX_FORMS: dict[str, Callable[..., Rectangle]] = {
    "xywh": Rectangle.of_size,
    "cxcywh": Rectangle.around,
    "xyxy": Rectangle,
}
_FEW_MISFITS = 0.05
_ANGLE_HEADINGS = ("angle", "rotation", "theta", "rot", "angledeg", "anglerad")
_ORIGINAL_SIDES = ("originalwidth", "originalheight")
"""Label Studio has these beside boxes in percent, which turn about their upper left corners."""


class BoxCsvReader(ShapeCsvReader):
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
        return [Row(0, _BARE_HEADER), *rows] if is_bare and are_numbers(rows[0].cells[1:5]) else []

    def near_miss(self) -> str | None:
        sheets = self.files_that((".csv",), lambda f: b"region_shape_attr" in read_start(f, 4096))
        return f"{sheets[0]} is from VIA; export it as COCO instead" if sheets else None

    def read_table(self, table: Table, notes: list[str]) -> list[Entry]:
        form, places = box_columns(table.header) or (None, [])
        sides = [n for s in _ORIGINAL_SIDES if (n := position(table.header, s, ())) is not None]
        angle = position(table.header, None, _ANGLE_HEADINGS)
        angles = [] if angle is None or not any(_numbers_in(table, angle)) else [angle]
        if len(sides) == 2 and len(places) == 4 and not form and _are_percent(table, places):
            notes.append(f"The boxes of {table.file.name} are read as percentages")
            return self.entries(table, _box_in_percent, notes, [*sides, *angles])
        if (asked := self.request.options.box_format) != "auto" or form:
            form = form if form and asked == "auto" else asked
        else:
            form = self._guess_form(table, places, notes)
        entries = self._boxes(table, form, notes)
        if angles and form != "xyxy":  # Corners are upright, whatever an angle beside them is.
            return self._turned_boxes(table, form, entries, angles[0], notes)
        return _without_placeholders(entries, notes)

    def _turned_boxes(
        self, table: Table, form: str, upright: list[Entry], angle: int, notes: list[str]
    ) -> list[Entry]:
        """Return the boxes turned about their centres, by radians if all angles are small."""
        if upright[0].labels.frame == FRACTIONS:
            raise UserError(
                f"{table.file} has boxes at an angle in fractions of their images, which tools "
                f"turn in different ways; give them in pixels, or drop '{table.header[angle]}'"
            )
        values = _numbers_in(table, angle)
        in_radians = max(map(abs, values)) <= math.tau and any(each % 1 for each in values)
        unit = "radians" if in_radians else "degrees"
        notes.append(f"The column '{table.header[angle]}' turns the boxes, and is read as {unit}")

        def turned(*cells: str) -> Shape | None:
            box, by = _box(_BOX_FORMS[form], *cells[:-1]), as_number(clean_label(cells[-1]) or "0")
            return box and box.turned(math.degrees(by) if in_radians else by)

        return self.entries(table, turned, notes, [angle])

    def _guess_form(self, table: Table, places: list[int], notes: list[str]) -> str:
        forms = list(_BOX_FORMS)[: 3 if len(places) == 1 else 2]
        readings = {form: self._boxes(table, form, notes) for form in forms}
        form = self._likeliest(table, readings)
        notes.append(
            f"The boxes of {table.file.name} are read as {form}; data.box_format changes it"
        )
        return form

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


def _box(form: Callable[..., Rectangle], *cells: str) -> Rectangle | None:
    texts = re.findall(r"[^\s,;()\[\]]+", cells[0]) if len(cells) == 1 else cells
    if not any(map(clean_label, texts)):
        return None
    if len(texts) != 4:
        raise ValueError(f"a box has four numbers, and not {len(texts)}")
    return form(*map(as_number, texts))


def _numbers_in(table: Table, column: int) -> list[float]:
    """Return a column's different numbers. A cell that is none is named when its row is read."""
    numbers = []
    for cell in set(table.texts(column)):
        with suppress(ValueError):
            numbers.append(as_number(cell))
    return numbers


def _are_percent(table: Table, columns: list[int]) -> bool:
    return 1 < max((n for column in columns for n in _numbers_in(table, column)), default=0) <= 100


def _box_in_percent(*cells: str) -> Shape | None:
    """Return the box in pixels. Its cells are followed by the image's sides, and any angle."""
    if not (box := _box(Rectangle.of_size, *cells[:4])):
        return None
    width, height, degrees, *_ = (as_number(cell or "0") for cell in (*cells[4:], "0"))
    box = Rectangle(*np.multiply(box, (width / 100, height / 100) * 2).tolist())
    return box.turned(degrees, pivot=box[:2])


def _without_placeholders(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """Drop the classes, such as `No finding`, whose boxes are all the image's first pixel."""
    objects = [each for e in entries if e.labels.frame != FRACTIONS for each in e.labels.objects]
    real = {label for shape, label, _ in objects if max(shape.bounds()) > 1}
    if placeholders := sorted({label for _, label, _ in objects} - real):
        notes.append(f"The boxes of {some(placeholders)} are one pixel, and stand for no object")
        for entry in entries:
            entry.labels.objects[:] = [each for each in entry.labels.objects if each[1] in real]
    return entries


def _shapes(entries: list[Entry]) -> Iterator[Shape]:
    return (shape for entry in entries for shape, *_ in entry.labels.objects)
