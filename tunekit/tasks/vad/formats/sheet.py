"""A CSV whose header names its columns, as the lines of a plain list."""

import re
from pathlib import Path

from tunekit.data.files import printable
from tunekit.data.sheets import SPLIT_HEADINGS, Row, plain_heading, read_sheet
from tunekit.errors import UserError
from tunekit.tasks.vad.formats.naming import label_called

_NAME = re.compile(r"(video|clip|file|feature)s?(path|file|name|id)?|path|name")
_LABEL = re.compile(r"label|target|(is)?(anomalous|anomaly|abnormal)")
_SPLIT = re.compile("|".join(SPLIT_HEADINGS))
_SPAN = re.compile(r".*(start|begin|first|from|span|interval).*")
_FLAG = re.compile(r"(?i)[01](\.0+)?|true|false")


def under_header(file: Path, lines: dict[int, str]) -> dict[int, str]:
    """`lines` without titles and header. A table of labels may have any other columns too."""
    table = read_sheet(file, lambda cells: len(cells) > 1 and bool(_columns(cells, _NAME)))
    if not table:
        return lines
    header, rows = table[0].cells, [row for row in table[1:] if row.cells != table[0].cells]
    names, labels, splits = (_columns(header, kind) for kind in (_NAME, _LABEL, _SPLIT))
    flags = [bool(_FLAG.fullmatch(_cell(row, labels))) for row in rows]
    if not any(flags) or _columns(header, _SPAN):
        return {row.line: lines[row.line] for row in rows if row.line in lines}
    for row, is_flag in zip(rows, flags, strict=True):
        if (label := _cell(row, labels)) and not is_flag and label_called(label) is None:
            raise UserError(f"{printable(file)}:{row.line}: the label '{label}' should be 0 or 1")
    return {
        row.line: f'"{_cell(row, names)}",{_cell(row, labels)},{_cell(row, splits)}'
        for row in rows
        if row.line in lines
    }


def _columns(header: list[str], kind: re.Pattern[str]) -> list[int]:
    plain = (plain_heading(heading[:100]) for heading in header)
    return [place for place, heading in enumerate(plain) if kind.fullmatch(heading)]


def _cell(row: Row, places: list[int]) -> str:
    """From the first of `places`."""
    return row.cells[places[0]] if places and places[0] < len(row.cells) else ""
