"""A folder of images for each class, with or without train, val and test folders above them."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable, some, split_called, subfolders, walk
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.classification.formats.table import Example, to_table
from tunekit.tasks.classification.settings import ClassificationData

_UNLABELLED = {"unlabelled", "unlabeled"}


def read(root: Path, data: ClassificationData) -> Listing | None:
    if not root.is_dir():
        return None
    parts = _parts(root)
    group_of = _grouping(data.group)
    examples, files = [], []
    passed_over: list[Path] = []
    for part, split in parts.items():
        passed_over += walk(part, IMAGE_SUFFIXES, depth=0)
        for folder in subfolders(part):
            if folder.name.lower() in _UNLABELLED:
                passed_over.append(folder)
                continue
            label = unicodedata.normalize("NFC", printable(folder.name))
            for file in walk(folder, IMAGE_SUFFIXES):
                name = printable(file.relative_to(root).as_posix())
                examples.append(Example(name, label, split, group_of(name, file, folder)))
                files.append(file)
    if not examples:
        return None
    if data.image_column or data.label_column:
        raise UserError(
            f"{root} holds class folders, and no table with the columns that were named"
        )
    if root not in parts:
        passed_over += [folder for folder in subfolders(root) if folder not in parts]
    notes = []
    if passed_over:
        names = [printable(path.relative_to(root)) for path in passed_over]
        notes.append(f"Passed over, as they are in no class: {some(names)}")
    return Listing(to_table(examples), lambda: files, files, notes)


def _parts(root: Path) -> dict[Path, str | None]:
    """The folders that hold class folders, each with its split."""
    splits = {folder: split_called(folder.name) for folder in subfolders(root)}
    # `train` can also be a class, beside `bus` and `car`. Then it holds images, not folders.
    if any(split == "train" and subfolders(folder) for folder, split in splits.items()):
        return {folder: split for folder, split in splits.items() if split}
    if "train" in splits.values() and {"val", "test"} & set(splits.values()):
        raise UserError(
            f"{root} has split folders, but no class folders inside them. "
            "Put each class in a folder of its own, or give a CSV of paths and labels"
        )
    return {root: None}


def _grouping(group: str | None) -> Callable[[str, Path, Path], str | None]:
    """A function from an image's name, file and class folder to its group."""
    if group is None:
        return lambda *_: None
    if group == "folder":
        return lambda _, file, folder: (
            None if file.parent == folder else printable(file.parent.name)
        )
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise UserError(f"data.group: '{group}' is not a regular expression: {error}") from None

    def matched(name: str, *_: Path) -> str:
        if match := pattern.search(name):
            return match[1 if pattern.groups else 0]
        raise UserError(
            f"data.group: '{group}' does not match {name}. For class folders it is 'folder', "
            r"or a regular expression such as 'patient(\d+)' that finds the group in each path"
        )

    if group == re.escape(group):
        raise UserError(
            f"data.group: '{group}' would put every image in one group. For class folders it is "
            r"'folder', or a regular expression such as 'patient(\d+)'"
        )
    return matched
