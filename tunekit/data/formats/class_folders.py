"""A folder of images for each class, with or without train, val and test folders above them."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable, some, split_called, split_within, subfolders, walk
from tunekit.data.formats.class_table import Example, to_table
from tunekit.data.splits import group_finder
from tunekit.data.store import Listing
from tunekit.errors import UserError

if TYPE_CHECKING:
    from tunekit.tasks.classification.settings import ClassificationData


def read(root: Path, data: ClassificationData, unlabelled: bool) -> Listing | None:
    if not root.is_dir():
        return None
    layout, group_of = find_layout(root), _grouping(data.group)
    files: list[str] = []
    wanted = layout.classes | (layout.unlabelled if unlabelled else {})
    loose = dict.fromkeys(walk(root, IMAGE_SUFFIXES, depth=0) if unlabelled else [])
    unused = [*layout.passed_over, *(str(f) for f in layout.unlabelled if f not in wanted)]
    passed_over, empty = [path for path in unused if path not in loose], []
    start = len(str(root / "x")) - 1

    def examples() -> Iterator[Example]:
        files.extend(loose)
        yield from (Example(printable(file[start:]), "", None, None) for file in loose)
        for folder, split in wanted.items():
            label = (
                unicodedata.normalize("NFC", printable(folder.name))
                if folder in layout.classes
                else ""
            )
            depth, before = len(folder.relative_to(root).parts), len(files)
            for file in walk(folder, IMAGE_SUFFIXES):
                files.append(file)
                name = printable(file[start:])
                yield Example(name, label, split, group_of(name, depth) if group_of else None)
            if len(files) == before:
                empty.append(str(folder))

    table = to_table(examples())
    if not files:
        return None
    if data.image_column or data.label_column:
        raise UserError(f"{root} holds class folders, and no table with the named columns")
    if data.group == "folder" and table["group"].null_count == len(table):
        raise UserError(f"data.group is 'folder', but the classes in {root} have no subfolders")
    reasons = {"they are in no class": passed_over, "they hold no image in a known format": empty}
    notes = [
        f"Passed over, as {reason}: {some([printable(path[start:]) for path in paths])}"
        for reason, paths in reasons.items()
        if paths
    ]
    return Listing(table, lambda: files, files, notes)


def _grouping(group: str | None) -> Callable[[str, int], str | None] | None:
    """A function from an image's name, and the depth of its class folder, to its group."""
    if group is None:
        return None
    if group == "folder":
        return lambda name, depth: next(iter(Path(name).parts[depth:-1]), None)
    find = group_finder(group)
    return lambda name, _: find(name)


_UNLABELLED = {"unlabelled", "unlabeled"}


@dataclass(frozen=True)
class Layout:
    classes: dict[Path, str | None]
    """Each class folder, with its split."""
    unlabelled: dict[Path, str | None]
    passed_over: list[str]


def find_layout(root: Path) -> Layout:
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
    return Layout(classes, unlabelled, [p for p in passed_over if Path(p) not in unlabelled])


def _split_folders(root: Path, folders: list[Path]) -> dict[Path, str | None]:
    """`train` and its siblings, under these names or under ones such as `training_set`."""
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
    """Class folders at the top, perhaps with a `val` or `test` among them."""
    held_out = {
        folder: split
        for folder in folders
        if (split := split_called(folder.name)) in ("val", "test")
        and (subfolders(folder) or folder.name.lower().startswith(split))
    }
    return {root: None, **held_out} if len(folders) - len(held_out) > 1 else {root: None}


def _unwrapped(part: Path) -> Path:
    """Unpacking an archive often gives `train/train/`."""
    inner = part / part.name
    return inner if split_within(part.name) and subfolders(part) == [inner] else part
