"""Read a folder of images for each class, with or without split folders above them."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable, some, split_called, split_within, subfolders, walk
from tunekit.data.formats.class_table import Example, to_table
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader
from tunekit.data.splits import group_finder
from tunekit.errors import UserError

_UNLABELLED = {"unlabelled", "unlabeled"}


@dataclass(frozen=True)
class _Layout:
    """Which folders are classes, which hold unlabelled images, and which are neither."""

    classes: dict[Path, str | None]
    """The split of each class folder."""
    unlabelled: dict[Path, str | None]
    passed_over: list[str]


class ClassFoldersReader(Reader):
    """Reads a folder of images for each class."""

    name = "folders"
    description = "a folder of images for each class"
    kinds = (CLASSES,)
    priority = -2  # Almost any folder of images fits, so a file of labels comes first.

    def find(self) -> list[str]:
        if not self.request.path.is_dir():
            return []
        below = (file for folder in self._folders for file in walk(folder, IMAGE_SUFFIXES))
        return self._loose_images[:1] or list(islice(below, 1))

    def read(self, found: list[str]) -> ImageListing:
        root, options = self.request.path, self.request.options
        files, empty = list[str](), list[str]()
        table = to_table(self._examples(files, empty))
        if options.image_column or options.label_column:
            raise UserError(f"{root} holds class folders, and no table with the named columns")
        if options.group == "folder" and table["group"].null_count == len(table):
            raise UserError(f"data.group is 'folder', but the classes in {root} have no subfolders")
        return ImageListing(
            table=table, files=files, images=lambda: files, notes=self._notes(empty)
        )

    @cached_property
    def _layout(self) -> _Layout:
        return _find_layout(self.request.path)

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
    def _root_length(self) -> int:
        return len(str(self.request.path / "x")) - 1

    def _name_of(self, path: str) -> str:
        return printable(path[self._root_length :])

    def _examples(self, files: list[str], empty: list[str]) -> Iterator[Example]:
        """Yield each image's row. Add its file to `files`, and a folder with none to `empty`."""
        group_of = _grouping(self.request.options.group)
        files += self._loose_images
        yield from (Example(self._name_of(file), "") for file in self._loose_images)
        for folder, split in self._folders.items():
            is_class = folder in self._layout.classes
            label = unicodedata.normalize("NFC", printable(folder.name)) if is_class else ""
            depth = len(folder.relative_to(self.request.path).parts)
            before = len(files)
            for file in walk(folder, IMAGE_SUFFIXES):
                files.append(file)
                name = self._name_of(file)
                yield Example(name, label, split, group_of(name, depth) if group_of else None)
            if len(files) == before:
                empty.append(str(folder))

    def _notes(self, empty: list[str]) -> list[str]:
        unwanted = [str(each) for each in self._layout.unlabelled if each not in self._folders]
        loose = set(self._loose_images)
        classless = [path for path in self._layout.passed_over + unwanted if path not in loose]
        reasons = {"they are in no class": classless, "they hold no image in a known format": empty}
        return [
            f"Passed over, as {reason}: {some(list(map(self._name_of, paths)))}"
            for reason, paths in reasons.items()
            if paths
        ]


def _grouping(group: str | None) -> Callable[[str, int], str | None] | None:
    """Return a function from an image's name, and the depth of its class folder, to its group."""
    if group is None:
        return None
    if group == "folder":
        return lambda name, depth: next(iter(Path(name).parts[depth:-1]), None)
    find = group_finder(group)
    return lambda name, _: find(name)


def _find_layout(root: Path) -> _Layout:
    folders = subfolders(root)
    parts = _split_folders(root, folders) or _beside_classes(root, folders)
    inside = {
        part: [f for f in subfolders(_unwrapped(part)) if part != root or f not in parts]
        for part in parts
    }
    trained = {f.name for part in parts if parts[part] in ("train", None) for f in inside[part]}
    passed_over = [str(f) for f in folders if f not in parts and root not in parts]
    classes: dict[Path, str | None] = {}
    unlabelled: dict[Path, str | None] = {}
    for part, split in parts.items():
        names = {folder.name for folder in inside[part]}
        # Images to predict lie loose, or in one folder such as `test/unknown`.
        if part != root and len(names) < 2 and not names & trained:
            passed_over.append(str(part))
            continue
        passed_over += walk(part, IMAGE_SUFFIXES, depth=0)
        for folder in inside[part]:
            (unlabelled if folder.name.lower() in _UNLABELLED else classes)[folder] = split
    unlabelled |= {f: None for f in folders if f.name.lower() in _UNLABELLED}
    return _Layout(classes, unlabelled, [p for p in passed_over if Path(p) not in unlabelled])


def _split_folders(root: Path, folders: list[Path]) -> dict[Path, str | None]:
    """Return `train` and its siblings, under these names or under ones such as `training_set`."""
    exact = {folder: split for folder in folders if (split := split_called(folder.name))}
    loose = {folder: split for folder in folders if (split := split_within(folder.name))}
    # A few names among many, such as `bullet_train` and `test_tube`, are classes.
    is_split = len(set(loose.values())) > 1 and 2 * len(loose) >= len(folders)
    splits: dict[Path, str | None] = {**(loose if is_split else exact)}
    training = [folder for folder, split in splits.items() if split == "train"]
    if any(map(subfolders, training)):
        return splits
    # `train` can be a class too, beside `bus` and `car`. Then it holds images, and stands alone.
    if training and len(splits) > len(training):
        sheets = some([Path(file).name for file in walk(root, (".csv", ".tsv"), depth=0)])
        remedy = f"If {sheets} has the labels, give it" if sheets else "Or give a CSV of labels"
        raise UserError(
            f"{root} has split folders, but no class folders inside them. "
            f"Put each class in a folder of its own. {remedy} as the data"
        )
    return {}


def _beside_classes(root: Path, folders: list[Path]) -> dict[Path, str | None]:
    """Return the root, which holds the class folders, and any `val` or `test` among those."""
    held_out = {
        folder: split
        for folder in folders
        if (split := split_called(folder.name)) in ("val", "test")
        and (subfolders(folder) or folder.name.lower().startswith(split))
    }
    return {root: None, **held_out} if len(folders) - len(held_out) > 1 else {root: None}


def _unwrapped(part: Path) -> Path:
    """Return the inner folder of `train/train/`, which unpacking an archive often gives."""
    inner = part / part.name
    return inner if split_within(part.name) and subfolders(part) == [inner] else part
