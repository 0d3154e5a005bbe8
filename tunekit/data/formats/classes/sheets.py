"""Open a file as a table, and find the column that names its images."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import comparable, printable, read_start, split_within
from tunekit.data.formats.classes.columns import Columns, has_usual_columns
from tunekit.data.formats.classes.examples import Part
from tunekit.data.formats.classes.listed_images import find_images, is_image_name, usual_place
from tunekit.data.formats.classes.records import json_lines_table, json_table, text_table
from tunekit.data.formats.classes.unread import is_called_labels
from tunekit.data.formats.reader import ReadRequest
from tunekit.data.formats.tables import IMAGE_HEADINGS, Table, position
from tunekit.data.formats.tree import folder_of, stem_of
from tunekit.data.sheets import (
    SHEET_SUFFIXES,
    TITLE_ROWS,
    Row,
    heading_words,
    read_rows,
    read_sheet,
    whole,
)
from tunekit.errors import UserError

JSON_LINES = (".jsonl", ".ndjson")
OTHER_SUFFIXES = (".json", ".txt")
"""Most such files are no tables."""

_SAMPLED_ROWS = 200
_SNIFFED_BYTES = 4096
_IMAGE_SUFFIX = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)).encode(), re.IGNORECASE)
_NAMES_IMAGES = re.compile(r"(image|img|file|photo|pic|picture|frame)?(id|name|path|file)?s?")


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table that lists images."""

    request: ReadRequest
    table: Table
    image: int
    """The column that names them."""
    is_usual: bool
    """Whether its headings alone say where the images and the labels are."""

    @cached_property
    def name(self) -> str:
        """The file's path within the data."""
        file, path = self.table.file, self.request.path
        return printable(file.name if file == path else file.relative_to(path).as_posix())

    @property
    def split(self) -> str | None:
        """The split that the file's folder or name mentions."""
        return split_within(folder_of(self.name)) or split_within(self.name)

    @cached_property
    def columns(self) -> Columns:
        """The columns that the headings and the spec name."""
        return Columns.find(self.table, self.request.options, self.image)

    @cached_property
    def names(self) -> list[str]:
        """The name of each row's image."""
        names = list(map(_as_name, self.table.texts(self.image)))
        shortest = min(filter(str.isdecimal, names), key=len, default=None)
        may_lack_zeros = shortest is not None and not usual_place(self.table.file, [shortest])
        return list(map(self.request.tree.with_zeros, names)) if may_lack_zeros else names

    @cached_property
    def files(self) -> list[str]:
        """The path of each row's image. A column of folders' names tells namesakes apart."""
        request, table = self.request, self.table
        try:
            return find_images(request, table.file, self.names)
        except UserError:
            holders = set(map(folder_of, request.tree.ending(*IMAGE_SUFFIXES)))
            known = {folder.rpartition("/")[2] for folder in holders}
            columns = map(table.texts, range(len(table.header)))
            if folders := next(filter(known.issuperset, columns), None):
                return find_images(request, table.file, self.names, folders)
            raise

    def is_plain(self) -> bool:
        """Whether this is a CSV with usual headings, whose paths lead straight to the images."""
        is_csv = self.table.file.suffix.lower() in SHEET_SUFFIXES
        return self.is_usual and is_csv and usual_place(self.table.file, self.names) is not None

    def is_to_predict(self) -> bool:
        """Whether this is a competition's form to fill in, or a test set that lacks the labels."""
        asked = self.request.options.label_column
        lacks_labels = isinstance(asked, str) and position(self.table.header, asked, ()) is None
        return "submission" in self.name.lower() or (lacks_labels and self.split == "test")

    def says_the_same(self, other: "Sheet") -> bool:
        """Whether another table differs only in how it names the images."""
        mine, theirs = self.table, other.table
        columns = (column for column in range(len(mine.header)) if column != self.image)
        return (
            mine.header == theirs.header
            and all(mine.cells(column) == theirs.cells(column) for column in columns)
            and self.files == other.files
        )

    def as_part(self, split: str | None) -> Part:
        """Return the table as a part of a data set. Raises `UserError` for a row that is torn."""
        table, label = self.table, self.columns.label
        table.require_images(self.image)
        is_csv = table.file.suffix.lower() not in (*JSON_LINES, ".json")
        may_be_labels = self.columns.candidates() if label is None else [label]
        for column in [self.image, *may_be_labels] if is_csv else []:
            for row, text in enumerate(table.texts(column)):
                if "\n" in text:
                    problem = "a cell runs over several lines; is a quote left open?"
                    raise UserError(f"{table.place(row)}: {problem}")
        return Part(self.columns, split, self.names, self.files)


