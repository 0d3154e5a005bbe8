"""Read YOLO: a text file of boxes or polygons for each image, and a YAML or a list of classes."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_start, read_text, shown, some
from tunekit.data.formats.shapes.annotations import Annotations, ShapeReader
from tunekit.data.formats.shapes.geometry import FRACTIONS, PLAIN, Labels
from tunekit.data.formats.shapes.yolo_layout import (
    CLASS_LISTS,
    Layout,
    is_config,
    layout_without_classes,
    read_layout,
)
from tunekit.data.formats.shapes.yolo_rows import numbers_in_use, shape_of
from tunekit.data.formats.tree import UPLOAD_PREFIX, FileTree, stem_of
from tunekit.errors import UserError

_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-\d.e]+){4}")
_SNIFFED_FILES, _SNIFFED_BYTES = 20, 256
_NO_LABELS = (
    "has no label file, nor has any image like it. Expected a .txt of its "
    "name beside it, or in a folder `labels` in place of `images`"
)


class _Row(NamedTuple):
    place: str
    """The file and the line."""
    code: float
    numbers: np.ndarray
    labels: Labels
    """The labels of its image, which it is to be added to."""


class YoloReader(ShapeReader):
    """Reads the boxes or the polygons in YOLO's text files."""

    name = "yolo"
    description = "YOLO labels"
    priority = 0

    def find(self) -> list[str]:
        """Return the YAML files, or else the lists of classes.

        Other formats have such lists too, so one counts only where images have text files.
        """
        tree = self.request.tree
        if configs := [name for name in tree.ending(".yaml", ".yml") if is_config(tree.path(name))]:
            return self.request.within_path(configs)
        lists = [n for n in tree.ending(".txt", ".names", ".labels") if Path(n).name in CLASS_LISTS]
        return self.request.within_path(lists) if lists and _texts_of_images(tree) else []

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        self.annotate_as(read_layout(self.request.tree, found), annotations)
        annotations.files += map(self.request.tree.path, found)

    def annotate_as(self, layout: Layout, annotations: Annotations) -> None:
        """Fill `annotations` from the label file of each image in `layout`."""
        tree = self.request.tree
        annotations.notes += layout.notes
        uploads = {_own_stem(n): n for n in tree.ending(".txt") if _own_stem(n) != stem_of(n)}
        used: set[Path] = set()
        rows, backgrounds = list[_Row](), []
        for split, images in layout.images.items():
            files = {image: _label_file(image) for image in images}
            for image in (i for i in images if not files[i] and i.stem in uploads):
                files[image] = tree.root / uploads[image.stem]
            if not any(files.values()):
                if images and (split == "train" or len(layout.images) == 1):
                    raise UserError(f"{images[0]} {_NO_LABELS}")
                note = f"No {split or 'other'} image has labels, so they are passed over"
                annotations.notes.append(note)
                continue
            for image, file in files.items():
                name = Path(os.path.relpath(image, tree.root)).as_posix()
                annotations.images.add(name, split, labels := Labels([], FRACTIONS))
                if file:
                    used.add(file)
                    rows += _rows(file, labels)
                else:
                    backgrounds.append(name)
        annotations.files += [*layout.lists, *map(str, sorted(used))]
        annotations.notes += [
            *noted(backgrounds, "Images that have no label file, and count as background"),
            *noted(_orphans(tree, used), "Label files that have no image, and are passed over"),
        ]
        _add_rows(rows, layout, annotations)


class BareYoloReader(YoloReader):
    """Reads YOLO's text files where nothing names the classes, which are then called by number."""

    priority = -2

    def find(self) -> list[str]:
        tree = self.request.tree
        texts = self.request.within_path(_texts_of_images(tree))
        starts = (read_start(tree.path(name), _SNIFFED_BYTES) for name in texts)
        filled = list(islice(filter(bytes.strip, starts), _SNIFFED_FILES))
        return texts if filled and all(map(_ROW.match, filled)) else []

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        self.annotate_as(layout_without_classes(self.request.tree), annotations)
        annotations.notes.append(
            "Nothing names the classes, so they are called by their ids. To name them, add a "
            "classes.txt with one name on each line"
        )


def _texts_of_images(tree: FileTree) -> list[str]:
    stems = set(map(stem_of, tree.ending(*IMAGE_SUFFIXES)))
    return [n for n in tree.ending(".txt") if stem_of(n) in stems or _own_stem(n) in stems]


def _own_stem(name: str) -> str:
    return UPLOAD_PREFIX.sub("", stem_of(name))


def _orphans(tree: FileTree, used: set[Path]) -> list[str]:
    """Return the other label files in the folders of those that were `used`."""
    folders = {file.parent for file in used}
    others = {file for folder in folders for file in folder.glob("[!.]*.txt")} - used
    return sorted(os.path.relpath(f, tree.root) for f in others if f.name not in CLASS_LISTS)


def _label_file(image: Path) -> Path | None:
    """Return an image's labels, from the folder with `labels` for `images`, or else beside it."""
    parts, file = list(image.parent.parts), image.with_suffix(".txt").name
    places = [
        Path(*parts[:depth], labels, *parts[depth + 1 :], file)
        for depth in reversed(range(len(parts)))
        if parts[depth].lower() in ("images", "jpegimages")
        for labels in ("labels", "Labels", "annotations", "Annotations")
    ]
    return next(filter(Path.is_file, [*places, image.with_name(file)]), None)


def _rows(file: Path, labels: Labels) -> Iterator[_Row]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                yield _Row(f"{file}:{number}", float(words[0]), np.array(words[1:], float), labels)
            except ValueError:
                found = " ".join(words)[:60]
                raise UserError(
                    f"{file}:{number}: expected numbers and spaces, not '{found}'"
                ) from None


def _add_rows(rows: list[_Row], layout: Layout, annotations: Annotations) -> None:
    """Add each row to its image. Raises `UserError` for rows that the layout has no class for."""
    used, notes = (
        (slice(4), []) if layout.has_keypoints else numbers_in_use([r.numbers for r in rows])
    )
    annotations.notes += notes
    codes = {int(row.code) for row in rows if row.code.is_integer() and 0 <= row.code < 1e9}
    classes = layout.classes if layout.source else {code: str(code) for code in sorted(codes)}
    annotations.ids |= {name: code for code, name in classes.items()}
    unknown = []
    for place, code, numbers, labels in rows:
        try:
            shape = shape_of(numbers[used])
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
        if code in classes:
            labels.objects.append((shape, classes[int(code)], PLAIN))
        else:
            unknown.append(f"{place}: class id {code:g}")
    if unknown and not layout.source:
        raise UserError(f"{unknown[0]} is not a whole number from 0")
    if unknown:
        listed = shown(f"{number}: {name}" for number, name in classes.items())
        raise UserError(
            f"{len(unknown):,} label(s) have a class id that {layout.source} lacks; its "
            f"classes are {listed}. Add their names there, or correct these lines:\n  "
            + some(unknown, 10).replace(", ", "\n  ")
            + "".join(f"\nAlso: {note}" for note in annotations.notes)
        )
