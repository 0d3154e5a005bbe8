"""Read one line of a list of videos, in any of the forms that benchmarks and spreadsheets use."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tunekit.data.files import split_called
from tunekit.data.formats.listing import Spans
from tunekit.data.formats.videos.frames import MAX_FRAMES
from tunekit.data.formats.videos.names import MEDIA_SUFFIXES, label_called
from tunekit.data.sheets import as_number, whole

Times = tuple[tuple[float, float], ...]
"""Ranges of seconds from a video's start."""

N = TypeVar("N", int, float)

_FILE = re.compile(rf"(?i).*({'|'.join(map(re.escape, MEDIA_SUFFIXES))})(?=[\s|,;\"]|$)")
_FIELD = re.compile(r"[^\s|,;\[\]\"]+")
_BETWEEN = re.compile(
    r"[\s|;\[\]()\"]+|,(?!\d)|(?<=[\ds])\s*[-\N{EN DASH}](?=\s)|(?<=[\ds])[-\N{EN DASH}]"
)
_TIME = re.compile(r"(?:(?:(\d{1,3}):)?(\d{1,4}):(?=[0-5]\d\b)|(?=.*s$))(\d{1,9}(?:[.,]\d+)?)s?")
_TRUTHS = {"true": "1", "false": "0"}
_FORMS = "after a video's name come a label (0 or 1), or pairs of a first and a last frame"
_FOR_SECONDS = "for seconds, write 0:02.5 or 2.5s, or head the columns start_sec and end_sec"
_SLACK_FRAMES = 0.05
"""Files round their frames' times, so a time this close to a frame's is that frame's."""


@dataclass(frozen=True)
class VideoLabels:
    """What one line, or one file of frame labels, says of a video. None is for not said."""

    is_anomalous: bool | None = None
    frames: int | None = None
    spans: Spans | None = None
    split: str | None = None
    times: Times | None = None
    fps: float | None = None
    category: str = field(default="", compare=False)
    """The name of its class, which only the list's other classes show to be normal or not."""

    @property
    def has_spans(self) -> bool:
        """Whether it says which frames are anomalous, even if none is."""
        return self.spans is not None or self.times is not None


class Line(NamedTuple):
    """One line of a list, with the video's name as it is written."""

    number: int
    name: str
    read: Callable[[], VideoLabels]
    """Reads the rest, and raises `ValueError` with the cause."""


def spans_in(mask: np.ndarray) -> Spans:
    """Return the spans of ones in `mask`, which has a 0 or a 1 for each frame."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)
    return tuple((start, end) for start, end in edges.tolist())


def spans_around(positions: ArrayLike) -> Spans:
    """Return the frames that spans touch, whose starts and ends are in fractions of frames."""
    spans = []
    for start, end in np.asarray(positions).clip(max=10 * MAX_FRAMES).tolist():
        first = math.floor(start + _SLACK_FRAMES)
        spans.append((first, max(first + 1, math.ceil(end - _SLACK_FRAMES))))
    return tuple(spans)


def divide(line: str) -> tuple[str, str]:
    """Return a line's video name, and the rest. A name with a suffix or quotes can hold spaces."""
    named = re.match(r'"[^"]+"', line) or _FILE.match(line) or re.match(r"[^\s|,;]*", line)
    assert named is not None
    return named[0].strip('"'), line[named.end() :]


def is_a_file(name: str) -> bool:
    """Whether a name has the suffix of a video or of features."""
    return name.lower().endswith(MEDIA_SUFFIXES)


def is_time(bound: str) -> bool:
    """Whether a start or an end is written as a time, such as `1:05` or `65s`."""
    return ":" in bound or bool(_TIME.fullmatch(bound))


def bounds_in(cell: str) -> list[str]:
    """Return the starts and ends in a cell such as `12`, `[10, 20]` or `0:10-0:20`."""
    if cell.isdecimal():
        return [cell]
    parts = _BETWEEN.split(cell.replace(",", " ") if "[" in cell else cell)
    return [whole(part) for part in parts if part.strip("-\N{EN DASH}")]


