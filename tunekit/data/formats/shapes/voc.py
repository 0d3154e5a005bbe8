"""Read Pascal VOC: an XML file for each image, and splits from `ImageSets` or from folders."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import comparable, noted, read_start, read_xml
from tunekit.data.formats.reader import BOXES
from tunekit.data.formats.shapes.annotations import Annotations, ShapeReader, class_name, frame_of
from tunekit.data.formats.shapes.geometry import DIFFICULT, PLAIN, Labels, Object, Rectangle
from tunekit.data.formats.split_lists import listed_splits, loose_lists, split_lists
from tunekit.data.formats.tree import FileTree, folder_of, stem_of
from tunekit.errors import UserError

_SNIFFED_BYTES = 1024


class VocReader(ShapeReader):
    """Reads the boxes in Pascal VOC XML files."""

    name = "voc"
    description = "Pascal VOC XML"
    kinds = (BOXES,)
    priority = 0

    def find(self) -> list[str]:
        return self.files_by_folder(".xml", _is_voc)

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        tree = self.request.tree
        lists = _ImageSets(tree, found)
        claimed: dict[str, str] = {}
        lost, unlisted = [], []
        for name in found:
            if not (splits := lists.splits_of(name)):
                unlisted.append(name)
                continue
            written, labels = _read_file(tree.path(name))
            if (image := _image_of(tree, name, written)) is None:
                lost.append(name)
            elif claimed.setdefault(image, name) != name:
                both = f"{tree.path(claimed[image])} and {tree.path(name)}"
                raise UserError(f"{both} both label {image}")
            else:
                for split in splits:
                    annotations.images.add(image, split, labels)
        known, stems = set(map(folder_of, claimed)), set(map(stem_of, found))
        bare = [name for name in tree.ending(*IMAGE_SUFFIXES) if folder_of(name) in known]
        bare = [name for name in bare if name not in claimed and stem_of(name) not in stems]
        annotations.files += map(tree.path, [*claimed.values(), *lists.files])
        annotations.notes += [
            *noted(lost, "XML files that have no image, and are passed over"),
            *noted(bare, "Images that have no XML file, and are passed over"),
            *noted(unlisted, "XML files that no list names, and are passed over"),
            *noted(lists.lacking(found), "Listed names that have no XML file"),
        ]


def _image_of(tree: FileTree, file: str, written: str) -> str | None:
    """Return an XML file's image. Its own stem comes first, as renaming leaves `filename` stale."""
    folder = re.sub(r"(?i)\bannotations\b", "JPEGImages", folder_of(file))
    suffix = Path(written).suffix if written.lower().endswith(IMAGE_SUFFIXES) else ""
    guesses = f"{folder}/{stem_of(file)}{suffix}".lstrip("/"), written
    return next(filter(None, (tree.find(guess, file, IMAGE_SUFFIXES) for guess in guesses)), None)


class _ImageSets:
    """The splits of XML files, from the lists in `ImageSets`, other lists, or their folders."""

    def __init__(self, tree: FileTree, files: list[str]) -> None:
        lists = defaultdict[str, dict[str, str | None]](dict)
        for name, split in split_lists(tree.ending(".txt")).items():
            top, marker, below = f"/{name}".rpartition("/ImageSets/")
            if marker and folder_of(below) in ("", "Main"):
                lists[f"{top}/"[1:]][name] = split
        self._tree = tree
        self.files = [name for own in lists.values() for name in own]
        self._sets = {top: listed_splits(tree, own) for top, own in lists.items()}
        if not lists and (loose := loose_lists(tree, files)):
            self._sets[""] = loose
            self.files = list(split_lists(tree.ending(".txt")))

    def splits_of(self, file: str) -> list[str | None]:
        for top in sorted(self._sets, key=len, reverse=True):
            if file.startswith(top):
                return self._sets[top].get(comparable(stem_of(file)), [])
        return [self._tree.split_of(file)]

    def lacking(self, files: list[str]) -> list[str]:
        """Return the listed stems that none of `files` has."""
        listed = {stem for stems in self._sets.values() for stem in stems}
        return sorted(listed - {comparable(stem_of(name)) for name in files})


def _is_voc(file: str) -> bool:
    start = read_start(file, _SNIFFED_BYTES)
    return b"<annotation" in start and b"<annotations" not in start


def _read_file(file: str) -> tuple[str, Labels]:
    root = read_xml(file)
    try:
        frame = frame_of(*(root.findtext(f"size/{s}", "").strip() for s in ("height", "width")))
        objects = [_object(*each) for each in enumerate(root.iterfind("object"), 1)]
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
    return root.findtext("filename", "").strip(), Labels(objects, frame)


def _object(number: int, entry: Element) -> Object:
    """Return an object's own box, without those of its parts, such as a person's hands.

    roLabelImg gives a turned box by its centre, and CVAT keeps the angle among the attributes.
    """
    is_centred = entry.find("robndbox") is not None
    keys = ("cx", "cy", "w", "h", "angle") if is_centred else ("xmin", "ymin", "xmax", "ymax")
    paths = ["name", *(f"{'robndbox' if is_centred else 'bndbox'}/{key}" for key in keys)]
    name, *texts = found = [entry.findtext(path, "").strip() for path in paths]
    if not all(found):
        raise ValueError(f"object {number} has no {paths[found.index('')]}")
    try:
        numbers = list(map(float, texts))
        degrees = float(entry.findtext("attributes/attribute[name='rotation']/value") or 0)
    except ValueError:
        raise ValueError(f"object {number} has corners that are not numbers: {texts}") from None
    if is_centred:
        degrees = math.degrees(numbers.pop())
    box = Rectangle.around(*numbers) if is_centred else Rectangle(*numbers)
    is_difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
    return box.turned(degrees), class_name(name), DIFFICULT if is_difficult else PLAIN
