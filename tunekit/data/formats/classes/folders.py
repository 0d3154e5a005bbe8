"""Read a folder of images for each class, with or without split folders above them."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import (
    noted,
    printable,
    shown,
    some,
    split_called,
    subfolders,
    walk,
)
from tunekit.data.formats.classes.examples import Example, to_table
from tunekit.data.formats.classes.folder_layout import (
    Layout,
    are_storage_folders,
    find_layout,
    inner_layout,
    masks_among,
    shared_subfolders,
)
from tunekit.data.formats.classes.labels import merged_spellings
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader
from tunekit.data.formats.tree import stem_of
from tunekit.data.sheets import SHEET_SUFFIXES, read_sheet
from tunekit.data.splits import group_finder
from tunekit.errors import UserError

_INNER = "add data.class_level=inner"


@dataclass(frozen=True)
class _Listed:
    """A file that gives images their classes, as Tiny ImageNet's `val_annotations.txt` does."""

    file: str
    labels: dict[str, str]
    """The class of each image, by its path."""


class ClassFoldersReader(Reader):
    """Reads a folder of images for each class."""

    name = "folders"
    description = "a folder of images for each class"
    kinds = (CLASSES,)
    priority = -2  # Almost any folder of images fits, so a file of labels comes first.

    def find(self) -> list[str]:
        if not self.request.path.is_dir():
            return []
        if self.request.options.format != self.name and are_storage_folders(self._layout.filled):
            return []
        below = (file for folder in self._folders for file in walk(folder, IMAGE_SUFFIXES))
        return self._loose_images[:1] or list(islice(below, 1))

    def near_miss(self) -> str | None:
        if not self.request.path.is_dir():
            return None
        remedy = "Put each class in a folder of its own, or give the labels as a CSV"
        if self._layout.has_loose_splits:
            return f"It has split folders, but no class folders inside them. {remedy}"
        if not are_storage_folders(self._layout.filled):
            return None
        if shared := shared_subfolders(self._layout):
            remedy = f"To take the folders inside them ({shown(shared, 3)}) as classes, {_INNER}"
        names = some(sorted({printable(folder.name) for folder in self._layout.filled}))
        return (
            f"Its folders ({names}) seem only to store files. {remedy}. "
            "If they are the classes, add data.format=folders"
        )

    def read(self, found: list[str]) -> ImageListing:
        root, options = self.request.path, self.request.options
        if options.image_column or options.label_column:
            raise UserError(f"{root} holds class folders, and no table with the named columns")
        if options.class_level == "auto" and options.group != "folder":
            _refuse_two_levels(root, self._layout)
        images = {folder: list(walk(folder, IMAGE_SUFFIXES)) for folder in self._folders}
        notes = self._passed_over([str(folder) for folder, own in images.items() if not own])
        if options.labels != "classes":
            notes += self._leave_out_masks(images)
        labels, more = self._labels(images)
        files = [*self._loose_images, *(file for own in images.values() for file in own)]
        files += (file for each in self._lists.values() for file in each.labels)
        examples = self._examples(images, labels)
        if are_tags := options.labels == "tags":
            examples = (e._replace(label=(str(e.label),)) if e.label else e for e in examples)
        table = to_table(examples, are_tags=are_tags)
        if options.group == "folder" and table["group"].null_count == len(table):
            raise UserError(f"data.group is 'folder', but the classes in {root} have no subfolders")
        return ImageListing(
            table=table,
            files=files,
            label_files=[each.file for each in self._lists.values()],
            images=lambda: files,
            notes=notes + more,
        )

    @cached_property
    def _layout(self) -> Layout:
        layout = find_layout(self.request.path)
        return inner_layout(layout) if self.request.options.class_level == "inner" else layout

    @cached_property
    def _folders(self) -> dict[Path, str | None]:
        """The folders to read, each with its split."""
        return self._layout.classes | (self._layout.unlabelled if self.request.unlabelled else {})

    @cached_property
    def _loose_images(self) -> list[str]:
        """The images at the top, which have no class, if such images are wanted."""
        request = self.request
        return list(walk(request.path, IMAGE_SUFFIXES, depth=0)) if request.unlabelled else []

    @cached_property
    def _lists(self) -> dict[Path, _Listed]:
        """The split folders that have a list of their images' classes, and no class folders."""
        classes = {folder.name for folder in self._layout.classes}
        splits = (folder for folder in subfolders(self.request.path) if split_called(folder.name))
        unread = (folder for folder in splits if str(folder) in self._layout.passed_over)
        return {folder: listed for folder in unread if (listed := _listed_in(folder, classes))}

    @cached_property
    def _root_length(self) -> int:
        return len(str(self.request.path / "x")) - 1

    def _name_of(self, path: str) -> str:
        return printable(path[self._root_length :])

    def _labels(self, images: dict[Path, list[str]]) -> tuple[dict[str, str], list[str]]:
        """Return the class that each folder's name stands for, and a note on any joined."""
        names, counts = dict[str, str](), Counter[str]()
        for folder in self._layout.classes:
            names[folder.name] = unicodedata.normalize("NFC", printable(folder.name))
            counts[names[folder.name]] += len(images[folder])
        is_literal = self.request.options.labels == "classes"
        renamed, notes = ({}, []) if is_literal else merged_spellings(+counts)
        return {name: renamed.get(label, label) for name, label in names.items()}, notes

    def _leave_out_masks(self, images: dict[Path, list[str]]) -> list[str]:
        """Take the masks out of `images`, and return a note on them."""
        masks = []
        for folder, files in images.items():
            own = masks_among(files, folder)
            images[folder] = [file for file in files if file not in own]
            masks += sorted(own)
        if masks and all(len(files) <= 1 for files in images.values()):
            raise UserError(
                f"{self.request.path} has a folder for each image and its masks, which are for "
                "the task segmentation"
            )
        what = "Passed over, as they are masks, which are for the task segmentation"
        return noted(list(map(self._name_of, masks)), what)

    def _examples(self, images: dict[Path, list[str]], labels: dict[str, str]) -> Iterator[Example]:
        options = self.request.options
        group_of = _grouping(options.group, options.class_level == "inner")
        yield from (Example(self._name_of(file), "") for file in self._loose_images)
        for folder, split in self._folders.items():
            label = labels[folder.name] if folder in self._layout.classes else ""
            depth = len(folder.relative_to(self.request.path).parts)
            for name in map(self._name_of, images[folder]):
                yield Example(name, label, split, group_of(name, depth) if group_of else None)
        for folder, listed in self._lists.items():
            for file, label in listed.labels.items():
                name, split = self._name_of(file), split_called(folder.name)
                yield Example(name, labels[label], split, group_of(name, 2) if group_of else None)

    def _passed_over(self, empty: list[str]) -> list[str]:
        unwanted = [str(each) for each in self._layout.unlabelled if each not in self._folders]
        read = {*self._loose_images, *map(str, self._lists)}
        classless = [path for path in self._layout.passed_over + unwanted if path not in read]
        reasons = {"they are in no class": classless, "they hold no image in a known format": empty}
        reasons["they hold the class folders once more"] = list(self._layout.copies)
        return [
            f"Passed over, as {reason}: {some(list(map(self._name_of, paths)))}"
            for reason, paths in reasons.items()
            if paths
        ]


