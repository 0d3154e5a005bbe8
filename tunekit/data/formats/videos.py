"""Read a folder of videos or their features, with each one's label, split and anomalous frames."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa

from tunekit.data.files import noted, printable
from tunekit.data.formats.listing import VideoEntry, VideoListing, base_table
from tunekit.data.formats.reader import ANOMALIES, Reader
from tunekit.data.formats.video_files import Video, VideoFiles, files_by_kind
from tunekit.data.formats.video_lists import Mention, read_records
from tunekit.data.formats.video_names import (
    SHANGHAITECH,
    UCF_AND_XD,
    label_by_convention,
    label_called,
    label_within,
)
from tunekit.data.splits import SPLITS
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean


class _VideoFolderReader(Reader):
    """What the readers of raw videos and of features share. `name` is also a kind of file."""

    kinds = (ANOMALIES,)
    is_raw: ClassVar[bool]

    def find(self) -> list[str]:
        return self._files[self.name]

    def read(self, found: list[str]) -> VideoListing:
        root, options = self.request.path, self.request.options
        lists = self._chosen_lists()
        media = VideoFiles(root, found, self.is_raw, options.streams)
        records = read_records(media, lists, self._files["masks"])
        splits, split_notes = _splits(media, records.mentions)
        labels = {v: _label(v, media.own_folders(v), records.mentions[v]) for v in splits}
        table = base_table([video.name for video in splits], list(splits.values()), options.group)
        entries = [
            VideoEntry(
                name=printable(video.name),
                files=video.paths(root),
                is_anomalous=labels[video] is not False,
                split=splits[video],
                group=group,
                frames=_agreed(video, records.mentions[video], "frames"),
                spans=_agreed(video, records.mentions[video], "spans"),
            )
            for video, group in zip(splits, table["group"].to_pylist(), strict=True)
        ]
        unlabelled = [video.name for video, label in labels.items() if label is None]
        notes = [
            *self._notes_on_other_files(),
            *media.namesake_notes(),
            *records.notes,
            *split_notes,
            *noted(unlabelled, "Videos that nothing calls normal, and that are taken as anomalous"),
        ]
        are_anomalous = pa.array([entry.is_anomalous for entry in entries], pa.bool_())
        return VideoListing(
            table=table.append_column("is_anomalous", are_anomalous),
            files=[file for entry in entries for crops in entry.files.values() for file in crops],
            label_files=sorted(records.files),
            notes=notes,
            root=root,
            entries=entries,
            is_raw=self.is_raw,
        )

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        return files_by_kind(self.request.path)

    def _chosen_lists(self) -> list[str]:
        found, wanted = self._files["lists"], self.request.options.lists
        for name in wanted:
            if name not in found:
                hint = did_you_mean(name, found)
                raise UserError(f"data.lists: {self.request.path} has no list '{name}'{hint}")
        return list(wanted) or found

    def _notes_on_other_files(self) -> list[str]:
        notes = noted(self._files["others"], "Arrays that are neither features nor frame labels")
        if self._files["videos"] and not self.is_raw and self.request.options.format == "auto":
            notes.append("The features are used; for the videos, set data.format=videos")
        return notes


class FeaturesReader(_VideoFolderReader):
    """Reads features that have been extracted from videos, with their lists and frame labels."""

    name = "features"
    description = "features in .npy or text files"
    is_raw = False


class VideosReader(_VideoFolderReader):
    """Reads raw videos, with their lists and frame labels."""

    name = "videos"
    description = "video files"
    priority = -1  # Features that lie beside their videos save hours of extraction.
    is_raw = True


def _splits(
    media: VideoFiles, mentions: dict[Video, list[Mention]]
) -> tuple[dict[Video, str | None], list[str]]:
    """Return the split of each video in use, and notes. Of two, the more held-out split counts."""
    listed = {v: {m.split for m in mentions[v] if m.split} for v in media.videos}
    has_list = set().union(*listed.values())
    # UCF-Crime's file of frame labels is also its list of test videos.
    labelled = {v for v in media.videos if any(m.labels.spans is not None for m in mentions[v])}
    is_test_list = len(labelled) < len(listed) and "test" not in has_list
    is_test_list &= any(m.labels.spans == () for v in labelled for m in mentions[v])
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
    """Return whether a video is anomalous, by what is written for it, or else by its path."""
    written = _agreed(video, mentions, "is_anomalous")
    by_folder = _first(map(label_called, folders or video.folders[-1:]))
    if None not in (written, by_folder) and written != by_folder:
        place = next(m.place for m in mentions if m.labels.is_anomalous is not None)
        label = "anomalous" if written else "normal"
        raise UserError(f"{place} says that {printable(video.name)} is {label}, unlike its folder")
    by_list = min((m.hint for m in mentions if m.hint is not None), default=None)
    return _first(
        [
            written,
            by_folder,
            label_by_convention(video.key, UCF_AND_XD),
            *map(label_within, [video.key, *folders]),
            by_list,
            label_by_convention(video.key, SHANGHAITECH),
        ]
    )


def _first(labels: Iterable[bool | None]) -> bool | None:
    return next((label for label in labels if label is not None), None)


def _agreed(video: Video, mentions: Sequence[Mention], fact: str) -> Any:
    places = {
        getattr(m.labels, fact): m.place for m in mentions if getattr(m.labels, fact) is not None
    }
    if len(places) > 1:
        what = {"is_anomalous": "label", "frames": "length", "spans": "anomalous frames"}[fact]
        both = " and ".join(list(places.values())[:2])
        remedy = "; a video's spans go on one line" if fact == "spans" else ""
        raise UserError(f"{both} disagree on the {what} of {printable(video.name)}{remedy}")
    return next(iter(places), None)
