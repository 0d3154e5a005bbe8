"""What a raw video is: a file, or an image for each frame, within limits.

Exported winners copy this module, so it imports only what can be copied too.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts"),
)
MAX_FRAMES = 3_000_000
MAX_FRAME_PIXELS = 40_000_000
USUAL_FPS = 30.0
"""The frames in a second that features and folders of frames have, unless the user says."""

_NUMBER = re.compile(r"[0-9]+")
_MASK = re.compile(r"(?i)[_ .-](gt|mask|label)(\.|[_ -]\d+\.)\w+$")


def video_of(files: Sequence[str]) -> str:
    """Return the path of the raw video that has these files: its one file, or its folder."""
    return files[0] if len(files) == 1 else str(Path(files[0]).parent)


def frames_in(folder: str | Path) -> list[str]:
    """Return the paths of the frames that lie directly in a folder, as `frames_among` does."""
    with os.scandir(folder) as entries:
        return frames_among(entry.path for entry in entries if entry.is_file())


def frames_among(files: Iterable[str]) -> list[str]:
    """Return those of one folder's files that are a video's frames, in order, or none.

    Frames are two or more images whose names differ only in numbers. A few other images may lie
    among them.
    """
    names = {file: file.replace(os.sep, "/").rpartition("/")[2].lower() for file in files}
    images = [f for f, name in names.items() if name.endswith(IMAGE_SUFFIXES) and name[0] != "."]
    images = [file for file in images if not _MASK.search(names[file])] or images
    alike = defaultdict(list)
    for file in images:
        alike[_NUMBER.sub("0", names[file].rpartition(".")[0])].append(file)
    frames = max(alike.values(), key=len, default=[])
    numbered = {numbers_in(names[file]): file for file in frames}
    is_sequence = len(numbered) == len(frames) > max(1, len(images) / 2)
    if not is_sequence or _start_anew(numbered):
        return []
    return [numbered[numbers] for numbers in sorted(numbered)]


def numbers_in(file: str) -> tuple[int, ...]:
    """Return the numbers in a file's name. A frame's own number is the last."""
    return tuple(map(int, _NUMBER.findall(file.rpartition("/")[2].rpartition(".")[0])))


def _start_anew(numbered: Iterable[tuple[int, ...]]) -> bool:
    """Whether these are the frames of several videos, as in `fight1_0.png` and `fight2_0.png`."""
    runs = defaultdict(list)
    for *video, frame in numbered:
        runs[tuple(video)].append(frame)
    return len(runs) > 1 and all(min(run) <= 1 for run in runs.values())
