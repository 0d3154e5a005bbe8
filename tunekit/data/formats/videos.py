"""A folder of videos or their features, with each one's label, split and anomalous frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.data.files import noted, printable, reading
from tunekit.data.formats.video_files import Media, Video
from tunekit.data.formats.video_lines import Spans
from tunekit.data.formats.video_lists import Mention, read_records
from tunekit.data.formats.video_names import (
    SHANGHAITECH,
    UCF_AND_XD,
    label_by_convention,
    label_called,
    label_within,
)
from tunekit.data.membership import head_digest
from tunekit.data.splits import SPLITS, group_finder
from tunekit.errors import UserError

if TYPE_CHECKING:
    from tunekit.tasks.vad.settings import VadData

_HOW = "put videos into folders `normal` and `anomalous`, or list each with a 0 or a 1"


@dataclass(frozen=True)
class VideoEntry:
    name: str
    files: dict[str, list[str]]
    """For each stream, the absolute paths of its one file or of its crops."""
    is_anomalous: bool
    split: str | None
    group: str | None
    frames: int | None
    spans: Spans | None

    def digest(self) -> int:
        """Equal for copies of it."""
        return head_digest(self.files[min(self.files)][0])


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: list[VideoEntry]
    is_raw: bool
    notes: list[str]


def list_videos(root: Path, data: VadData, to_train: bool = True) -> Listing:
    if not root.is_dir():
        raise UserError(f"{root} is a file; give the folder that holds the videos and their lists")
    with reading(root):
        media = Media(root, data)
        records = read_records(media)
    splits, notes = _splits(media, records.mentions)
    labels = {v: _label(v, media.telling_folders(v), records.mentions[v]) for v in splits}
    unlabelled = [video.name for video, label in labels.items() if label is None]
    entries = [
        VideoEntry(
            name=printable(video.name),
            files=video.paths(root),
            is_anomalous=labels[video] is not False,
            split=split,
            group=_group(video, data.group),
            frames=_agreed(video, records.mentions[video], "frames"),
            spans=_agreed(video, records.mentions[video], "spans"),
        )
        for video, split in splits.items()
    ]
    if to_train:
        _require_both_labels(root, entries)
    notes += noted(unlabelled, "Videos that nothing calls normal, and that are taken as anomalous")
    return Listing(root, entries, media.is_raw, [*media.notes, *records.notes, *notes])


def _splits(
    media: Media, mentions: dict[Video, list[Mention]]
) -> tuple[dict[Video, str | None], list[str]]:
    """For each video in use. One that two splits list stays in the more held-out."""
    listed = {v: {m.split for m in mentions[v] if m.split} for v in media.videos}
    has_list = set().union(*listed.values())
    # UCF-Crime's file of frame labels is also its list of test videos.
    labelled = {v for v in media.videos if any(m.told.spans is not None for m in mentions[v])}
    is_test_list = len(labelled) < len(listed) and "test" not in has_list
    is_test_list &= any(m.told.spans == () for v in labelled for m in mentions[v])
    splits, left_out, held = {}, [], []
    for video, named in listed.items():
        split = max(named, key=SPLITS.index) if named else media.split_of(video)
        if split is None and is_test_list and video in labelled:
            split = "test"
            held.append(video.name)
        if not named and (split or "train") in has_list:
            left_out.append(video.name)
        else:
            splits[video] = split
    twice = [video.name for video, named in listed.items() if len(named) > 1]
    return splits, [
        *noted(left_out, "Videos that no list names, and that are left out"),
        *noted(held, "Videos that have frame labels, and are taken as the test split"),
        *noted(twice, "Videos that are listed for two splits, and are held out"),
    ]


def _label(video: Video, folders: Sequence[str], mentions: Sequence[Mention]) -> bool | None:
    """What is written for the video comes first, then its `folders` and names."""
    told = _agreed(video, mentions, "is_anomalous")
    by_folder = _first(map(label_called, folders or video.folders[-1:]))
    if None not in (told, by_folder) and told != by_folder:
        place = next(m.place for m in mentions if m.told.is_anomalous is not None)
        label = "anomalous" if told else "normal"
        raise UserError(f"{place} says that {printable(video.name)} is {label}, unlike its folder")
    by_list = min((m.hint for m in mentions if m.hint is not None), default=None)
    return _first(
        [
            *(told, by_folder, label_by_convention(video.key, UCF_AND_XD)),
            *map(label_within, [video.key, *folders]),
            *(by_list, label_by_convention(video.key, SHANGHAITECH)),
        ]
    )


def _first(labels: Iterable[bool | None]) -> bool | None:
    return next((label for label in labels if label is not None), None)


def _require_both_labels(root: Path, entries: Sequence[VideoEntry]) -> None:
    labels = {entry.is_anomalous for entry in entries if entry.split in (None, "train")}
    for label, word in [(False, "normal"), (True, "anomalous")]:
        if label not in labels:
            raise UserError(f"{root} has no {word} video to train on; {_HOW}")


def _agreed(video: Video, mentions: Sequence[Mention], fact: str) -> Any:
    places = {getattr(m.told, fact): m.place for m in mentions if getattr(m.told, fact) is not None}
    if len(places) > 1:
        what = {"is_anomalous": "label", "frames": "length", "spans": "anomalous frames"}[fact]
        both = " and ".join(list(places.values())[:2])
        remedy = "; a video's spans go on one line" if fact == "spans" else ""
        raise UserError(f"{both} disagree on the {what} of {printable(video.name)}{remedy}")
    return next(iter(places), None)


def _group(video: Video, group: str | None) -> str | None:
    if group is None:
        return None
    name = printable(video.name)
    return name.rpartition("/")[0] if group == "folder" else group_finder(group)(name)
