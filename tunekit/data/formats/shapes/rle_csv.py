"""Read a CSV with a run-length encoding for each object."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from tunekit.data.formats.reader import MASKS
from tunekit.data.formats.shapes import alignment
from tunekit.data.formats.shapes.annotations import Entry
from tunekit.data.formats.shapes.csv import ShapeCsvReader
from tunekit.data.formats.shapes.geometry import (
    Object,
    Runs,
    Shape,
)
from tunekit.data.formats.tables import RLE_HEADINGS, Table, position
from tunekit.data.sheets import Row

_COMPARED_MASKS = 20
_NO_RUNS = ("", "-1", "nan")


class RleCsvReader(ShapeCsvReader):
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
        [column] = self.shape_columns(table.header)
        if is_relative := _has_relative_starts(table.texts(column)):
            notes.append(f"Each run of {table.file.name} is counted from the end of the one before")
        by_columns = self.entries(table, partial(_runs, is_relative), notes)
        by_rows = list(map(_by_rows, by_columns))
        if (order := self.request.options.rle_order) == "auto":
            order = self._order(table, by_columns, by_rows, notes)
        return by_columns if order == "columns" else by_rows

    def _order(
        self, table: Table, by_columns: list[Entry], by_rows: list[Entry], notes: list[str]
    ) -> str:
        """Return the way that the runs go. The wrong one tears a mask apart, or mirrors it."""
        samples = partial(self.samples, table, by_columns, by_rows)
        few = islice(samples(), _COMPARED_MASKS)
        outlines = np.sum([[_outline(one), _outline(other)] for _, one, other in few], axis=0)
        if outlines.size == 2 and outlines.max() > 1.2 * outlines.min():
            return "rows" if outlines.argmin() else "columns"
        if (better := alignment.better_by(alignment.edge_strength, samples())) is None:
            notes.append(
                f"Nothing shows which way the runs of {table.file.name} go, so they are taken to "
                "go down the columns. If the masks are mirrored, add data.rle_order=rows"
            )
        return "rows" if better else "columns"


def _runs(is_relative: bool, cell: str) -> Shape | None:
    return None if cell.lower() in _NO_RUNS else Runs.of_starts(cell, True, is_relative)


def _has_relative_starts(cells: Iterable[str]) -> bool:
    """Whether the runs of most masks would overlap, if their starts were places in the image."""
    masks = (cell.split() for cell in cells if re.fullmatch(r"(\d{1,9} +\d{1,9}\b *){3,}", cell))
    overlaps = []
    for numbers in islice(masks, _COMPARED_MASKS):
        starts, lengths = np.array(sorted(np.array(numbers, int).reshape(-1, 2).tolist())).T
        overlaps.append(np.mean((starts + lengths)[:-1] > starts[1:]) > 0.5)
    return sum(overlaps) > len(overlaps) / 2


def _by_rows(entry: Entry) -> Entry:
    objects: list[Object] = [
        (shape._replace(by_columns=False), label, kind)
        for shape, label, kind in entry.labels.objects
        if isinstance(shape, Runs)
    ]
    return entry._replace(labels=entry.labels._replace(objects=objects))


def _outline(region: np.ndarray) -> int:
    return sum(int(np.diff(region, axis=axis).sum()) for axis in (0, 1))
