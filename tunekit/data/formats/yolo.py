"""YOLO: a text file of boxes or polygons for each image, and a `data.yaml` or a list of classes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, read_text, shown, some
from tunekit.data.formats.box_table import FRACTIONS, PLAIN, Annotations, Box, Labels
from tunekit.data.formats.tree import Tree
from tunekit.data.formats.yolo_layout import CLASS_LISTS, Layout, is_config, read_layout
from tunekit.errors import UserError

_FURTHEST = 2
"""A box may stick out of its image, but a number past this is a pixel and not a fraction."""


def find(tree: Tree) -> list[str]:
    """A bare list of classes marks YOLO only where images have text files, as others have one."""
    if configs := [name for name in tree.ending(".yaml", ".yml") if is_config(tree.path(name))]:
        return configs
    texts = {Path(name).stem for name in tree.ending(".txt")}
    has_labels = any(Path(name).stem in texts for name in tree.ending(*IMAGE_SUFFIXES))
    lists = [name for name in tree.ending(".txt", ".names") if Path(name).name in CLASS_LISTS]
    return lists if has_labels else []


def read(tree: Tree, files: list[str]) -> Annotations:
    layout = read_layout(tree, files)
    found = Annotations(ids={name: n for n, name in layout.classes.items()}, notes=layout.notes)
    reader, used, bare = _Reader(layout, []), set[Path](), []
    for split, images in layout.images.items():
        labels = {image: _label_file(image) for image in images}
        if images and not any(labels.values()) and (split == "train" or len(layout.images) == 1):
            raise UserError(
                f"{images[0]} has no label file, nor has any image like it. Expected a .txt of its "
                "name beside it, or in a folder `labels` in place of `images`"
            )
        if not any(labels.values()):
            found.notes.append(f"No {split or 'other'} image has labels, so they are passed over")
            continue
        for image, file in labels.items():
            name = Path(os.path.relpath(image, tree.root)).as_posix()
            found.images.add(
                name, split, Labels(list(reader.boxes(file)) if file else [], FRACTIONS)
            )
            bare += [] if file else [name]
        used.update(file for file in labels.values() if file)
    beside = {
        file for folder in {file.parent for file in used} for file in folder.glob("[!.]*.txt")
    }
    orphans = [os.path.relpath(f, tree.root) for f in beside - used if f.name not in CLASS_LISTS]
    found.notes += [
        *noted(bare, "Images that have no label file, and count as background"),
        *noted(sorted(orphans), "Label files that have no image, and are passed over"),
    ]
    if reader.strays:
        listed = shown(f"{number}: {name}" for number, name in layout.classes.items())
        raise UserError(
            f"{len(reader.strays):,} label(s) have a class id that {layout.source} lacks; its "
            f"classes are {listed}. Add their names there, or correct these lines:\n  "
            + some(reader.strays, 10).replace(", ", "\n  ")
            + "".join(f"\nAlso: {note}" for note in found.notes)
        )
    return found


def _label_file(image: Path) -> Path | None:
    """In the folder that has `labels` where the image's has `images`, or else beside it."""
    parts, file = list(image.parent.parts), image.with_suffix(".txt").name
    places = [
        Path(*parts[:depth], labels, *parts[depth + 1 :], file)
        for depth in reversed(range(len(parts)))
        if parts[depth].lower() in ("images", "jpegimages")
        for labels in ("labels", "Labels", "annotations", "Annotations")
    ]
    return next(filter(Path.is_file, [*places, image.with_name(file)]), None)


@dataclass
class _Reader:
    layout: Layout
    strays: list[str]
    """Each line whose class is not in the list."""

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
                self.strays.append(f"{file}:{number}: class id {code:g}")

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
