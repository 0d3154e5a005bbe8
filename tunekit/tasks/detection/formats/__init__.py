"""Readers for detection data. Each gives a listing with the same table."""

from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import reading, shown, walk
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.dense.tree import Tree
from tunekit.tasks.detection.formats import coco, voc, yolo
from tunekit.tasks.detection.formats.table import to_listing
from tunekit.tasks.detection.settings import DetectionData

# Each has `find(tree)` for the files that mark its format, and `read(tree, those files)`.
_FORMATS = {"coco": coco, "voc": voc, "yolo": yolo}


def read_listing(path: Path, data: DetectionData) -> Listing:
    """`path` is a folder, or one COCO or YAML file."""
    with reading(path):
        tree = Tree(_root(path))
        found = {
            name: files
            for name, reader in _FORMATS.items()
            if data.format in ("auto", name)
            if (files := [f for f in reader.find(tree) if (tree.root / f).is_relative_to(path)])
        }
        if len(found) > 1:
            held = " and as ".join(f"{name} ({shown(files, 1)})" for name, files in found.items())
            raise UserError(f"{path} has boxes as {held}; say which with data.format")
        for name, files in found.items():
            return to_listing(tree, _FORMATS[name].read(tree, files), data.group)
    if data.format != "auto":
        raise UserError(f"data.format is {data.format}, but {path} holds no such data")
    raise UserError(
        f"{path} holds no boxes. Expected COCO JSON, Pascal VOC XML, "
        "or YOLO labels with a data.yaml or a classes.txt"
    )


def _root(path: Path) -> Path:
    """The images of a folder of annotations lie beside it."""
    folder = path if path.is_dir() else path.parent
    is_bare = folder.name.lower().startswith("annot") and not any(walk(folder, IMAGE_SUFFIXES))
    return folder.parent if is_bare else folder
