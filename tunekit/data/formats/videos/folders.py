"""Tell which folders of images are videos, which are their masks, and which hold photos."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from tunekit.data.decoding import open_image
from tunekit.data.files import printable, split_called
from tunekit.data.formats.videos.frames import frames_among, numbers_in
from tunekit.data.formats.videos.names import (
    label_called,
    label_within,
    mentions_masks,
    opposite_classes,
    raw_key,
    split_in,
)
from tunekit.errors import UserError

PHOTOS = (
    "A video is a file, or a folder of its own with numbered frames. For photos in a folder for "
    "each class, the task is classification"
)

_ONLY_HOLDS_FRAMES = re.compile(r"(?i)(^|/)(frames|images?|imgs?|img1|rgb|input)$")
_SAMPLED_FOLDERS, _SAMPLED_PAIRS, _THUMBNAIL = 8, 5, (16, 16)
_MOST_CHANGE = 16
"""How far the thumbnails of two frames in a row differ at most, in levels of 255 on average."""


@dataclass
class ImageFolders:
    """The folders of images below a root. All paths are from there."""

    videos: dict[str, list[str]] = field(default_factory=dict)
    """The frames of each video in order, by its folder."""
    masks: dict[str, list[str]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)


def sort_folders(root: Path, images: Iterable[str], video_files: Sequence[str]) -> ImageFolders:
    """Sort the folders that `images` lie in. A class's or a split's folder is never one video."""
    held = defaultdict(list)
    for image in images:
        held[image.rpartition("/")[0]].append(image)
    classes = opposite_classes({part for folder in held for part in folder.split("/")})
    found, beside = ImageFolders(), _VideosAsFiles(video_files)
    for folder, files in held.items():
        frames, video = frames_among(files), _ONLY_HOLDS_FRAMES.sub("", folder)
        own = video.rpartition("/")[2]
        is_many = not own or split_called(own) or own in classes or label_called(own) is not None
        if holds_masks(root, files):
            found.masks[folder] = frames or files
        elif frames and not is_many and video not in found.videos and beside.admit(video):
            found.videos[video] = frames
        else:
            found.others.append(folder or ".")
    return found


def holds_masks(root: Path, files: Sequence[str]) -> bool:
    """Whether a folder is called one of masks, and has few levels, unlike a class `face_mask`."""
    if not mentions_masks(files[0].rpartition("/")[0]):
        return False
    try:
        with open_image(root / files[len(files) // 2]) as image:
            levels = sorted(image.convert("L").histogram())
    except Exception:  # Reading it as a mask names the fault.
        return True
    return sum(levels[-4:]) > 0.8 * sum(levels)


def are_photos(root: Path, folders: Sequence[Sequence[str]]) -> bool:
    """Whether, in most of these folders' files, no image looks like the one before it."""
    sampled = folders[:: math.ceil(len(folders) / _SAMPLED_FOLDERS)]
    return sum(_are_unrelated(root, files) for files in sampled) > len(sampled) / 2


def marked_frames(root: Path, masks: list[str], frames: list[str] | None) -> np.ndarray:
    """Return whether each frame has a mask that marks any pixel.

    If only some of a video's `frames` have masks, they are matched by their numbers.
    """
    marked, folder = [_is_marked(root / mask) for mask in masks], (root / masks[0]).parent
    if frames and len(frames) == len(masks):
        return np.array(marked)
    numbers = [numbers_in(mask)[-1:] for mask in masks]
    if frames and set(numbers) <= set(own := [numbers_in(frame)[-1:] for frame in frames]):
        by_number = dict(zip(numbers, marked, strict=True))
        return np.array([by_number.get(number, False) for number in own])
    if not frames and numbers[0] in ((0,), (1,)) and numbers[-1][0] <= len(masks):
        return np.array(marked)
    raise UserError(f"{printable(folder)} should hold a mask for each frame, numbered as those are")


class _VideosAsFiles:
    """The video files of a data set, beside which may lie their own frames, or thumbnails."""

    def __init__(self, files: Sequence[str]) -> None:
        self._folders = {file.rpartition("/")[0] for file in files}
        self._patterns = set(map(_pattern, files))
        self._places = set(map(_place, files))
        self._places_by_key = defaultdict(set)
        for file in files:
            self._places_by_key[raw_key(file)].add(_place(file))

    def admit(self, folder: str) -> bool:
        """Whether a folder is one more video: named like the files, or in a place that has none."""
        if not self._folders:
            return True
        place = _place(folder)
        is_copy = folder in self._folders or any(
            all(None in pair or pair[0] == pair[1] for pair in zip(place, other, strict=True))
            for other in self._places_by_key[raw_key(folder)]
        )
        is_elsewhere = place not in {*self._places, (None, None)}
        return not is_copy and (_pattern(folder) in self._patterns or is_elsewhere)


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "0", raw_key(name))


def _place(name: str) -> tuple[str | None, bool | None]:
    folder = name.rpartition("/")[0]
    return split_in(folder), label_within(folder)


def _is_marked(file: Path) -> bool:
    try:
        with open_image(file) as image:
            is_plain = len(image.getbands()) == 1 and image.mode != "P"
            peak = np.asarray(image if is_plain else image.convert("RGB")).max()
            return bool(peak > (32 if image.format == "JPEG" else 0))
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        raise UserError(f"the mask {printable(file)} cannot be read: {error!r}") from None


def _are_unrelated(root: Path, files: Sequence[str]) -> bool:
    starts = range(0, len(files) - 1, math.ceil(len(files) / _SAMPLED_PAIRS))
    try:
        changes = [_change(root / files[start], root / files[start + 1]) for start in starts]
    except Exception:  # Extraction names the frames that cannot be read.
        return False
    return sum(change > _MOST_CHANGE for change in changes) > len(changes) / 2


def _change(*files: Path) -> float:
    """Return how much two images differ, apart from their brightness."""
    sizes, thumbnails = set(), []
    for file in files:
        with open_image(file) as image:
            sizes.add(image.size)
            levels = np.asarray(image.convert("L").resize(_THUMBNAIL, Image.Resampling.BOX))
            thumbnails.append(levels - levels.mean())
    return float(np.abs(thumbnails[0] - thumbnails[1]).mean()) if len(sizes) == 1 else math.inf
