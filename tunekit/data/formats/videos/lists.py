"""Gather what list files, label files and frame masks say of each video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.data.files import Unreadable, noted, numbered_lines, printable, shown
from tunekit.data.formats.array_files import map_array
from tunekit.data.formats.videos.files import Video, VideoFiles
from tunekit.data.formats.videos.folders import marked_frames
from tunekit.data.formats.videos.frames import MAX_FRAMES
from tunekit.data.formats.videos.lines import (
    Line,
    N,
    VideoLabels,
    divide,
    is_a_file,
    read_rest,
    spans_in,
)
from tunekit.data.formats.videos.names import (
    class_labels,
    label_called,
    label_within,
    split_in,
    without_mask_ending,
)
from tunekit.data.formats.videos.sheets import read_table
from tunekit.data.sheets import SHEET_SUFFIXES
from tunekit.errors import UserError


@dataclass(frozen=True)
class Mention:
    """What one place in a file says of a video."""

    place: str
    """The file's name, with the line if it has lines."""
    labels: VideoLabels
    split: str | None = None
    hint: bool | None = None
    """The label that the file's name suggests."""


@dataclass
class Records:
    """All that a folder's files say of its videos."""

    mentions: dict[Video, list[Mention]] = field(default_factory=lambda: defaultdict(list))
    files: set[Path] = field(default_factory=set)
    """The files that mention a video."""
    notes: list[str] = field(default_factory=list)


def read_records(
    videos: VideoFiles, lists: list[str], arrays: list[str], folders: Mapping[str, list[str]]
) -> Records:
    """Read the files `lists`, and the frame labels in `arrays` and in `folders` of masks.

    All are named from the root.
    """
    records, strays = Records(), []
    for name in lists:
        _add_list(records, videos, videos.root / name)
    for name in [*arrays, *folders]:
        split = split_in(name.rpartition("/")[0]) or "test"
        if found := videos.find(name, split) or videos.find(without_mask_ending(name), split):
            place = printable(videos.root / name)
            video = _only(found, place, name)
            if name in folders:
                marked = marked_frames(videos.root, folders[name], videos.frames.get(video.name))
            else:
                marked = map_array(videos.root / name)
            records.mentions[video].append(Mention(place, _frame_labels(marked, place)))
            records.files.update(videos.root / file for file in folders.get(name, [name]))
        else:
            strays.append(name)
    records.notes += noted(strays, "Frame labels that are named after no video, and ignored")
    return records


def note_on_classes(source: str, classes: Mapping[str, bool]) -> list[str]:
    """Return a note on which `classes` are taken as normal, unless their names leave no doubt."""
    if all(label_called(name) == label for name, label in classes.items()):
        return []
    normal, others = (sorted(c for c, each in classes.items() if each == a) for a in (False, True))
    return [
        f"Of {source}, these are normal: {shown(normal)}; and anomalous: {shown(others) or 'none'}"
    ]


def _add_list(records: Records, videos: VideoFiles, file: Path) -> None:
    split, hint = split_in(file.stem), label_within(file.stem)
    listed = list(_listed(videos, file, split))
    classes = class_labels({labels.category for *_, labels in listed})
    if any(labels.is_anomalous is None and labels.category for *_, labels in listed):
        records.notes += note_on_classes(f"the classes in {printable(file.name)}", classes)
    mentions = defaultdict(list)
    for video, place, labels in listed:
        by_class = classes.get(labels.category)
        if labels.is_anomalous is None:
            labels = replace(labels, is_anomalous=by_class)
        elif labels.category and labels.has_spans and labels.is_anomalous == (by_class is False):
            has = "a span" if labels.is_anomalous else "no span"
            raise UserError(f"{place}: the class {labels.category[:40]} has {has}")
        mentions[video].append(Mention(place, labels, labels.split or split, hint))
    for video, own in mentions.items():
        records.mentions[video] += _with_spans_joined(own)
    if listed:
        records.files.add(file)


