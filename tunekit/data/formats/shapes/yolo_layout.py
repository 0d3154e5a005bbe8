"""Find the classes of a YOLO data set and each split's images, wherever its paths once led."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import (
    LONGEST_PATH,
    comparable,
    noted,
    read_start,
    read_text,
    shown,
    split_called,
    walk,
)
from tunekit.data.formats.shapes.annotations import class_name
from tunekit.data.formats.split_lists import loose_lists, split_lists
from tunekit.data.formats.tree import FileTree, folder_of, stem_of
from tunekit.errors import UserError

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_MAX_CONFIG_BYTES = 1 << 20
_MAX_DEPTH = 32
_RUNS = re.compile(r"^runs/|/runs/(detect|segment|pose|obb|train|val)/")


@dataclass(frozen=True)
class Layout:
    """The classes of a YOLO data set by their ids, and the images of each split."""

    source: str | None
    """The file that names the classes, if one does."""
    classes: dict[int, str]
    images: dict[str | None, list[Path]]
    has_keypoints: bool = False
    notes: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    """The text files that list the images of a split."""


def is_config(file: str) -> bool:
    """Whether a YAML file describes a YOLO data set."""
    start = read_start(file, _MAX_CONFIG_BYTES)
    return bool(re.search(rb"\b(names|nc)[\"']?\s*:", start))


def read_layout(tree: FileTree, files: list[str]) -> Layout:
    """Read the layout from `files`, which are one YAML file, or lists of classes that agree."""
    if files[0].lower().endswith((".yaml", ".yml")):
        if len(files) > 1:
            raise UserError(f"{tree.root} has {shown(files)}; give one of them as the data")
        return _from_config(tree, files[0])
    lists = [list(map(class_name, read_text(tree.path(f)).rstrip().splitlines())) for f in files]
    if any(names != lists[0] for names in lists):
        raise UserError(f"the lists of classes in {tree.root} disagree: {shown(files)}")
    classes = dict(enumerate(lists[0]))
    return replace(layout_without_classes(tree), source=tree.path(files[0]), classes=classes)


def layout_without_classes(tree: FileTree) -> Layout:
    """Return the images of each split, by Darknet's lists or else by their folders."""
    images, notes = _by_lists(tree)
    if not images:
        return Layout(None, {}, _by_folders(tree, ""))
    used = list(map(tree.path, split_lists(tree.ending(".txt"))))
    return Layout(None, {}, images, notes=notes, lists=used)


def _from_config(tree: FileTree, name: str) -> Layout:
    file = Path(tree.path(name))
    config = _load(file)
    images: dict[str | None, list[Path]] = {}
    notes, lists = [], []
    by_folders = _by_folders(tree, folder_of(name))
    for key, value in config.items():
        if not (split := split_called(key)) or value in ("", "null", "~", []):
            continue
        written = value if isinstance(value, list) else [value]
        if not all(isinstance(path, str) for path in [*written, config.get("path", "")]):
            raise UserError(f"{file}: '{key}' and 'path' should be paths")
        places = [_located(file, config.get("path", ""), path) for path in dict.fromkeys(written)]
        if all(places):
            images[split] = [i for place in filter(None, places) for i in _images(file, place)]
            lists += [str(place) for place in filter(None, places) if not place.is_dir()]
        elif split in by_folders:
            images[split] = by_folders[split]
            where = images[split][0].parent.relative_to(tree.root)
            notes.append(f"{name} has {split} images in {shown(written)}, but they are in {where}")
        elif split == "train" and None not in by_folders:
            raise UserError(f"{file}: the train images, {shown(written)}, are not there")
        else:
            notes.append(f"{name} has {split} images in {shown(written)}, which is not there")
    if "train" not in images:
        images = by_folders
    for split in ("val", "test"):  # YOLO's own tools demand a `val`, so people repeat `train`.
        if split in images and images[split] == images.get("train"):
            notes.append(f"{name} names the train images as {split} too, which is passed over")
            del images[split]
    return Layout(str(file), _classes(file, config), images, "kpt_shape" in config, notes, lists)


