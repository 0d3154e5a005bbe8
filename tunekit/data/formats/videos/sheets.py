"""Read a table of videos by its headings: labels, splits, and spans in frames or in seconds."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from tunekit.data.files import split_called
from tunekit.data.formats.videos.lines import (
    Line,
    VideoLabels,
    bounds_in,
    frame_count,
    frame_spans,
    is_a_file,
    is_time,
    timed_spans,
)
from tunekit.data.formats.videos.names import class_labels, label_called, says_normal, words_in
from tunekit.data.sheets import SPLIT_HEADINGS, Row, as_number, plain_heading, read_sheet, whole

_NAME = re.compile(r"(video|vid|clip|file|feature|folder)s?(path|file|name|id)*|path|name")
_FLAG = re.compile(r"label|target|(is|has)?(anomalous|anomaly|abnormal)")
_CLASS = re.compile(r"(anomaly|event|video)?(label|class|category|type)(name)?|event|action")
_COUNT = re.compile(r"(n|num|numberof|total)?frames|frame(count|number)")
_RATE = re.compile(r"fps|framerate")
_SPLIT = re.compile("|".join(SPLIT_HEADINGS))
_ROLES = [
    ("start", re.compile(r"start|\bbegin|\bonset\b")),
    ("end", re.compile(r"\b(end|stop|finish)|(frame|time|sec)end\b")),
    ("start", re.compile(r"\bfirst|\bfrom\b")),
    ("end", re.compile(r"\blast|\b(to|until|offset)\b")),
    ("start", re.compile(r"span|interval")),
    ("length", re.compile(r"duration|length")),
]
_SECONDS_IN = {
    re.compile(r"\b(start|end)?(ms|msec|millis\w*)\b"): 0.001,
    re.compile(r"\b(start|end)?min(ute)?s?\b"): 60.0,
    re.compile(r"\bs\b|secs?\b|seconds|.second|time"): 1.0,
}
_TRUTHS = dict.fromkeys(["1", "true", "yes", "y"], True)
_TRUTHS |= dict.fromkeys(["0", "false", "no", "n"], False)
_NO_CLASS = re.compile(r"(?i)#.*|[\W\d]+|n/?a|nan|null|unknown|unsure|unlabell?ed|tbd|todo")
_SAMPLED_ROWS = 100


def read_table(file: Path, is_video: Callable[[str], bool]) -> tuple[int, list[Line] | None]:
    """Return the line of a file's header, or 0 if it has none, and the rows below that.

    Headings that name neither labels nor spans give no rows, since those are a plain list.
    """

    def names_a_video(cells: list[str]) -> bool:
        return any(is_a_file(cell) or is_video(cell) for cell in cells)

    def starts_table(cells: list[str]) -> bool:
        return len(cells) > 1 and (names_a_video(cells) or _is_header(cells))

    table = read_sheet(file, starts_table)
    if not table or names_a_video(table[0].cells):
        return 0, None
    header = table[0].cells
    rows = [row for row in table[1:] if row.cells != header and not _is_comment(row, is_video)]
    if (columns := _columns(header, rows, is_video)) is None:
        return table[0].line, None
    return table[0].line, [
        Line(row.line, _cell(row, columns.name), partial(columns.read, row)) for row in rows
    ]


@dataclass(frozen=True)
class _SpanColumns:
    """The columns that hold spans, with each start before its end or its length."""

    places: list[int]
    seconds: list[float] | None
    """The seconds in each column's unit, or None for frames."""
    has_ends: bool
    by_length: bool
    width: int
    mixes_units: bool

    def read(self, row: Row, first: int) -> VideoLabels:
        """Read a row's spans, of which the last may go on past the headings."""
        cells = [_cell(row, place) for place in self.places]
        if self.places[-1] == self.width - 1:
            cells[-1] = " ".join(row.cells[self.width - 1 :])
        bounds = list(map(bounds_in, cells))
        written = list(chain.from_iterable(bounds))
        if not written:
            return VideoLabels()
        if set(written) <= {"0", "-1"}:
            return VideoLabels(False, spans=())
        pairs = zip(bounds[::2], bounds[1::2], strict=False) if self.has_ends else ()
        if any(len(start) > 1 or bool(start) != bool(end) for start, end in pairs):
            raise ValueError("each span needs one start and one end, without separators in them")
        if self.mixes_units:
            raise ValueError("one column of its span is in frames and one in time; use one unit")
        if self.seconds:
            units = [unit for unit, each in zip(self.seconds, bounds, strict=True) for _ in each]
            return timed_spans(written, units, self.by_length)
        return frame_spans(written, 0 if self.by_length else first, self.by_length)


