"""Read YOLO: a text file of boxes or polygons for each image, and a YAML or a list of classes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_text, shown, some
from tunekit.data.formats.box_table import FRACTIONS, PLAIN, Annotations, Box, Labels, to_listing
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import BOXES, Reader
from tunekit.data.formats.tree import FileTree
from tunekit.data.formats.yolo_layout import CLASS_LISTS, Layout, is_config, read_layout
from tunekit.errors import UserError

_FURTHEST = 2
"""A box may stick out of its image, but a number past this is a pixel and not a fraction."""
_NO_LABELS = (
    "has no label file, nor has any image like it. Expected a .txt of its "
    "name beside it, or in a folder `labels` in place of `images`"
)


class YoloReader(Reader):
    """Reads YOLO's text files. A polygon becomes the box around it."""

    name = "yolo"
    description = "YOLO labels with a data.yaml or a classes.txt"
    kinds = (BOXES,)

    def find(self) -> list[str]:
        """Return the YAML files, or else the lists of classes.

        Other formats have such lists too, so one counts only where images have text files.
        """
        tree = self.request.tree
        if configs := [name for name in tree.ending(".yaml", ".yml") if is_config(tree.path(name))]:
            return self.request.within_path(configs)
        texts = {Path(name).stem for name in tree.ending(".txt")}
        has_labels = any(Path(name).stem in texts for name in tree.ending(*IMAGE_SUFFIXES))
        lists = [name for name in tree.ending(".txt", ".names") if Path(name).name in CLASS_LISTS]
        return self.request.within_path(lists) if has_labels else []

    def read(self, found: list[str]) -> ImageListing:
        tree = self.request.tree
        layout = read_layout(tree, found)
        ids = {name: number for number, name in layout.classes.items()}
        annotations = Annotations(ids=ids, notes=layout.notes)
        parser = _LabelParser(layout)
        used: set[Path] = set()
        backgrounds = []
        for split, images in layout.images.items():
            labels = {image: _label_file(image) for image in images}
            if not any(labels.values()):
                if images and (split == "train" or len(layout.images) == 1):
                    raise UserError(f"{images[0]} {_NO_LABELS}")
                note = f"No {split or 'other'} image has labels, so they are passed over"
                annotations.notes.append(note)
                continue
            for image, file in labels.items():
                name = Path(os.path.relpath(image, tree.root)).as_posix()
                boxes = list(parser.boxes(file)) if file else []
                annotations.images.add(name, split, Labels(boxes, FRACTIONS))
                if file:
                    used.add(file)
                else:
                    backgrounds.append(name)
        annotations.files += [*map(tree.path, found), *layout.lists, *map(str, sorted(used))]
        annotations.notes += [
            *noted(backgrounds, "Images that have no label file, and count as background"),
            *noted(_orphans(tree, used), "Label files that have no image, and are passed over"),
        ]
        parser.require_known_classes(annotations.notes)
        return to_listing(tree, annotations, self.request.options.group)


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


@dataclass
class _LabelParser:
    layout: Layout
    unknown: list[str] = field(default_factory=list)
    """The lines so far whose class is not in the list."""

    def boxes(self, file: Path) -> Iterator[Box]:
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                code, corners = self._parsed(words)
            except ValueError as error:
                raise UserError(f"{file}:{number}: {error}") from None
            if code in self.layout.classes:
                yield *corners, self.layout.classes[int(code)], PLAIN
            else:
                self.unknown.append(f"{file}:{number}: class id {code:g}")

    def require_known_classes(self, notes: list[str]) -> None:
        """Raise `UserError` if a line had an unknown class. The error repeats the `notes`."""
        if not self.unknown:
            return
        listed = shown(f"{number}: {name}" for number, name in self.layout.classes.items())
        raise UserError(
            f"{len(self.unknown):,} label(s) have a class id that {self.layout.source} lacks; its "
            f"classes are {listed}. Add their names there, or correct these lines:\n  "
            + some(self.unknown, 10).replace(", ", "\n  ")
            + "".join(f"\nAlso: {note}" for note in notes)
        )

    def _parsed(self, words: list[str]) -> tuple[float, tuple[float, float, float, float]]:
        try:
            code, *values = map(float, words[:5] if self.layout.has_keypoints else words)
        except ValueError:
            raise ValueError(f"expected numbers and spaces, not '{' '.join(words)[:60]}'") from None
        if len(values) < 4 or len(values) % 2:
            raise ValueError(
                f"{len(words)} numbers; expected a class id and then a box's centre, width and "
                "height, or a polygon's points"
            )
        if max(map(abs, values)) > _FURTHEST:
            raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size")
        if len(values) == 4:
            x, y, width, height = values
            return code, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        across, down = values[::2], values[1::2]
        return code, (min(across), min(down), max(across), max(down))
