"""Read COCO JSON: a file for each split or one for all, beside the images or in `annotations`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.data.files import read_json, read_start
from tunekit.data.formats.reader import MASKS
from tunekit.data.formats.shapes.annotations import (
    Annotations,
    Entry,
    ShapeReader,
    class_name,
    frame_of,
    reading_entries,
)
from tunekit.data.formats.shapes.geometry import (
    CROWD,
    PLAIN,
    Labels,
    PackedRuns,
    Polygons,
    Rectangle,
    Runs,
    Shape,
)
from tunekit.data.formats.tree import stem_of
from tunekit.errors import UserError

_SECTIONS = ("images", "annotations", "categories")
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
"""COCO's own folder has these too, for the same images."""
_SNIFFED_BYTES = 1 << 16


class CocoReader(ShapeReader):
    """Reads the boxes, or the polygons and run-length encodings, in COCO JSON files."""

    name = "coco"
    description = "COCO JSON"
    priority = 0

    def find(self) -> list[str]:
        return self.files_that((".json",), _is_coco)

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        files = [name for name in found if not stem_of(name).startswith(_OTHER_TASKS)] or found
        parse = partial(_read_file, annotations, self.request.kind is MASKS)
        annotations.gather(self.request.tree, files, parse, by_folders=False)


def _is_coco(path: str) -> bool:
    """Whether a file is COCO's, by its first pages, so that a large file is not parsed twice."""
    file = Path(path)
    if file.stem.startswith("instances_") or file.stem.endswith(".coco"):
        return True
    start = b"".join(read_start(file, _SNIFFED_BYTES).split())
    marks = [b'"file_name":', b'"image_id":', b'"supercategory":', b'"categories":[{']
    has_section = any(f'"{section}":['.encode() in start for section in _SECTIONS)
    return has_section and any(mark in start for mark in marks) and file.name != "notes.json"


def _read_file(annotations: Annotations, for_masks: bool, file: str) -> list[Entry]:
    section = partial(_section, file, read_json(file, partial(_compact, for_masks)))
    classes, images, objects = {}, {}, []
    with section("categories") as entries:
        for entry in entries:
            classes[_key(entry["id"])] = label = class_name(entry["name"])
            annotations.ids.setdefault(label, entry["id"])
    with section("images") as entries:
        for entry in entries:
            frame = frame_of(entry.get("height"), entry.get("width"))
            if (key := _key(entry["id"])) in images:
                raise ValueError(f"an earlier image has the id {key} too")
            images[key] = Entry(str(entry["file_name"]), Labels([], frame))
    with section("annotations") as entries:
        for entry in entries:
            image, label = _key(entry["image_id"]), _key(entry["category_id"])
            if image not in images or label not in classes:
                lost = f"image_id {image}" if image not in images else f"category_id {label}"
                raise ValueError(f"its {lost} is not in the file")
            is_crowd = bool(int(entry.get("iscrowd") or 0))
            objects.append((images[image].labels, _shape(entry), classes[label], is_crowd))
    crowds = sum(is_crowd for *_, is_crowd in objects)
    if are_objects := crowds > len(objects) / 2 and not for_masks:
        annotations.notes.append(
            f"{crowds:,} of the {len(objects):,} objects in {Path(file).name} have iscrowd=1, as "
            "some tools mark every painted mask, so they are read as ordinary objects"
        )
    for labels, shape, label, is_crowd in objects:
        annotations.add(labels, shape, label, CROWD if is_crowd and not are_objects else PLAIN)
    return list(images.values())


def _section(file: str, content: Any, name: str) -> AbstractContextManager[Iterator[Any]]:
    sections = content if isinstance(content, dict) else {}
    if not isinstance(found := sections.get(name, [] if name == "annotations" else None), list):
        raise UserError(f"{file}: not COCO: it has no list of '{name}'")
    return reading_entries(file, name, found)


def _shape(entry: dict[str, Any]) -> Shape:
    if outline := entry.get("segmentation"):
        if not isinstance(outline, dict):
            return Polygons.of(*(outline if np.ndim(outline[0]) else [outline]))
        window, counts = Rectangle(0, 0, *frame_of(*outline["size"])[::-1]), outline["counts"]
        if isinstance(counts, str):
            return PackedRuns(counts, window)
        return Runs(np.array(counts, np.int64), by_columns=True, window=window)
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise ValueError("its bbox is not [left, top, width, height]")
    return Rectangle.of_size(*map(float, entry["bbox"])).turned(float(entry.get("rotation") or 0))


def _compact(for_masks: bool, entry: dict[str, Any]) -> dict[str, Any]:
    """Drop or pack outlines, which are most of a file, and would take ten times their text."""
    entry.pop("keypoints", None)
    if isinstance(attributes := entry.pop("attributes", None), dict):
        entry["rotation"] = attributes.get("rotation")  # CVAT keeps a box's angle there.
    if entry.get("bbox") and not for_masks:
        entry.pop("segmentation", None)
    elif isinstance(parts := entry.get("segmentation"), list):
        with suppress(OverflowError, TypeError, ValueError):  # `_shape` then names the entry.
            entry["segmentation"] = [np.array(part, float) for part in parts if part != []]
    return entry


def _key(identifier: Any) -> str:
    """Return an id as text, so that `7`, `7.0` and `"7"` are one id."""
    return str(identifier).removesuffix(".0")
