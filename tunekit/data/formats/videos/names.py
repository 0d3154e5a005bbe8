"""What the names of files and folders say: the video, its stream, its crop and its label."""

import re
from collections.abc import Iterable, Mapping, Sequence

from tunekit.data.files import comparable, split_called, split_within
from tunekit.data.formats.videos.frames import VIDEO_SUFFIXES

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
_WORDS_FOR_NORMAL = ("ok", "good", "safe", "benign", "healthy", "regular", "negative", "none")
"""In a list or a heading, these mean normal too. A folder or a file may well be called so."""
_MASK_WORDS = {"gt", "groundtruth", "truth", "mask", "masks", "label", "labels", "annotations"}
_MASK_ENDING = re.compile(r"(?i)(^|[/_ .-])(frame_?|pixel_?)?(gt|ground_?truth|masks?|labels?)$")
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
    return re.sub(f"({_SUFFIXES})$", "", comparable(parts_of(path.rstrip("/\\"))[-1]))


def parts_of(path: str) -> list[str]:
    """Return the folders and the file's name in a path of any system."""
    return path.replace("\\", "/").split("/")


def stream_called(folder: str, given: Sequence[str]) -> str | None:
    """Return the stream that a folder holds, if any. `given` is the setting `data.streams`."""
    if given:
        return folder if folder in given else None
    words = [word for word in words_in(folder) if word not in ("feature", "features")]
    modes = [_MODES[word] for word in words if word in _MODES]
    return modes[-1] if modes else next((n for n in _NETWORKS if words == [n]), None)


def split_in(name: str) -> str | None:
    """Return the last split that a name mentions, even within a word such as `RGBTest`."""
    return split_within(" ".join(words_in(name)))


def label_called(word: str) -> bool | None:
    """Return whether a word means anomalous, or None if it is no word for a label."""
    return _LABEL_WORDS.get(re.sub(r"[ _-]", "", word.lower()))


def label_within(name: str) -> bool | None:
    """Return whether a name says anomalous, or None if it holds no word for a label.

    UCF-Crime keeps its normal videos in `Training_Normal_Videos_Anomaly`, so normal wins.
    """
    words = re.sub(rf"\b({'|'.join(_NEGATIONS)}) ", r"\1", " ".join(words_in(name))).split()
    return min((_LABEL_WORDS[word] for word in words if word in _LABEL_WORDS), default=None)


def opposite_classes(names: Iterable[str]) -> dict[str, bool]:
    """Return whether each of those names is anomalous that pair up as `Fight` and `NonFight` do."""
    stems = {name: _stem(name) for name in names}
    names_by_stem, labels = {stem: name for name, stem in stems.items() if stem}, dict[str, bool]()
    for stem, name in names_by_stem.items():
        for denied in (no + stem for no in _NEGATIONS if no + stem in names_by_stem):
            is_normal = label_within(name) is False or _is_good(name)
            labels |= {stem: not is_normal, denied: is_normal}
    return {name: labels[stem] for name, stem in stems.items() if stem in labels}


def class_labels(classes: Iterable[str]) -> dict[str, bool]:
    """Return whether each of a list's classes is anomalous, or nothing if none is normal."""
    labels = {name: label_within(name) for name in classes if name}
    opposite = opposite_classes(labels)
    if False not in (*labels.values(), *opposite.values()):
        labels |= {name: False for name in labels if _is_good(name)}
    found = {name: opposite.get(name, label is not False) for name, label in labels.items()}
    return {} if all(found.values()) else found


def says_normal(heading: str) -> bool:
    """Whether a 1 under a heading means normal, as under `is_normal` or `non_violent`."""
    if key := re.search(r"(?i)([01]) ?[=:] ?normal|\bnormal ?[=:] ?([01])", heading[:100]):
        return "1" in key.groups()
    words = [word for word in words_in(heading[:100]) if word not in ("is", "flag", "label")]
    text = " ".join(words).removeprefix("is")
    if (label := label_within(text)) is not None:
        return not label and label_within(text.replace("normal", "")) is not True
    denied = re.fullmatch(r"(?:non ?|not? )([a-z]{2,})", text)
    return not _is_good(denied[1]) if denied else _is_good(text)


def mentions_masks(path: str) -> bool:
    """Whether a path has a word for masks, as `Test001_gt` and `ground_truth/01` do."""
    return not _MASK_WORDS.isdisjoint(words_in(path))


def without_mask_ending(path: str) -> str:
    """Return the path of the video that `Test001_gt`, `01/masks` or `01_gt.npy` is named after."""
    return _MASK_ENDING.sub("", re.sub(r"(?i)\.npy$", "", path))


def label_by_convention(key: str, convention: Mapping[str, bool]) -> bool | None:
    """Return whether a benchmark's `convention` calls a video anomalous, or else None."""
    return next((label for form, label in convention.items() if re.search(form, key)), None)


def words_in(name: str) -> list[str]:
    """Return the words in a name. `RGBTest` has two, and `all_rgbs_v2` three."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=RGB)(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})v?\d+\b", "", apart.lower()))


def _is_good(name: str) -> bool:
    return name.lower() in _WORDS_FOR_NORMAL


def _stem(name: str) -> str:
    """Return what `Train_Fights` and `fighting` have in common, or `Violence` and `violent`."""
    words = (
        w for w in words_in(name) if not split_called(w) and not w.startswith(("video", "clip"))
    )
    return re.sub(r"(?<=\w{2})(ce|t)?(s|ing)?$", "", "".join(words), count=1)
