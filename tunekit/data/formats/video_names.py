"""What the names of files and folders say: the video, its stream, its crop and its label."""

import re
from collections.abc import Mapping, Sequence

from tunekit.data.files import comparable, split_within

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts"),
)
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, ".npy")
DEFAULT_STREAM = "rgb"

_MODES = {"rgb": "rgb", "rgbs": "rgb", "flow": "flow", "flows": "flow", "motion": "motion"}
_MODES |= {"audio": "audio", "vggish": "audio"}
_NETWORKS = ("i3d", "c3d", "s3d", "x3d", "clip", "swin", "videomae", "slowfast")
_SUFFIXES = "|".join(map(re.escape, MEDIA_SUFFIXES))
_ENDING = re.compile(
    rf"(?:{_SUFFIXES}|(?:_c)?\.txt"
    rf"|__(?P<crop>1[0-5]|\d)|[_-]+(?P<mode>{'|'.join(_MODES)})|_(?:i3d|c3d))$"
)
_LABEL_WORDS = dict.fromkeys(["normal", "normals"], False)
_LABEL_WORDS |= dict.fromkeys(["anomaly", "anomalies", "anomalous", "abnormal"], True)
_NEGATIONS = ("no", "non", "not")
_LABEL_WORDS |= {no + word: not label for word, label in _LABEL_WORDS.items() for no in _NEGATIONS}
_UCF_CLASSES = (
    "abuse|arrest|arson|assault|burglary|explosion|fighting|roadaccidents|robbery|shooting"
    "|shoplifting|stealing|vandalism"
)
UCF_AND_XD = {
    r"^normal_videos|_label_a$": False,
    rf"^({_UCF_CLASSES})\d{{3}}_x264|_label_[bg]": True,
}
SHANGHAITECH = {r"^\d\d_\d{3}$": False, r"^\d\d_\d{4}$": True}
"""Anyone's videos could be numbered so, which makes it the weakest of hints."""


def parse_feature_name(path: str) -> tuple[str, int | None, str | None]:
    """Return a video's key, and the crop and the stream if the file's name has them.

    `C:\\a\\Abuse001_x264_i3d__3.npy` and `Abuse/Abuse001_x264.mp4` have one key.
    """
    key, crop, stream = comparable(parts_of(path)[-1]), None, None
    while (ending := _ENDING.search(key)) and ending.start():
        crop = int(ending["crop"]) if ending["crop"] else crop
        key, stream = key[: ending.start()], _MODES.get(ending["mode"], stream)
    return key, crop, stream


def raw_key(path: str) -> str:
    """Return a raw video's key. It has neither crops nor streams, so only its suffix is cut."""
    return re.sub(f"({_SUFFIXES})$", "", comparable(parts_of(path)[-1]))


def parts_of(path: str) -> list[str]:
    """Return the folders and the file's name in a path of any system."""
    return path.replace("\\", "/").split("/")


def stream_called(folder: str, given: Sequence[str]) -> str | None:
    """Return the stream that a folder holds, if any. `given` is the setting `data.streams`."""
    if given:
        return folder if folder in given else None
    words = [word for word in _words(folder) if word not in ("feature", "features")]
    modes = [_MODES[word] for word in words if word in _MODES]
    return modes[-1] if modes else next((n for n in _NETWORKS if words == [n]), None)


def split_in(name: str) -> str | None:
    """Return the last split that a name mentions, even within a word such as `RGBTest`."""
    return split_within(" ".join(_words(name)))


def label_called(word: str) -> bool | None:
    """Return whether a word means anomalous, or None if it is no word for a label."""
    return _LABEL_WORDS.get(re.sub(r"[ _-]", "", word.lower()))


def label_within(name: str) -> bool | None:
    """Return whether a name says anomalous, or None if it holds no word for a label.

    UCF-Crime keeps its normal videos in `Training_Normal_Videos_Anomaly`, so normal wins.
    """
    words = re.sub(rf"\b({'|'.join(_NEGATIONS)}) ", r"\1", " ".join(_words(name))).split()
    return min((_LABEL_WORDS[word] for word in words if word in _LABEL_WORDS), default=None)


def label_by_convention(key: str, convention: Mapping[str, bool]) -> bool | None:
    """Return whether a benchmark's `convention` calls a video anomalous, or else None."""
    return next((label for form, label in convention.items() if re.search(form, key)), None)


def _words(name: str) -> list[str]:
    """Return the words in a name. `RGBTest` has two, and `all_rgbs_v2` three."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=RGB)(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})v?\d+\b", "", apart.lower()))
