"""Read Apple's CreateML JSON: a list of images, each with boxes that are given by their centres."""

from functools import partial

from tunekit.data.files import read_json, starts_with_keys
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes.annotations import Annotations, Entry, ShapeReader, reading_entries
from tunekit.data.formats.shapes.geometry import Labels, Rectangle


class CreateMlReader(ShapeReader):
    """Reads a CreateML file for each split, or one for each image as labelImg writes them."""

    name = "createml"
    description = "CreateML JSON"
    kinds = (BOXES,)

    def find(self) -> list[str]:
        return self.files_that((".json",), _is_createml)

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        annotations.gather(self.request.tree, found, partial(_read_file, annotations))


def _is_createml(file: str) -> bool:
    return starts_with_keys(file, "label", "coordinates", "width")


def _read_file(annotations: Annotations, file: str) -> list[Entry]:
    entries = []
    with reading_entries(file, "images", read_json(file)) as images:
        for image in images:
            labels = Labels([])
            for each in image["annotation" if "annotation" in image else "annotations"]:
                numbers = (float(each["coordinates"][k]) for k in ("x", "y", "width", "height"))
                annotations.add(labels, Rectangle.around(*numbers), each["label"])
            entries.append(Entry(str(image.get("imagefilename") or image["image"]), labels))
    return entries
