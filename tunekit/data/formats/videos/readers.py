"""Read a folder of videos or their features, with each one's label, split and anomalous frames."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tunekit.data.files import noted, printable, shown
from tunekit.data.formats.listing import VideoEntry, VideoListing, base_table
from tunekit.data.formats.reader import ANOMALIES, Reader
from tunekit.data.formats.videos.files import Video, VideoFiles, files_by_kind
from tunekit.data.formats.videos.folders import PHOTOS, ImageFolders, are_photos, sort_folders
from tunekit.data.formats.videos.lines import spans_around
from tunekit.data.formats.videos.lists import Mention, note_on_classes, read_records
from tunekit.data.formats.videos.names import (
    SHANGHAITECH,
    UCF_AND_XD,
    label_by_convention,
    label_called,
    label_within,
    opposite_classes,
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
        frames = self._folders.videos if self.is_raw else {}
        media = VideoFiles(root, found, self.is_raw, options.streams, frames)
        masks = self._folders.masks if self.is_raw else {}
        records = read_records(media, lists, self._files["masks"], masks)
        splits, split_notes = _splits(media, records.mentions)
        classes = opposite_classes({folder for v in splits for folder in media.own_folders(v)})
        labels = {v: _label(v, media.own_folders(v), records.mentions[v], classes) for v in splits}
        table = base_table([video.name for video in splits], list(splits.values()), options.group)
        entries = [
            VideoEntry(
                name=printable(video.name),
                files=video.paths(root),
                is_anomalous=labels[video] is not False,
                split=splits[video],
                group=group,
                frames=_agreed(video, records.mentions[video], "frames"),
                **self._spans(video, records.mentions[video], frames),
            )
            for video, group in zip(splits, table["group"].to_pylist(), strict=True)
        ]
        unlabelled = [video.name for video, label in labels.items() if label is None]
        notes = [
            *self._notes_on_other_files(),
            *media.namesake_notes(),
            *note_on_classes("the folders", classes),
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

    @cached_property
    def _folders(self) -> ImageFolders:
        return sort_folders(self.request.path, self._files["images"], self._files["videos"])

    def _spans(
        self, video: Video, mentions: Sequence[Mention], frames: Mapping[str, list[str]]
    ) -> dict[str, Any]:
        """Return a video's `spans`, or for a video file, which has its own clock, their `times`."""
        spans, times = (_agreed(video, mentions, fact) for fact in ("spans", "times"))
        if spans is not None or times is None:
            return {"spans": spans}
        if self.is_raw and video.name not in frames:
            return {"spans": None, "times": times}
        if not (fps := _agreed(video, mentions, "fps") or self.request.options.fps):
            place = next(mention.place for mention in mentions if mention.labels.times)
            raise UserError(
                f"{place}: the spans are in seconds, and {'frames' if self.is_raw else 'features'} "
                "have no times. Set data.fps to the frames in a second, or give the spans in frames"
            )
        return {"spans": spans_around(np.multiply(times, fps))}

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
        if self.is_raw:
            notes += noted(self._folders.others, "Folders of images that are not read as videos")
        return notes


class FeaturesReader(_VideoFolderReader):
    """Reads features that have been extracted from videos, with their lists and frame labels."""

    name = "features"
    description = "features in .npy or text files"
    is_raw = False


class VideosReader(_VideoFolderReader):
    """Reads raw videos, as files or as folders of frames, with their lists and frame labels."""

    name = "videos"
    description = "video files or folders of frames"
    priority = -1  # Features that lie beside their videos save hours of extraction.
    is_raw = True

    def find(self) -> list[str]:
        """Return the video files and the folders of frames. Raises `UserError` for photos."""
        root, files, folders = self.request.path, super().find(), self._folders
        frames, may_ask = list(folders.videos.values()), self.request.options.format == "auto"
        if not files and not frames and len(self._files["images"]) > 1:
            held = shown(folders.others or folders.masks, 3)
            raise UserError(f"{root} holds images (in {held}), but no videos. {PHOTOS}")
        if not files and frames and may_ask and are_photos(root, frames):
            raise UserError(
                f"{root} holds photos (in {shown(folders.videos, 3)}): none looks like the one "
                f"before it. {PHOTOS}. If they are frames after all, set data.format=videos"
            )
        return [*files, *folders.videos]


def _splits(
    media: VideoFiles, mentions: dict[Video, list[Mention]]
) -> tuple[dict[Video, str | None], list[str]]:
    """Return the split of each video in use, and notes. Of two, the more held-out split counts."""
    listed = {v: {m.split for m in mentions[v] if m.split} for v in media.videos}
    has_list = set().union(*listed.values())
    # UCF-Crime's file of frame labels is also its list of test videos.
    labelled = {v for v in media.videos if any(m.labels.has_spans for m in mentions[v])}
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


def _label(
    video: Video, folders: Sequence[str], mentions: Sequence[Mention], classes: Mapping[str, bool]
) -> bool | None:
    """Return whether a video is anomalous, by what is written for it, or else by its path.

    `classes` has the folders that are named as opposites.
    """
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
            *map(classes.get, folders),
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
        words = {"is_anomalous": "label", "frames": "length", "fps": "rate"}
        what = words.get(fact, "anomalous frames")
        both = " and ".join(list(places.values())[:2])
        raise UserError(f"{both} disagree on the {what} of {printable(video.name)}")
    return next(iter(places), None)
