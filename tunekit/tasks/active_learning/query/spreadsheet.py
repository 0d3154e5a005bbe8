"""A batch as a CSV to fill in, in which no cell is a formula."""

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tunekit.data.files import printable
from tunekit.data.sheets import FORMULAS, path_cell, read_sheet, text_cell
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import NEW_CLASS, Item


def write_sheet(file: Path, items: Sequence[Item]) -> None:
    """Without the byte-order mark, Excel would not take it for UTF-8."""
    with file.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.writer(stream)
        writer.writerow(["rank", "path", "label", "prediction", "confidence", "score"])
        for rank, item in enumerate(items, 1):
            said = text_cell(item.prediction or "")
            numbers = ("" if n is None else f"{n:.4g}" for n in (item.confidence, item.score))
            writer.writerow([rank, path_cell(item.name), "", said, *numbers])


def read_answers(file: Path) -> Iterator[tuple[str, str]]:
    """Each path with what stands in its cell for a label."""
    rows = read_sheet(file, lambda cells: _is_header({cell.lower() for cell in cells}))
    if not rows:
        raise UserError(f"{file} should have the columns path and label")
    header = [cell.lower() for cell in rows[0].cells]
    for row in rows[1:]:
        if any(row.cells[len(header) :]) or any("\n" in cell for cell in row.cells[2:]):
            raise UserError(f"{file}:{row.line}: the row does not fit the header; check its quotes")
        cells = dict(zip(header, row.cells, strict=False))
        for label in _labels(cells.get(NEW_CLASS) or cells.get("label", "")):
            yield cells.get("path", ""), label


def _is_header(names: set[str]) -> bool:
    return "path" in names and not names.isdisjoint({"label", NEW_CLASS})


def _labels(cell: str) -> list[str]:
    with suppress(RecursionError, ValueError):
        if cell.startswith('["'):  # As Label Studio exports several entries.
            return list(map(printable, json.loads(cell)))
    is_quoted = cell.startswith("'") and cell[1:].startswith(FORMULAS)
    return [cell[1:] if is_quoted else cell]