def _listed(
    videos: VideoFiles, file: Path, split: str | None
) -> Iterator[tuple[Video, str, VideoLabels]]:
    """Yield each video that a list names, with the place. A licence or the like has none."""
    text = {n: line for n, line in _lines(file, is_needed=split is not None) if line.strip(",; ")}
    find = cache(partial(videos.find, split=split))
    header, lines = read_table(file, lambda cell: bool(find(cell))) if text else (0, None)
    if lines is None:
        repeated = text.get(header)
        text = {n: line for n, line in text.items() if n > header and line != repeated}
        _require_names_first(videos, file, text)
        lines = [_line(videos, *each) for each in text.items()]
    if not any(find(line.name) for line in lines):
        are_ids = bool(lines) and all(re.fullmatch(r"\S*\d\S*", line) for line in text.values())
        if not (split and (are_ids or any(is_a_file(line.name) for line in lines))):
            return
    may_be_header = not header and file.suffix.lower() in SHEET_SUFFIXES
    if may_be_header and not find(lines[0].name) and not is_a_file(lines[0].name):
        del lines[0]
    shown_file = printable(file)
    if missing := [line for line in lines if not find(line.name)]:
        names = list(dict.fromkeys(line.name or "(no name)" for line in missing))
        raise UserError(
            f"{shown_file}:{missing[0].number}: listed videos are missing ({len(names):,}): "
            f"{shown(names, 3)}. Add their files, remove their lines, or choose other data.lists"
        )
    for line in lines:
        place = f"{shown_file}:{line.number}"
        try:
            labels = line.read()
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
        yield _only(find(line.name), place, line.name), place, labels


def _with_spans_joined(mentions: list[Mention]) -> list[Mention]:
    """Return one list's mentions of a video, of which the first with spans has those of all."""
    for fact in ("spans", "times"):
        spanned = [n for n, mention in enumerate(mentions) if getattr(mention.labels, fact)]
        if len(each := {getattr(mentions[n].labels, fact) for n in spanned}) > 1:
            joined = _union(span for spans in each for span in spans)
            for n in spanned:
                changes: dict[str, Any] = {fact: joined if n == spanned[0] else None}
                mentions[n] = replace(mentions[n], labels=replace(mentions[n].labels, **changes))
    return mentions


def _union(spans: Iterable[tuple[N, N]]) -> tuple[tuple[N, N], ...]:
    joined: list[tuple[N, N]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined)


def _require_names_first(videos: VideoFiles, file: Path, text: dict[int, str]) -> None:
    for number, line in text.items():
        cells = [cell.strip(' "') for cell in re.split(r"[,;\t]", line)[1:]]
        if name := next((cell for cell in cells if is_a_file(cell) and videos.find(cell)), None):
            raise UserError(f"{printable(file)}:{number}: the video, {name}, should come first")


def _lines(file: Path, is_needed: bool) -> Iterator[tuple[int, str]]:
    try:
        yield from numbered_lines(file)
    except Unreadable:
        if is_needed or not file.stem.lower().startswith(("readme", "licen")):
            raise


def _line(videos: VideoFiles, number: int, text: str) -> Line:
    """Return a line of a plain list. One that is all name can hold anything."""
    written, rest = divide(text)
    if rest and not videos.find(written) and videos.find(text):
        written, rest = text, ""
    return Line(number, written, partial(read_rest, rest))


def _only(found: list[Video], place: str, written: str) -> Video:
    if len(found) > 1:
        raise UserError(f"{place}: '{written}' could be any of {shown(v.name for v in found)}")
    return found[0]


def _frame_labels(marked: np.ndarray, place: str) -> VideoLabels:
    if len(marked) > MAX_FRAMES:
        raise UserError(f"{place} has {len(marked):,} frames; the limit is {MAX_FRAMES:,}")
    if not len(marked) or not np.isin(marked, (0, 1)).all():
        raise UserError(f"{place} should hold a 0 or a 1 for each frame")
    spans = spans_in(marked)
    return VideoLabels(bool(spans), len(marked), spans)
