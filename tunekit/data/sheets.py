"""Read and write CSV files in the way that spreadsheets and people do."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tunekit.data.files import read_text
from tunekit.errors import UserError

FORMULAS = tuple("=+-@")
"""A spreadsheet takes a cell that starts with one of these as a formula."""

SPLIT_HEADINGS = ("split", "set", "subset", "partition")
"""The headings of a column of splits, in order of preference, as `plain_heading` gives them."""

SHEET_SUFFIXES = (".csv", ".tsv")

TITLE_ROWS = 20
"""A header may lie below fewer rows than this."""

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    """One row of a CSV file, with the line on which it starts."""

    line: int
    cells: list[str]
    """The cells, without the spaces around them."""


def read_sheet(file: Path, starts_table: Callable[[list[str]], bool]) -> list[Row]:
    """Return the rows that are not empty, from the first that `starts_table` accepts.

    The delimiter is the one under which there is such a row, and titles above it are passed over.
    Without such a row, the result is empty.
    """
    text = read_text(file, "CSV UTF-8")
    for delimiter in _DELIMITERS:
        for skipped, row in enumerate(islice(_rows(file, text, delimiter), TITLE_ROWS)):
            if starts_table(row.cells):
                return list(islice(_rows(file, text, delimiter), skipped, None))
    return []


def read_rows(file: Path) -> Iterator[Row]:
    """Yield the rows that are not empty, under the delimiter that fits the first ones best."""
    text = read_text(file, "CSV UTF-8")

    def evenness(delimiter: str) -> int:
        start = islice(_rows(file, text, delimiter), 2 * TITLE_ROWS)
        widths = Counter(len(row.cells) for row in start if len(row.cells) > 1)
        return max(widths.values(), default=0)

    return _rows(file, text, max(_DELIMITERS, key=evenness))


def heading_words(heading: str) -> list[str]:
    """Return the words of a heading such as `imageID` or `Image name`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def plain_heading(heading: str) -> str:
    """Return a heading in lower case, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())


def path_cell(name: str) -> str:
    """Return a path as a cell, with `./` if it could be read as a formula, a number or a date."""
    return name if name[0].isalpha() or name[0] in "./" else f"./{name}"


def text_cell(text: str) -> str:
    """Return text as a cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(FORMULAS) else text


def whole(cell: str) -> str:
    """Remove the zeros that pandas and spreadsheets add to a whole number.

    `1.000` is left alone, since it may be a thousand.
    """
    return re.sub(r"^(-?\d+)\.00?$", r"\1", cell)


def as_number(cell: str) -> float:
    """Return the number in a cell, which may have a decimal comma.

    Raises `ValueError` for other text, and for `1,234`, which has two meanings.
    """
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise ValueError(f"'{cell}' may have a decimal comma or a separator; write it with neither")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"'{cell[:40]}' is not a number") from None


def _rows(file: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{file}:{line}: {error}; is a quote left open?") from None
