"""Gather what list files, label files and frame masks say of each video."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tunekit.data.files import Unreadable, noted, numbered_lines, printable, shown
from tunekit.data.formats.array_files import map_array
from tunekit.data.formats.video_files import Video, VideoFiles
from tunekit.data.formats.video_lines import (
    VideoLabels,
    divide,
    is_a_file,
    read_rest,
    spans_in,
    under_header,
)
from tunekit.data.formats.video_names import label_within, split_in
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


def read_records(videos: VideoFiles, lists: list[str], masks: list[str]) -> Records:
    """Read the list files `lists` and the frame labels `masks`, both named from the root."""
    records, strays = Records(), []
    for name in lists:
        listed = list(_listed(videos, name))
        for video, mention in listed:
            records.mentions[video].append(mention)
        if listed:
            records.files.add(videos.root / name)
    for name in masks:
        if found := videos.find(name, split_in(name.rpartition("/")[0])):
            place = printable(videos.root / name)
            video = _only(found, place, name)
            records.mentions[video].append(Mention(place, _mask(videos.root / name)))
            records.files.add(videos.root / name)
        else:
            strays.append(name)
    records.notes += noted(strays, "Frame labels that are named after no video, and ignored")
    return records


def _listed(videos: VideoFiles, name: str) -> Iterator[tuple[Video, Mention]]:
    """Yield each video that a list names. Other text, such as a licence, yields nothing."""
    file = videos.root / name
    split, hint = split_in(file.stem), label_within(file.stem)
    text = {n: line for n, line in _lines(file, is_needed=split is not None) if line.strip(",; ")}
    if text and file.suffix.lower() == ".csv":
        text = under_header(file, text)
    lines = {number: _divided(videos, line) for number, line in text.items()}
    found = {number: videos.find(written, split) for number, (written, _) in lines.items()}
    files = [number for number, (written, _) in lines.items() if is_a_file(written)]
    _require_names_first(videos, file, text)
    if not any(found.values()):
        are_ids = bool(lines) and all(re.fullmatch(r"\S*\d\S*", line) for line in text.values())
        if not (split and (files or are_ids)):
            return
    first = min(lines)
    if file.suffix.lower() == ".csv" and not found[first] and first not in files:
        del lines[first]  # It is a header.
    if missing := [number for number in lines if not found[number]]:
        names = list(dict.fromkeys(lines[number][0] for number in missing))
        raise UserError(
            f"{printable(file)}:{missing[0]}: listed videos are missing ({len(names):,}): "
            f"{shown(names, 3)}. Add their files, remove their lines, or choose other data.lists"
        )
    for number, (written, rest) in lines.items():
        place = f"{printable(file)}:{number}"
        try:
            labels = read_rest(rest)
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
        yield (
            _only(found[number], place, written),
            Mention(place, labels, labels.split or split, hint),
        )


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


def _divided(videos: VideoFiles, line: str) -> tuple[str, str]:
    """Return a line's video name, and the rest. A line that is all name can hold anything."""
    written, rest = divide(line)
    return (
        (line, "") if rest and not videos.find(written) and videos.find(line) else (written, rest)
    )


def _only(found: list[Video], place: str, written: str) -> Video:
    if len(found) > 1:
        raise UserError(f"{place}: '{written}' could be any of {shown(v.name for v in found)}")
    return found[0]


def _mask(file: Path) -> VideoLabels:
    values = map_array(file)
    if not len(values) or not np.isin(values, (0, 1)).all():
        raise UserError(f"{printable(file)} should hold a 0 or a 1 for each frame")
    spans = spans_in(values)
    return VideoLabels(bool(spans), len(values), spans)
