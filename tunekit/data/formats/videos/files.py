"""Group the files in a folder into videos. Each has a file to decode, frames, or features."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import LONGEST_PATH, comparable, printable, shown, walk
from tunekit.data.formats.array_files import map_array
from tunekit.data.formats.videos.frames import VIDEO_SUFFIXES
from tunekit.data.formats.videos.names import (
    DEFAULT_STREAM,
    MEDIA_SUFFIXES,
    label_within,
    parse_feature_name,
    parts_of,
    raw_key,
    split_in,
    stream_called,
    words_in,
)
from tunekit.errors import UserError

_TEXT_SUFFIXES = (".txt", ".list", ".lst", ".csv", ".tsv")
_NUMBERS = re.compile(rb"(\xef\xbb\xbf)?\s*(-?\d*\.?\d+([eE][-+]?\d+)?[ \t,]+){8}")
_DEPTH = 6


@dataclass(eq=False)
class Video:
    """The files of one video."""

    name: str
    """The path of one of its files, or of its folder of frames, from the root."""
    key: str
    files: dict[str, dict[int, str]] = field(default_factory=dict)
    """The paths from the root, by stream, and then by crop or frame."""

    @property
    def folders(self) -> list[str]:
        return self.name.split("/")[:-1]

    def paths(self, root: Path) -> dict[str, list[str]]:
        """Return the full paths of each stream's one file, or of its crops or frames in order."""
        prefix = os.path.join(root, "")  # noqa: PTH118 (as in `walk`)
        return {s: [prefix + files[n] for n in sorted(files)] for s, files in self.files.items()}


class VideoFiles:
    """The videos below `root`. Files are named by their paths from it, with forward slashes."""

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        is_raw: bool,
        streams: Sequence[str] = (),
        frames: Mapping[str, list[str]] | None = None,
    ) -> None:
        """Group the files `names` into videos.

        `streams` is the setting `data.streams`, and `frames` has those of names that are folders.
        """
        self.frames = frames or {}
        self.root, self.is_raw, self._given = root, is_raw, streams
        self._top = len(PurePosixPath(posixpath.commonpath(names)).parts)
        self.videos = self._grouped(names)
        self._by_key = defaultdict(list)
        for video in self.videos:
            self._by_key[video.key].append(video)
            if video.name in self.frames:
                video.files = {DEFAULT_STREAM: dict(enumerate(self.frames[video.name]))}

    def own_folders(self, video: Video) -> list[str]:
        """Return a video's folders from the innermost, without wrappers that hold all videos."""
        return video.folders[self._top :][::-1]

    def split_of(self, video: Video) -> str | None:
        """Return the innermost split that a video's folders mention."""
        return next(filter(None, map(split_in, self.own_folders(video))), None)

    def find(self, written: str, split: str | None = None) -> list[Video]:
        """Return the videos that any machine's path could mean. Folders choose among namesakes."""
        if len(written) > LONGEST_PATH:
            return []
        found = self._by_key.get(
            raw_key(written) if self.is_raw else parse_feature_name(written)[0], []
        )
        if len(found) < 2:
            return found
        folders = set(map(comparable, parts_of(written)[:-1]))
        fits = [
            (len(folders & set(map(comparable, v.folders))), split and self.split_of(v) == split)
            for v in found
        ]
        best = max(fits)
        return [video for video, fit in zip(found, fits, strict=True) if fit == best]

    def namesake_notes(self) -> list[str]:
        """Return a note on namesakes of one label and split, which may be one video's streams."""
        for namesakes in () if self.is_raw else self._by_key.values():
            kinds = {(self.split_of(v), label_within(" ".join(v.folders))) for v in namesakes}
            if len(kinds) < len(namesakes):
                names = shown((video.name for video in namesakes), 4)
                return [f"{names} are read as different videos; for streams, set data.streams"]
        return []

    def _grouped(self, names: Sequence[str]) -> list[Video]:
        """Group files by their key, and where that is not enough by their folders too."""
        parsed = {name: self._parse(name) for name in names}
        clashing = {key for (key, *_), count in Counter(parsed.values()).items() if count > 1}
        videos: dict[tuple[str | None, ...], Video] = {}
        for name, (key, stream, crop) in sorted(parsed.items(), key=_rgb_first):
            folders = name.split("/")[:-1] if key in clashing else []
            place = [split_in(f) if stream_called(f, self._given) else f for f in folders]
            video = videos.setdefault((key, *place), Video(name, key))
            if (other := video.files.setdefault(stream, {}).setdefault(crop, name)) != name:
                raise UserError(
                    f"{self.root}: {shown([other, name])} are the same video. Remove one, or if "
                    "they are two streams, name their folders in data.streams"
                )
        return sorted(videos.values(), key=lambda video: (video.key, video.name))

    def _parse(self, name: str) -> tuple[str, str, int]:
        if self.is_raw:
            return raw_key(name), DEFAULT_STREAM, 0
        key, crop, stream = parse_feature_name(name)
        inner = (stream_called(folder, self._given) for folder in name.split("/")[-2::-1])
        by_folder = next(filter(None, inner), None)
        if self._given and by_folder is None:
            raise UserError(f"{self.root / printable(name)} is in none of the data.streams")
        return key, (None if self._given else stream) or by_folder or DEFAULT_STREAM, crop or 0


def files_by_kind(root: Path) -> defaultdict[str, list[str]]:
    """Return the paths from `root` of the files below it, as `images` or as `kind_of` has them."""
    kinds, prefix = defaultdict(list), os.path.join(root, "")  # noqa: PTH118 (as in `walk`)
    for file in walk(root, (*MEDIA_SUFFIXES, *_TEXT_SUFFIXES, *IMAGE_SUFFIXES), _DEPTH):
        kind = "images" if file.lower().endswith(IMAGE_SUFFIXES) else kind_of(Path(file))
        kinds[kind].append(file.removeprefix(prefix).replace(os.sep, "/"))
    return kinds


def kind_of(file: Path) -> str:
    """Return which a file is among: `videos`, `features`, `lists`, `masks` or `others`."""
    if file.name.lower().endswith(VIDEO_SUFFIXES):
        return "videos"
    if file.name.lower().endswith(_TEXT_SUFFIXES):
        with file.open("rb") as stream:
            return "features" if _NUMBERS.match(stream.readline(4096)) else "lists"
    with file.open("rb") as stream:
        if b"'|O'" in stream.readline(4096):  # The header of a pickle, which is never loaded.
            return "others"
    array = map_array(file)
    if array.ndim == 1:
        return "masks"
    if array.ndim not in (2, 3) or array.dtype.kind != "f":
        return "others"
    is_called_a_mask = {"gt", "mask", "masks"}.intersection(words_in("/".join(file.parts[-2:])))
    return "others" if is_called_a_mask and np.isin(array[:1], (0, 1, 255)).all() else "features"


def _rgb_first(item: tuple[str, tuple[str, str, int]]) -> bool:
    """Return a sort key that puts the default stream first, so that a video is named after it."""
    _, (_, stream, _) = item
    return stream != DEFAULT_STREAM