def read_rest(rest: str) -> VideoLabels:
    """Read what follows the video's name in a line. Raises `ValueError` with the cause."""
    fields = [_TRUTHS.get(each.lower(), whole(each)) for each in _FIELD.findall(rest)]
    split = next(filter(None, map(split_called, fields)), None)
    fields = [each for each in fields if not split_called(each)]
    is_class = fields and re.search(r"[^\W\d]", fields[0]) and not is_time(bounds_in(fields[0])[0])
    category = fields.pop(0) if is_class else ""
    labels = _read_numbers([bound for each in fields for bound in bounds_in(each)], category, rest)
    return replace(labels, split=split, category=category)


def _read_numbers(numbers: list[str], category: str, rest: str) -> VideoLabels:
    match numbers:
        case []:
            return VideoLabels(label_called(category))
        case ["0" | "1" as label]:
            return VideoLabels(label == "1")
        case [*bounds] if any(map(is_time, bounds)):
            return timed_spans(bounds, [1] * len(bounds))
        case [frames, *bounds] if "[" in rest and not rest.lstrip(' \t|,;"').startswith("["):
            return replace(frame_spans(bounds, first=1), frames=frame_count(frames))
        case [frames, "-1"] if frames not in ("0", "-1"):
            return VideoLabels(False, frame_count(frames), ())
    return frame_spans(numbers, first=1 if category else 0)


def frame_count(written: str) -> int:
    """Return a video's number of frames. Raises `ValueError` for none, and past the limit."""
    if not 1 <= (frames := _frame(written)) <= MAX_FRAMES:
        raise ValueError(f"a video cannot have {frames:,} frames; the limit is {MAX_FRAMES:,}")
    return frames


def frame_spans(bounds: Sequence[str], first: int, by_length: bool = False) -> VideoLabels:
    """Read pairs of frames. Those that count from 1 include their end, and those from 0 do not."""
    pairs = _pairs([frame for frame in map(_frame, bounds) if frame != -1], by_length, first)
    spans = tuple((max(0, start - first), end) for start, end in pairs)
    return VideoLabels(bool(spans), spans=spans)


def timed_spans(
    bounds: Sequence[str], units: Sequence[float], by_length: bool = False
) -> VideoLabels:
    """Read pairs of times. `units` has the seconds that each counts in, if it is a bare number."""
    seconds = [_seconds(b, unit) for b, unit in zip(bounds, units, strict=True) if b != "-1"]
    times = tuple(_pairs(seconds, by_length, 0)) if any(seconds) else ()
    return VideoLabels(True, times=times) if times else VideoLabels(False, spans=())


def _frame(written: str) -> int:
    if not re.fullmatch(r"-?\d{1,9}", written):
        raise ValueError(
            f"'{written[:40]}' is neither a label nor a frame's number; {_FOR_SECONDS}"
        )
    return int(written)


def _seconds(written: str, unit: float) -> float:
    if time := _TIME.fullmatch(written):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in time.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    if ":" in written or not math.isfinite(number := as_number(written)):
        raise ValueError(f"'{written[:40]}' is not a time such as 65.5, 1:05.5 or 0:01:05")
    return number * unit


def _pairs(bounds: list[N], by_length: bool, first: int) -> list[tuple[N, N]]:
    if len(bounds) % 2:
        raise ValueError(_FORMS)
    pairs = [(a, a + b if by_length else b) for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
    for start, end in pairs:
        if start < 0 or end <= start - first:
            raise ValueError(f"no frames lie from {start:.10g} to {end:.10g}; {_FORMS}")
    for (_, end), (start, _) in pairwise(sorted(pairs)):
        if start < end:
            raise ValueError(f"two spans overlap at {start:.10g}; write numbers without separators")
    return pairs