@dataclass(frozen=True)
class _Columns:
    """The places of the columns that are read."""

    name: int
    label: int | None
    has_flags: bool
    is_inverted: bool
    """Whether a 1 for a label means normal."""
    spans: _SpanColumns | None
    split: int | None
    count: int | None
    rate: int | None

    def read(self, row: Row) -> VideoLabels:
        """Read a row. Raises `ValueError` with the cause."""
        written, split = _cell(row, self.label), _cell(row, self.split)
        label, category = self._label(written), "" if self.has_flags else written
        if split and not split_called(split):
            raise ValueError(f"the split '{split[:40]}' should be train, val or test")
        labels = self._spans(row, category)
        if label is False and labels.is_anomalous:
            raise ValueError("it has a span, but its label is normal; list only anomalous spans")
        if label and labels.is_anomalous is False:  # Its frames are not labelled.
            labels = VideoLabels(frames=labels.frames)
        label = labels.is_anomalous if label is None else label
        return replace(labels, is_anomalous=label, category=category, split=split_called(split))

    def _label(self, written: str) -> bool | None:
        if (flag := _flag(written)) is not None and self.has_flags:
            return flag != self.is_inverted
        label = label_called(written)
        if written and label is None and (self.has_flags or _NO_CLASS.fullmatch(written)):
            wanted = "0 or 1" if self.has_flags else "0, 1 or the name of a class"
            raise ValueError(f"the label '{written[:40]}' should be {wanted}")
        return label

    def _spans(self, row: Row, category: str) -> VideoLabels:
        if self.spans is None:
            return VideoLabels()
        count, rate = _cell(row, self.count), _cell(row, self.rate)
        labels = self.spans.read(row, first=1 if category else 0)
        fps = as_number(rate) if rate and labels.times else None
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"a video cannot have {rate} frames in a second")
        return replace(labels, frames=frame_count(whole(count)) if count else None, fps=fps)


def _is_header(cells: list[str]) -> bool:
    """Whether a row names a column of videos, or after its first one of labels or of spans."""
    others = cells[1:]
    is_spanned = {"start", "end"} <= set(map(_role, others))
    has_labels = _matching(others, _FLAG) or any(map(says_normal, others))
    return bool(_matching(cells, _NAME) or is_spanned or has_labels)


def _is_comment(row: Row, is_video: Callable[[str], bool]) -> bool:
    return row.cells[0].startswith("#") and not is_video(row.cells[0])


def _columns(
    header: list[str], rows: list[Row], is_video: Callable[[str], bool]
) -> _Columns | None:
    """Find the columns by their headings, and by their cells where that leaves a choice."""
    places, sampled = [*_matching(header, _NAME), *range(len(header))], rows[:_SAMPLED_ROWS]
    name = next((p for p in places if any(is_video(_cell(row, p)) for row in sampled)), None)
    if name is None:
        return None
    spans = _span_columns(header, rows)
    split, count, rate = (next(iter(_matching(header, k)), None) for k in (_SPLIT, _COUNT, _RATE))
    taken = {name, split, count, rate, *(spans.places if spans else ())}
    label = _label_column(header, rows, taken, after=name)
    values = {_cell(row, label) for row in rows}
    is_inverted = label is not None and says_normal(header[label])
    has_flags = is_inverted or any(_flag(value) is not None for value in values)
    if not (spans or has_flags or (class_labels(values) and not _has_bare_spans(rows))):
        return None
    if spans and not spans.seconds and label is None and any(map(_is_as_in_ucf, rows)):
        return None
    return _Columns(name, label, has_flags, is_inverted, spans, split, count, rate)