def _load(file: Path) -> dict[str, Any]:
    """Read a YAML file. Every scalar stays text, so a class called `no` or `007` keeps its name."""
    if file.stat().st_size > _MAX_CONFIG_BYTES:
        raise UserError(f"{file} is larger than the limit of {_MAX_CONFIG_BYTES // 1024} KiB")
    yaml = YAML(typ="base", pure=True)
    yaml.max_depth = _MAX_DEPTH
    try:
        node = yaml.compose(read_text(file))
        _refuse_expansion(file, [node] if node else [])
        config = node and yaml.constructor.construct_document(node)
    # The scanner asserts on a %YAML version, and calls `chr` on any escape.
    except (YAMLError, AssertionError, OverflowError, RecursionError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f":{mark.line + 1}" if mark else ""
        raise UserError(f"{file}{line}: not valid YAML: {problem}") from None
    if not isinstance(config, dict):
        raise UserError(f"{file} should hold keys and values, such as 'names' and 'train'")
    return {key: value for key, value in config.items() if isinstance(key, str)}


def _refuse_expansion(file: Path, pending: list[Node]) -> None:
    size = 0
    while pending:
        node = pending.pop()
        if (size := size + len(node.value)) > _MAX_CONFIG_BYTES:
            limit = f"{_MAX_CONFIG_BYTES // 1024} KiB"
            raise UserError(f"{file} is past the limit of {limit}, with aliases expanded")
        if not isinstance(node, ScalarNode):
            pending += chain(*node.value) if isinstance(node, MappingNode) else node.value


def _classes(file: Path, config: dict[str, Any]) -> dict[int, str]:
    names, count = config.get("names"), config.get("nc")
    count = int(count) if isinstance(count, str) and re.fullmatch(r"[0-9]{1,5}", count) else None
    if names is None and count:
        return {number: str(number) for number in range(count)}
    pairs = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        re.fullmatch("[0-9]{1,9}", str(n)) and isinstance(name, str) for n, name in pairs.items()
    ):
        raise UserError(f"{file}: 'names' should be a list of classes, or map their ids to them")
    if count not in (None, len(pairs)):
        raise UserError(f"{file}: 'nc' is {count}, but 'names' has {len(pairs)}")
    return {int(number): class_name(name) for number, name in pairs.items()}


def _located(config: Path, base: str, written: str) -> Path | None:
    """Return the place that a file means by the path `written`, if it exists.

    A path may start at another machine's root, or one folder too high, as Roboflow's do. So its
    longest end that exists beside the file comes first, and then the path as it stands.
    """
    if len(written) > LONGEST_PATH:
        return None
    parts = Path(written.replace("\\", "/")).parts
    ends = [Path(*parts[start:]) for start in range(len(parts))]
    ends = [end for end in ends if not end.is_absolute() and ".." not in end.parts]
    whole = config.parent / base.replace("\\", "/") / Path(*parts)
    beside = [config.parent / end for end in ends if len(end.parts) > 1 or len(ends) == 1]
    first = [] if ".." in parts else [whole]
    return next(filter(Path.exists, [*first, *beside, whole]), None)


def _images(config: Path, place: Path) -> list[Path]:
    """Return the images in a folder, or those that a file lists."""
    if place.is_dir():
        return list(map(Path, walk(place, IMAGE_SUFFIXES)))
    lines = filter(None, map(str.strip, read_text(place).splitlines()))
    return [
        _located(place, "", line) or _located(config, "", line) or place.parent / line
        for line in lines
    ]


def _by_lists(tree: FileTree) -> tuple[dict[str | None, list[Path]], list[str]]:
    """Return the images of Darknet's `train.txt` and its like, and a note on those left out."""
    names, images, unlisted = _photos(tree), defaultdict(list), []
    listed = loose_lists(tree, names)
    for name in names if listed else ():
        if not (splits := listed.get(comparable(stem_of(name)), [])):
            unlisted.append(name)
        for split in splits:
            images[split].append(tree.root / name)
    return dict(images), noted(unlisted, "Images that no list names, and are passed over")


def _by_folders(tree: FileTree, top: str) -> dict[str | None, list[Path]]:
    images = defaultdict(list)
    for name in _photos(tree):
        if not top or name.startswith(f"{top}/"):
            images[tree.split_of(name)].append(tree.root / name)
    return dict(images)


def _photos(tree: FileTree) -> list[str]:
    """Return the images, without the charts and the batches that a training has left in `runs`."""
    return [name for name in tree.ending(*IMAGE_SUFFIXES) if not _RUNS.search(name)]
