"""Which folders of a data set are classes, which are splits, and which are neither."""

from dataclasses import dataclass
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some, split_called, split_within, subfolders, walk
from tunekit.errors import UserError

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
