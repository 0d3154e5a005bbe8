"""Read CVAT's own XML for images: one file with the shapes of a task, or of a whole project."""

import re
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from tunekit.data.files import read_start, read_xml, split_within
from tunekit.data.formats.shapes.annotations import (
    Annotations,
    Entry,
    ShapeReader,
    frame_of,
    reading_entries,
)
from tunekit.data.formats.shapes.geometry import Labels, Polygons, Rectangle, Runs, Shape
from tunekit.errors import UserError

_SNIFFED_BYTES = 1024


class CvatReader(ShapeReader):
    """Reads the export that CVAT calls "CVAT for images"."""

    name = "cvat"
    description = "CVAT XML"

    def find(self) -> list[str]:
        return self.files_that(
            (".xml",), lambda f: b"<annotations" in read_start(f, _SNIFFED_BYTES)
        )

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(_read_file, annotations))


def _read_file(annotations: Annotations, file: str) -> list[Entry]:
    root, entries = read_xml(file), []
    if tracks := len(root.findall("track")):
        if root.find("image") is None:
            raise UserError(f"{file} holds the tracks of a video; export it as 'CVAT for images'")
        annotations.unused["track"] += tracks
    with reading_entries(file, "image", root.iterfind("image")) as images:
        for image in images:
            labels = Labels([], frame_of(image.get("height"), image.get("width")))
            for element in sorted(image, key=lambda each: int(each.get("z_order", 0))):
                if shape := _shape(element):
                    annotations.add(labels, shape, element.attrib["label"])
                else:
                    annotations.unused[element.tag] += 1
            name, subset = image.attrib["name"], image.get("subset", "")
            entries.append(Entry(f"{subset}/{name}".lstrip("/"), labels, split_within(subset)))
    return entries


def _shape(element: Element) -> Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    degrees = float(element.get("rotation", 0))
    match element.tag:
        case "box":
            return Rectangle(*numbers("xtl", "ytl", "xbr", "ybr")).turned(degrees)
        case "polygon":
            return Polygons.of(re.split("[,;]", element.attrib["points"]))
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return Rectangle.around(x, y, 2 * across, 2 * down).ellipse(degrees)
        case "mask":
            window = Rectangle.of_size(*numbers("left", "top", "width", "height"))
            return Runs(np.array(element.attrib["rle"].split(","), np.int64), False, window)
    return None
