"""Read COCO JSON: a file for each split or one for all, beside the images or in `annotations`."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_json, read_start
from tunekit.data.formats.box_table import (
    CROWD,
    PLAIN,
    Annotations,
    Labels,
    class_name,
    frame_of,
    to_listing,
)
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import BOXES, Reader
from tunekit.data.formats.tree import FileTree, folder_of, stem_of
from tunekit.errors import UserError

_SECTIONS = ("images", "annotations", "categories")
_LARGE_FIELDS = ("segmentation", "keypoints", "attributes")
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
"""COCO's own folder has these too, for the same images."""
_SNIFFED_BYTES = 1 << 16


class CocoReader(Reader):
    """Reads the boxes in COCO JSON files."""

    name = "coco"
    description = "COCO JSON"
    kinds = (BOXES,)

    def find(self) -> list[str]:
        tree = self.request.tree
        names = [name for name in tree.ending(".json") if _is_coco(Path(tree.path(name)))]
        return self.request.within_path(names)

    def read(self, found: list[str]) -> ImageListing:
        tree = self.request.tree
        files = [name for name in found if not stem_of(name).startswith(_OTHER_TASKS)] or found
        annotations = Annotations()
        sources, empty = {}, []
        for name in files:
            split = tree.split_of(name, by_file_name=True)
            images = _read_file(tree, name, annotations.ids)
            if not any(labels.boxes for _, labels in images) and len(files) > 1:
                empty.append(name)
                continue
            annotations.files.append(tree.path(name))
            located = tree.find_each((written for written, _ in images), name, IMAGE_SUFFIXES)
            for written, labels in images:
                image = located[written] or _beside(name, written)
                if (earlier := annotations.images.get(image, split)) is None:
                    annotations.images.add(image, split, labels)
                    sources[image, split] = name
                elif sources[image, split] == name:
                    # Some tools repeat an image for each of its boxes.
                    earlier.boxes.extend(box for box in labels.boxes if box not in earlier.boxes)
                else:
                    raise UserError(
                        f"{image} is labelled in both {tree.path(sources[image, split])} and "
                        f"{tree.path(name)}; give one of the two files as the data"
                    )
        annotations.notes += noted(empty, "Files that hold no box, and are passed over")
        return to_listing(tree, annotations, self.request.options.group)


def _is_coco(file: Path) -> bool:
    """Whether a file is COCO's, by its first pages, so that a large file is not parsed twice."""
    if file.stem.startswith("instances_") or file.stem.endswith(".coco"):
        return True
    start = b"".join(read_start(file, _SNIFFED_BYTES).split())
    marks = [b'"file_name":', b'"image_id":', b'"supercategory":', b'"categories":[{']
    has_section = any(f'"{section}":['.encode() in start for section in _SECTIONS)
    return has_section and any(mark in start for mark in marks) and file.name != "notes.json"


def _read_file(tree: FileTree, name: str, ids: dict[str, int]) -> list[tuple[str, Labels]]:
    file = tree.path(name)
    sections = _Sections(file, read_json(file, _without_large_fields))
    classes, images = {}, {}
    with sections.entries("categories") as entries:
        for entry in entries:
            classes[_key(entry["id"])] = label = class_name(entry["name"])
            ids.setdefault(label, entry["id"])
    with sections.entries("images") as entries:
        for entry in entries:
            frame = frame_of(entry.get("height"), entry.get("width"))
            if (key := _key(entry["id"])) in images:
                raise ValueError(f"an earlier image has the id {key} too")
            images[key] = str(entry["file_name"]), Labels([], frame)
    with sections.entries("annotations") as entries:
        for entry in entries:
            image, label = _key(entry["image_id"]), _key(entry["category_id"])
            if image not in images or label not in classes:
                lost = f"image_id {image}" if image not in images else f"category_id {label}"
                raise ValueError(f"its {lost} is not in the file")
            if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
                raise ValueError("its bbox is not [left, top, width, height]")
            x, y, width, height = map(float, entry["bbox"])
            kind = CROWD if int(entry.get("iscrowd") or 0) else PLAIN
            images[image][1].boxes.append((x, y, x + width, y + height, classes[label], kind))
    return list(images.values())


class _Sections:
    """A file's sections, which say in an error which entry was being read."""

    def __init__(self, file: str, content: Any) -> None:
        self._file, self._content = file, content if isinstance(content, dict) else {}
        self._place: tuple[int, Any] = 0, None

    @contextmanager
    def entries(self, section: str) -> Iterator[Iterator[Any]]:
        found = self._content.get(section, [] if section == "annotations" else None)
        if not isinstance(found, list):
            raise UserError(f"{self._file}: not COCO: it has no list of '{section}'")
        try:
            yield self._counted(found)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            number, entry = self._place
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            place = f"{self._file}: {section}[{number}]"
            raise UserError(f"{place}: {cause}, in {reprlib.repr(entry)}") from None

    def _counted(self, entries: list[Any]) -> Iterator[Any]:
        for self._place in enumerate(entries):
            yield self._place[1]


def _without_large_fields(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop polygons, which are most of a file, and would take ten times their text in memory."""
    for key in _LARGE_FIELDS:
        entry.pop(key, None)
    return entry


def _key(identifier: Any) -> str:
    """Return an id as text, so that `7`, `7.0` and `"7"` are one id."""
    return str(identifier).removesuffix(".0")


def _beside(file: str, written: str) -> str:
    """Return where an image that was not found would lie. The store then names it as missing."""
    return f"{folder_of(file)}/{written}" if folder_of(file) else written
