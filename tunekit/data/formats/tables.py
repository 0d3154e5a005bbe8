"""A table that lists images, whatever its file's format, and the usual headings of its columns."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunekit.data.files import split_called
from tunekit.data.sheets import Row, plain_heading
from tunekit.errors import UserError

Cell = str | tuple[str, ...] | None
"""What a table holds: text as it was written, a list of names, or nothing."""

# These are in order of preference, as `plain_heading` gives them.
IMAGE_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "image", "img"),
    *("imagename", "photo", "imageid", "id", "imageidclassid", "imagelabel"),
)
RLE_HEADINGS = ("encodedpixels", "rle", "rlemask", "encoding", "segmentation", "annotation")

_MOST_SPLIT_WORDS = 6
_BOX_LISTS = ("bbox", "box", "boundingbox")
_BOX_COLUMNS: list[tuple[str | None, str]] = [
    ("xyxy", "xmin ymin xmax ymax"),
    ("xyxy", "minx miny maxx maxy"),
    ("xyxy", "x0 y0 x1 y1"),
    ("xyxy", "x1 y1 x2 y2"),
    ("xyxy", "xtl ytl xbr ybr"),
    ("xyxy", "left top right bottom"),
    ("cxcywh", "xcenter|centerx|xcentre|cx|xc ycenter|centery|ycentre|cy|yc w|width h|height"),
    ("xywh", "x1|xmin|left y1|ymin|top w|width h|height"),
    (None, "x y w|width h|height"),
]


@dataclass(frozen=True)
class Table:
    """The columns of a file, whatever its format."""

    file: Path
    header: list[str]
    cells: Callable[[int], Sequence[Cell]]
    """Gives the cells of the column at a position."""
    place: Callable[[int], str]
    """Gives the words by which a message points to the row with a number."""
    overlong: int | None = None
    """The first row that has more cells than the header."""
    bulky: Collection[int] = ()
    """The columns that hold no plain text, and may be slow to read."""

    @classmethod
    def of_rows(cls, file: Path, rows: Sequence[Row]) -> "Table":
        """Return the table in the rows of a CSV file, of which the first is the header."""
        header = rows[0].cells
        body = [row for row in rows if row.cells != header]  # Two lists may have been joined.
        return cls(
            file,
            header,
            lambda n: [row.cells[n] if n < len(row.cells) else "" for row in body],
            lambda row: f"{file}:{body[row].line}",
            next((n for n, row in enumerate(body) if any(row.cells[len(header) :])), None),
        )

    def require_images(self, column: int) -> None:
        """Raise `UserError` for a row that is torn, or that names no image in `column`."""
        if self.overlong is not None:
            problem = "more cells than the header has; is a comma not quoted?"
            raise UserError(f"{self.place(self.overlong)}: {problem}")
        if "" in (names := self.texts(column)):
            raise UserError(f"{self.place(names.index(''))}: the cell of the image's path is empty")

    def splits(self, column: int) -> list[str | None]:
        """Return the split that each row names, if any. Raises `UserError` for another word."""
        words = self.texts(column)
        splits = {word: _split_in(word) for word in dict.fromkeys(words)}
        if word := next((word for word, split in splits.items() if word and not split), None):
            place = self.place(words.index(word))
            raise UserError(f"{place}: the split '{word[:40]}' should be train, val or test")
        return [splits[word] for word in words]

    def names_splits(self, column: int) -> bool:
        """Whether a column, whatever its heading, has `train`, another split, and little else."""
        words = set() if column in self.bulky else set(self.texts(column))
        splits = set(map(_split_in, words)) - {None} if len(words) <= _MOST_SPLIT_WORDS else set()
        return "train" in splits and len(splits) > 1

    def texts(self, column: int) -> list[str]:
        """Return the cells of a column as text."""
        cells = self.cells(column)
        return [", ".join(cell) if isinstance(cell, tuple) else cell or "" for cell in cells]


def _split_in(cell: str) -> str | None:
    """Return the split in a cell such as `train`, `PublicTest`, `test set` or `trainval`."""
    return split_called(
        re.sub(r"^(public|private)|(set|data|(?<=train)val)$", "", plain_heading(cell))
    )


def position(header: Sequence[str], asked: str | None, usual: Sequence[str]) -> int | None:
    """Return where the column that was `asked` for is, or without one, the first `usual` one."""
    if asked in header:
        return header.index(asked)
    plain = [plain_heading(name) for name in header]
    wanted = [plain_heading(asked)] if asked else usual
    return next((plain.index(name) for name in wanted if name in plain), None)


def box_columns(header: Sequence[str]) -> tuple[str | None, list[int]] | None:
    """Return the form of a header's boxes and their columns, if it has any.

    The form is None where the headings do not tell it, as for one column with all four numbers.
    """
    for prefix in ("bbox", "box", "roi", ""):
        for form, spellings in _BOX_COLUMNS:
            names = ([prefix + name for name in each.split("|")] for each in spellings.split())
            places = [p for each in names if (p := position(header, None, each)) is not None]
            if len(places) == 4:
                return form, places
    return None if (place := position(header, None, _BOX_LISTS)) is None else (None, [place])
