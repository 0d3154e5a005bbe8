"""Read one line of a list of videos, in any of the forms that benchmarks and spreadsheets use."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from tunekit.data.files import printable, split_called
from tunekit.data.formats.listing import Spans
from tunekit.data.formats.video_names import MEDIA_SUFFIXES, label_called
from tunekit.data.sheets import SPLIT_HEADINGS, Row, plain_heading, read_sheet, whole
from tunekit.errors import UserError

_FILE = re.compile(rf"(?i).*({'|'.join(map(re.escape, MEDIA_SUFFIXES))})(?=[\s|,;\"]|$)")
_FIELD = re.compile(r"[^\s|,;\[\]\"]+")
_TRUTHS = {"true": "1", "false": "0"}
_FORMS = "after a video's name come a label (0 or 1), or pairs of a first and a last frame"
_NAME = re.compile(r"(video|clip|file|feature)s?(path|file|name|id)?|path|name")
_LABEL = re.compile(r"label|target|(is)?(anomalous|anomaly|abnormal)")
_SPLIT = re.compile("|".join(SPLIT_HEADINGS))
_SPAN = re.compile(r".*(start|begin|first|from|span|interval).*")
_FLAG = re.compile(r"(?i)[01](\.0+)?|true|false")


@dataclass(frozen=True)
class VideoLabels:
    """What one line, or one file of frame labels, says of a video. None is for not said."""

    is_anomalous: bool | None = None
    frames: int | None = None
    spans: Spans | None = None
    split: str | None = None


def spans_in(mask: np.ndarray) -> Spans:
    """Return the spans of ones in `mask`, which has a 0 or a 1 for each frame."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)
    return tuple((start, end) for start, end in edges.tolist())


def divide(line: str) -> tuple[str, str]:
    """Return a line's video name, and the rest. A name with a suffix or quotes can hold spaces."""
    named = re.match(r'"[^"]+"', line) or _FILE.match(line) or re.match(r"[^\s|,;]*", line)
    assert named is not None
    return named[0].strip('"'), line[named.end() :]


def is_a_file(name: str) -> bool:
    """Whether a name has the suffix of a video or of features."""
    return name.lower().endswith(MEDIA_SUFFIXES)


def read_rest(rest: str) -> VideoLabels:
    """Read what follows the video's name in a line. Raises `ValueError` with the cause."""
    fields = [_TRUTHS.get(field.lower(), whole(field)) for field in _FIELD.findall(rest)]
    split = next(filter(None, map(split_called, fields)), None)
    return replace(_read_fields([f for f in fields if not split_called(f)], rest), split=split)


def _read_fields(fields: list[str], rest: str) -> VideoLabels:
    kind = fields.pop(0) if fields and not re.fullmatch(r"-?\d+", fields[0]) else None
    if wrong := [field for field in fields if not re.fullmatch(r"-?\d{1,9}", field)]:
        raise ValueError(f"'{wrong[0]}' is not the number of a frame")
    if kind and not re.search(r"[^\W\d]", kind):
        raise ValueError(f"'{kind}' is neither a label nor the number of a frame")
    match numbers := list(map(int, fields)):
        case []:
            return VideoLabels(label_called(kind or ""))
        case [0 | 1 as label]:
            return VideoLabels(bool(label))
        case [frames, *bounds] if "[" in rest and not rest.lstrip(' \t|,;"').startswith("["):
            return replace(_spans(bounds, first=1), frames=_count(frames))
        case [frames, -1] if frames > 0:
            return VideoLabels(False, frames, ())
    labels = _spans(numbers, first=1 if kind else 0)
    if kind and (label_called(kind) is not False) != labels.is_anomalous:
        raise ValueError(f"the class {kind} has {'a span' if labels.spans else 'no span'}")
    return labels


def _count(frames: int) -> int:
    if frames < 1:
        raise ValueError(f"a video cannot have {frames} frames")
    return frames


def _spans(bounds: list[int], first: int) -> VideoLabels:
    """Read pairs of frames. Those that count from 1 include their end, and those from 0 do not."""
    bounds = [bound for bound in bounds if bound != -1]
    if len(bounds) % 2:
        raise ValueError(_FORMS)
    pairs = list(zip(bounds[::2], bounds[1::2], strict=True))
    for start, end in pairs:
        if start < 0 or end <= start - first:
            raise ValueError(f"no frames lie from {start} to {end}; {_FORMS}")
    for (_, end), (start, _) in pairwise(sorted(pairs)):
        if start < end:
            raise ValueError(f"two spans overlap at {start}; write numbers without separators")
    return VideoLabels(
        bool(pairs), spans=tuple((max(0, start - first), end) for start, end in pairs)
    )


def under_header(file: Path, lines: dict[int, str]) -> dict[int, str]:
    """Return a CSV's `lines`, by number, as those of a plain list without titles and header.

    A table of labels may have any other columns too.
    """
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
    """Return a row's cell in the first of `places`, or an empty one."""
    return row.cells[places[0]] if places and places[0] < len(row.cells) else ""
