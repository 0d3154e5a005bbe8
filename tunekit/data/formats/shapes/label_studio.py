"""Read Label Studio's JSON: a list of tasks, each with an image and what was drawn on it."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_json, read_start, starts_with_keys
from tunekit.data.formats.shapes.annotations import (
    Annotations,
    Entry,
    ShapeReader,
    frame_of,
    reading_entries,
)
from tunekit.data.formats.shapes.geometry import (
    BrushStrokes,
    Labels,
    Polygons,
    Rectangle,
    Shape,
    Size,
)

_NUMBERS = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation")


class LabelStudioReader(ShapeReader):
    """Reads the exports that Label Studio calls JSON and JSON-MIN."""

    name = "label_studio"
    description = "Label Studio JSON"

    def find(self) -> list[str]:
        return self.files_that((".json",), lambda file: starts_with_keys(file, "original_width"))

    def near_miss(self) -> str | None:
        sheets = self.files_that((".csv",), lambda f: b'""original_width""' in read_start(f, 4096))
        return f"{sheets[0]} is from Label Studio; export it as JSON instead" if sheets else None

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(_read_file, annotations))


def _read_file(annotations: Annotations, file: str) -> list[Entry]:
    entries, untouched, repeated = [], list[str](), list[str]()
    content = read_json(file)
    with reading_entries(
        file, "tasks", content if isinstance(content, list) else [content]
    ) as tasks:
        for task in tasks:
            image = _image_of(task.get("data", task))
            if "data" in task:
                done = [each for each in task["annotations"] if not each.get("was_cancelled")]
                if len(done) != 1:
                    (repeated if done else untouched).append(image)
                if not done:
                    continue
                regions = _regions(max(reversed(done), key=_is_ground_truth)["result"])
            else:
                lists = (value for value in task.values() if isinstance(value, list))
                regions = [each for value in lists for each in value if "original_width" in each]
            entries.append(Entry(image, _labels(regions, annotations)))
    annotations.notes += [
        *noted(untouched, "Images that nobody has labelled yet, and that are passed over"),
        *noted(repeated, "Images with several annotations, of which the last one counts"),
    ]
    return entries


def _is_ground_truth(annotation: dict[str, Any]) -> bool:
    return bool(annotation.get("ground_truth"))


def _image_of(data: dict[str, Any]) -> str:
    """Return the path in a task's data, which has a URL under a key that the project chose."""
    for url in (urlsplit(value) for value in data.values() if isinstance(value, str)):
        [path] = parse_qs(url.query).get("d", [unquote(url.path)])
        if path.lower().endswith(IMAGE_SUFFIXES):
            return path
    raise ValueError("it names no image")


def _regions(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each region's values. Its outline and its class can be two results with one id."""
    regions: dict[object, dict[str, Any]] = {}
    for place, result in enumerate(results):
        if "original_width" in result:
            sizes = {key: result[key] for key in ("original_width", "original_height")}
            regions.setdefault(result.get("id", place), sizes).update(result["value"])
    return list(regions.values())


def _labels(regions: list[dict[str, Any]], annotations: Annotations) -> Labels:
    first = regions[0] if regions else {}
    labels = Labels([], frame_of(first.get("original_height"), first.get("original_width")))
    for region in regions:
        if shape := _shape(region, labels.frame):
            annotations.add(labels, shape, next(_classes(region), ""))
        else:
            annotations.unused["keypoint"] += 1
    return labels


def _classes(region: dict[str, Any]) -> Iterator[str]:
    return (name for key, names in region.items() if key.endswith("labels") for name in names)


def _shape(region: dict[str, Any], frame: Size) -> Shape | None:
    """Return a region in pixels. The file has percentages of the width and of the height."""
    if "rle" in region:
        return BrushStrokes(bytes(list(region["rle"])), Rectangle(0, 0, *frame[::-1]))
    across, down = frame[1] / 100, frame[0] / 100
    if "points" in region:
        return Polygons.of(np.array(region["points"], float) * (across, down))
    region = {key: float(region[key] or 0) for key in _NUMBERS if key in region}
    x, y, degrees = region["x"] * across, region["y"] * down, region.get("rotation", 0)
    if "radiusX" in region:
        sides = 2 * region["radiusX"] * across, 2 * region["radiusY"] * down
        return Rectangle.around(x, y, *sides).ellipse(degrees)
    if "height" not in region:
        return None
    box = Rectangle.of_size(x, y, region["width"] * across, region["height"] * down)
    return box.turned(degrees, pivot=(x, y))