class SheetOpener:
    """Opens the tables of one request, which share an index of its images."""

    def __init__(self, request: ReadRequest) -> None:
        self._request = request

    def open(self, file: Path) -> Sheet | None:
        """Return the table in `file`, or None if it does not list images."""
        suffix, options = file.suffix.lower(), self._request.options
        is_meant = (
            suffix not in OTHER_SUFFIXES or file == self._request.path or is_called_labels(file)
        )
        if not is_meant and not _IMAGE_SUFFIX.search(read_start(file, _SNIFFED_BYTES)):
            return None
        heading = "label" if is_meant else "column 2"
        if suffix in JSON_LINES:
            table: Table | None = json_lines_table(file)
        elif suffix == ".json":
            table = json_table(file, heading)
        elif (sheet := self._open_csv(file, heading)) or suffix != ".txt":
            return sheet
        else:
            table = text_table(file, heading)
        return self._sheet(table, has_usual_columns(table.header, options)) if table else None

    def _open_csv(self, file: Path, heading: str) -> Sheet | None:
        options = self._request.options
        if rows := read_sheet(file, lambda cells: has_usual_columns(cells, options)):
            return self._sheet(Table.of_rows(file, rows), is_usual=True)
        start = list(islice(read_rows(file), TITLE_ROWS))
        first = next((n for n, row in enumerate(start) if self._has_image(row)), None)
        if first is None:
            return None
        above = [n for n, row in enumerate(start[:first]) if sum(map(bool, row.cells)) > 1]
        called = [n for n in above if any(map(_may_name_images, start[n].cells))]
        if above:
            rows = list(islice(read_rows(file), (called or above)[-1], None))
            return self._sheet(Table.of_rows(file, rows), is_usual=False)
        cells = start[first].cells
        is_pair = len(cells) == 2 and is_image_name(cells[0])
        header = ["path", heading] if is_pair else [f"column {n + 1}" for n in range(len(cells))]
        rows = [Row(0, header), *islice(read_rows(file), first, None)]
        is_usual = is_pair and heading == "label"
        return self._sheet(Table.of_rows(file, rows), is_usual) if len(cells) > 1 else None

    def require(self, file: Path) -> Sheet:
        """Return the table in `file`. Raises `UserError` if it does not list images."""
        if sheet := self.open(file):
            return sheet
        raise UserError(self.why_not(file))

    def why_not(self, file: Path) -> str:
        """Return why a file is not a list of images."""
        if file.suffix.lower() in JSON_LINES:
            header = json_lines_table(file).header
        else:
            start = islice(read_rows(file), TITLE_ROWS)
            header = next((row.cells for row in start if len(row.cells) > 1), [])
        if not header:
            return f"{file} should have a column of image paths and a column of labels"
        return (
            f"{file} has the columns {', '.join(header[:20])}, and none of them names images in "
            f"{self._request.tree.root} or in a folder inside it"
        )

    @cached_property
    def _stems(self) -> set[str]:
        return {comparable(stem_of(name)) for name in self._request.tree.ending(*IMAGE_SUFFIXES)}

    def _is_there(self, cell: str) -> bool:
        return comparable(stem_of(self._request.tree.with_zeros(_as_name(cell)))) in self._stems

    def _has_image(self, row: Row) -> bool:
        return any(map(is_image_name, row.cells)) or any(map(self._is_there, row.cells))

    def _sheet(self, table: Table, is_usual: bool) -> Sheet | None:
        asked = self._request.options.image_column
        usual = position(table.header, asked, IMAGE_HEADINGS)
        if usual is not None:
            names = list(map(_as_name, table.texts(usual)[:TITLE_ROWS]))
            if any(map(is_image_name, names)) or (is_usual and usual_place(table.file, names)):
                return Sheet(self._request, table, usual, is_usual)
        columns = range(len(table.header)) if usual is None or not asked else [usual]
        found = {column: self._count_images(table, column) for column in columns}
        best = max(found, key=lambda column: (found[column], column == usual), default=None)
        if best is None or not found[best]:
            return None
        return Sheet(self._request, table, best, is_usual)

    def _count_images(self, table: Table, column: int) -> int:
        """Return how well the first cells of a column name images, or 0 if they do not.

        Any column of numbers would match `1.jpg` and `2.jpg`, so that needs a fitting heading.
        """
        cells = set(table.texts(column)[:_SAMPLED_ROWS]) - {""}
        if suffixed := sum(map(is_image_name, cells)):
            return 2 * suffixed + sum(map(self._is_there, cells))
        is_called_so = _may_name_images(table.header[column])
        if not is_called_so and all(whole(cell).isdecimal() for cell in cells):
            return 0
        found = sum(map(self._is_there, cells))
        return found if is_called_so or 2 * found > len(cells) else 0


def _as_name(cell: str) -> str:
    """Return a cell as a path. A column of numbers may have gained `.0` in a spreadsheet."""
    if cell.startswith(("/data/upload/", "/data/local-files/?")):  # These are Label Studio's URLs.
        url = urlsplit(cell)
        cell = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    return cell.replace("\\", "/").removesuffix(".0" if cell[:-2].isdecimal() else "")


def _may_name_images(heading: str) -> bool:
    return any(map(_NAMES_IMAGES.fullmatch, heading_words(heading)))
