"""Read the boxes in the `metadata.jsonl` of Hugging Face's image folders."""

import json
from functools import partial
from typing import Any

from tunekit.data.files import numbered_lines, starts_with_keys
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes.annotations import Annotations, Entry, ShapeReader, reading_entries
from tunekit.data.formats.shapes.geometry import Labels, Rectangle

_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")


class HuggingFaceReader(ShapeReader):
    """Reads a line for each image, whose `objects` has lists of COCO's boxes and classes."""

    name = "huggingface"
    description = "Hugging Face's metadata.jsonl"
    kinds = (BOXES,)

    def find(self) -> list[str]:
        return self.files_that((".jsonl",), lambda f: starts_with_keys(f, "objects", "bbox"))

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(_read_file, annotations))


def _read_file(annotations: Annotations, file: str) -> list[Entry]:
    entries = []
    with reading_entries(file, "images", (line for _, line in numbered_lines(file))) as lines:
        for image in map(_parse, lines):
            labels, objects = Labels([]), image["objects"]
            classes = objects[next((key for key in _CLASS_KEYS if key in objects), "category")]
            if len(classes) != len(objects["bbox"]):
                raise ValueError("it should have one class for each box")
            for box, label in zip(objects["bbox"], classes, strict=True):
                annotations.add(labels, Rectangle.of_size(*map(float, box)), label)
            entries.append(Entry(str(image["file_name"]), labels))
    return entries


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
