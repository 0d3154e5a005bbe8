"""Read LabelMe: a JSON file of shapes for each image."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_json, starts_with_keys
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes.annotations import (
    Annotations,
    ShapeReader,
    frame_of,
    reading_entries,
)
from tunekit.data.formats.shapes.drawn_masks import IGNORED
from tunekit.data.formats.shapes.geometry import (
    Labels,
    Painted,
    Polygons,
    Rectangle,
    Shape,
    TurnedBox,
)
from tunekit.data.formats.tree import stem_of
from tunekit.errors import UserError


class LabelMeReader(ShapeReader):
    """Reads the JSON files of LabelMe, and of the tools that write the same."""

    name = "labelme"
    description = "LabelMe JSON"

    def find(self) -> list[str]:
        return self.files_by_folder(".json", lambda file: starts_with_keys(file, "shapes"))

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        tree, lost = self.request.tree, []
        for name in found:
            content = read_json(file := tree.path(name))
            if not isinstance(content, dict) or "shapes" not in content:
                continue
            # Its own stem comes first, since renaming leaves `imagePath` stale.
            guesses = stem_of(name), str(content.get("imagePath"))
            image = next(filter(None, (tree.find(g, name, IMAGE_SUFFIXES) for g in guesses)), None)
            if image is None:
                lost.append(name)
            elif image in annotations.images:
                raise UserError(f"{file} labels {image}, as another JSON file does; remove one")
            else:
                labels = self._labels(file, content, annotations)
                annotations.images.add(image, tree.split_of(image), labels)
                annotations.files.append(file)
        annotations.notes += noted(lost, "JSON files that have no image, and are passed over")

    def _labels(self, file: str, content: dict[str, Any], annotations: Annotations) -> Labels:
        """Polygons that share a class and a `group_id` are the parts of one object."""
        with reading_entries(file, "the image", [content]) as entries:
            [labels] = (Labels([], _frame(entry)) for entry in entries)
        groups = defaultdict[tuple[str, object], list[np.ndarray]](list)
        with reading_entries(file, "shapes", content["shapes"]) as entries:
            for entry in entries:
                label, kind = entry["label"], entry.get("shape_type") or "polygon"
                if label == IGNORED and self.request.kind is BOXES:
                    annotations.unused[IGNORED] += 1
                elif (shape := _shape(kind, entry)) is None:
                    annotations.unused[str(kind)] += 1
                elif isinstance(shape, Polygons) and entry.get("group_id") is not None:
                    groups[label, entry["group_id"]] += shape.parts
                else:
                    annotations.add(labels, shape, label)
        for (label, _), parts in groups.items():
            annotations.add(labels, Polygons(parts), label)
        return labels


def _frame(content: dict[str, Any]) -> tuple[int, int]:
    return frame_of(content.get("imageHeight"), content.get("imageWidth"))


def _shape(kind: str, entry: dict[str, Any]) -> Shape | None:
    """Return a shape, or None if it is of a kind that has no area."""
    if kind not in ("polygon", "rectangle", "rotation", "oriented_rectangle", "circle", "mask"):
        return None
    outline = Polygons.of(entry["points"])
    if kind == "polygon":
        return outline
    if kind == "circle":
        centre, edge = outline.parts[0].tolist()
        return Rectangle.around(*centre, *[2 * math.dist(centre, edge)] * 2).ellipse()
    box = Rectangle(*outline.bounds())  # Its corners are in the order in which they were drawn.
    if kind == "mask":
        return Painted(base64.b64decode(entry["mask"]), box)
    return box if kind == "rectangle" else TurnedBox(outline.parts)
