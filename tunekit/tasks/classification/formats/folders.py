"""A folder of images for each class, with or without train, val and test folders above them."""

import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable, some, walk
from tunekit.data.groups import group_finder
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.classification.formats.layout import find_layout
from tunekit.tasks.classification.formats.table import Example, to_table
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
