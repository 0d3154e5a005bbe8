"""Read DOTA's text files, with the four corners of a turned box and its class on each line."""

import re

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, numbered_lines
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes.annotations import Annotations, ShapeReader
from tunekit.data.formats.shapes.geometry import DIFFICULT, PLAIN, Labels, Polygons, TurnedBox
from tunekit.data.formats.tree import folder_of, stem_of
from tunekit.errors import UserError

_FOLDER = "labeltxt"
_LINE = re.compile(r"((?:\S+\s+){8})(.+?)(?:\s+([012]))?")


class DotaReader(ShapeReader):
    """Reads the folders `labelTxt` of DOTA, which is also Roboflow's export of oriented boxes."""

    name = "dota"
    description = "DOTA's labelTxt"
    kinds = (BOXES,)
    priority = 1  # Roboflow adds a `data.yaml`, though there are no YOLO labels.

    def find(self) -> list[str]:
        texts = self.request.tree.ending(".txt")
        folders = {name: folder_of(name).rpartition("/")[2].lower() for name in texts}
        if "labels" in folders.values():  # They have been converted.
            return []
        return self.request.within_path(name for name in texts if folders[name] == _FOLDER)

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        tree, lost = self.request.tree, []
        for name in found:
            if (image := tree.find(stem_of(name), name, IMAGE_SUFFIXES)) is None:
                lost.append(name)
                continue
            labels = Labels([])
            for number, line in numbered_lines(file := tree.path(name)):
                if not line.startswith(("imagesource:", "gsd:")):
                    annotations.add(labels, *_parsed(f"{file}:{number}", line))
            annotations.images.add(image, tree.split_of(image), labels)
            annotations.files.append(file)
        annotations.notes += noted(lost, "Label files that have no image, and are passed over")


def _parsed(place: str, line: str) -> tuple[TurnedBox, str, int]:
    try:
        if not (found := _LINE.fullmatch(" ".join(line.split()))):
            raise ValueError
        corners = Polygons.of(found[1].split())
    except ValueError:
        raise UserError(f"{place}: expected x and y of four corners, and then a class") from None
    return TurnedBox(corners.parts), found[2], PLAIN if found[3] in (None, "0") else DIFFICULT