def _label_column(
    header: list[str], rows: list[Row], taken: set[int | None], after: int
) -> int | None:
    """Return the first likely column that tells normal videos, or else the first with a heading."""
    normal = [place for place, heading in enumerate(header) if says_normal(heading)]
    headed = [p for p in [*_matching(header, _FLAG), *_matching(header, _CLASS)] if p not in taken]
    for place in (p for p in [*headed, *normal, after + 1] if p not in taken):
        values = {_cell(row, place) for row in rows} - {""}
        are_flags = values and all(_flag(value) is not None for value in values)
        if class_labels(values) or (are_flags and place in (*headed, *normal)):
            return place
    first = rows[0].cells[after + 1 : after + 2] if rows and after + 1 not in taken else []
    is_word = any(cell.isalpha() and _flag(cell) is None for cell in first)
    explicit = [place for place in normal if place == after + 1]
    return next(iter(explicit + headed), after + 1 if is_word else None)


def _is_as_in_ucf(row: Row) -> bool:
    """Whether a row is `NAME,FRAMES,[FIRST, LAST]`, which is read as such under any headings."""
    return _cell(row, 1).isdecimal() and _cell(row, 2).startswith("[")


def _has_bare_spans(rows: list[Row]) -> bool:
    """Whether spans follow the classes, under headings that do not say so."""
    bounds = [[b for cell in row.cells[2:] for b in bounds_in(cell) if b != "-1"] for row in rows]
    are_numbers = all(b.isdecimal() or is_time(b) for b in chain.from_iterable(bounds))
    return are_numbers and any(len(each) > 1 for each in bounds) and not all(bounds)


def _span_columns(header: list[str], rows: list[Row]) -> _SpanColumns | None:
    """Return the columns of spans. Of a table with both, those in frames count."""
    roles = {place: role for place, heading in enumerate(header) if (role := _role(heading))}
    in_frames = {p: role for p, role in roles.items() if "frame" in header[p].lower()}
    if is_in_frames := "start" in in_frames.values():
        closing = "end" if "end" in roles.values() else "length"
        roles = in_frames if closing in in_frames.values() else roles
    starts, ends, lengths = (
        [place for place, role in roles.items() if role == wanted]
        for wanted in ("start", "end", "length")
    )
    if not starts:
        return None
    first_cells = (_cell(row, starts[0]) for row in rows)
    by_length = bool(lengths and not ends) and all(len(bounds_in(c)) < 2 for c in first_cells)
    pairs = zip_longest(starts, lengths if by_length else ends)
    places = [place for pair in pairs for place in pair if place is not None]
    units = [None if is_in_frames else _unit(header[place]) for place in places]
    bounds = (bound for row in rows for place in places for bound in bounds_in(_cell(row, place)))
    usual = next(filter(None, units), None) or (1.0 if any(map(is_time, bounds)) else None)
    seconds = [unit or usual for unit in units] if usual else None
    has_times = any(_unit(header[place]) for place in places if place not in in_frames)
    mixes_units = has_times and not in_frames.keys().isdisjoint(places)
    return _SpanColumns(places, seconds, bool(ends), by_length, len(header), mixes_units)


def _role(heading: str) -> str | None:
    words = " ".join(words_in(heading[:100]))
    return next((role for role, form in _ROLES if form.search(words)), None)


def _unit(heading: str) -> float | None:
    words = " ".join(words_in(re.sub(r"(?i)\w+(:\w+)+", "time", heading[:100])))
    return next((seconds for form, seconds in _SECONDS_IN.items() if form.search(words)), None)


def _flag(cell: str) -> bool | None:
    return _TRUTHS.get(re.sub(r"[.,]0+$", "", cell.lower()))


def _matching(header: Sequence[str], kind: re.Pattern[str]) -> list[int]:
    plain = (plain_heading(heading[:100]) for heading in header)
    return [place for place, heading in enumerate(plain) if kind.fullmatch(heading)]


def _cell(row: Row, place: int | None) -> str:
    return row.cells[place] if place is not None and place < len(row.cells) else ""