def _refuse_two_levels(root: Path, layout: Layout) -> None:
    if shared := shared_subfolders(layout):
        outer = shown(sorted({folder.name for folder in layout.filled}), 3)
        raise UserError(
            f"the folders in {root} have subfolders of the same names, so it is not clear which "
            "are the classes."
            f"\n  For {outer}, add data.class_level=outer"
            f"\n  For {shown(shared, 3)}, {_INNER}. If the outer folders are patients or the like, "
            "data.group=folder keeps each in one split"
            "\nIf the outer folders are versions of the same images, give one as the data, such as "
            f"{layout.filled[0]}"
        )


def _listed_in(folder: Path, classes: Collection[str]) -> _Listed | None:
    """Return the list in `folder` whose rows start with an image and one of `classes`, if any."""
    for file in walk(folder, (".txt", *SHEET_SUFFIXES), depth=0):
        with suppress(UserError):
            rows = read_sheet(Path(file), lambda cells: len(cells) > 1 and cells[1] in classes)
            pairs = (row.cells[:2] for row in rows if len(row.cells) > 1)
            listed = {stem_of(name): label for name, label in pairs if label in classes}
            images = walk(folder, IMAGE_SUFFIXES) if listed else ()
            if labels := {
                path: listed[stem_of(path)] for path in images if stem_of(path) in listed
            }:
                return _Listed(file, labels)
    return None


def _grouping(group: str | None, is_inner: bool) -> Callable[[str, int], str | None] | None:
    """Return a function from an image's name, and the depth of its class folder, to its group."""
    if group is None:
        return None
    if group == "folder" and is_inner:
        return lambda name, depth: "/".join(Path(name).parts[: depth - 1]) or None
    if group == "folder":
        return lambda name, depth: next(iter(Path(name).parts[depth:-1]), None)
    find = group_finder(group)
    return lambda name, _: find(name)
