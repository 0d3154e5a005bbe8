"""Tell which folders of a data set are classes, which are splits, and which only store files."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import split_called, split_within, subfolders, walk
from tunekit.data.formats.classes.labels import UNLABELLED
from tunekit.data.formats.tree import folder_of, stem_of

_STORAGE = re.compile(
    r"(?i)((?:.*[-_ .])?(?:part|batch|chunk|shard|fold|folder|subset|tile|images|imgs))[-_ .]?(\d+)"
)
_CAMERA_FOLDER = re.compile(
    r"[1-9]\d\d(APPLE|CLOUD|CANON|MSDCF|NIKON|OLYMP|GOPRO|MEDIA|ANDRO|_\w{4})"
)
_ORIGIN = re.compile(
    r"(?i)(patient|subject|person|session|day|cam|camera|video|clip|seq|scene|site|run)[-_ .]?\d+"
)
_DOCUMENT = re.compile(
    r"(?i)(readme|licen[cs]e|citation).*|.*\.(md|pdf|html|docx?|py|ipynb|ini|db)"
)
_DATE = re.compile(r"20\d\d(\d\d)*")
_IMAGES = re.compile(
    r"(?i)((train|val|test)[a-z]*[-_ ])?(jpeg)?(images?|imgs?)(tr|[-_ ]?(train|val|test)[a-z]*)?"
    r"|leftimg8bit"
)
_INPUTS = re.compile(
    r"(?i)(.*[-_ ])?(images?|photos|inputs?|originals?|frames|scans|rgb|train|data)"
)
"""Beside nothing but masks, these are names of folders of images too."""
_MASKS = re.compile(
    r"(?i)(.*[-_ ])?(masks?|labels|annotations?|segs?|segmentation\w*|ground.?truths?|gt(fine)?|"
    r"trimaps)"
)
_MASK_OF = re.compile(r"(?i)(.+)[-_ .](mask|seg|segmentation|gt)([-_]?\d+)?\.\w+")
_MOST_WRAPPERS = 5
_PROBED = 5


@dataclass(frozen=True)
class Layout:
    """Which folders are classes, which hold unlabelled images, and which are neither."""

    classes: dict[Path, str | None]
    """The split of each class folder."""
    unlabelled: dict[Path, str | None]
    passed_over: list[str]
    has_loose_splits: bool = False
    """Whether the split folders hold images, and no class folders."""
    copies: tuple[str, ...] = ()
    """The folders among the classes that hold the class folders once more."""

    @cached_property
    def filled(self) -> list[Path]:
        """The class folders that hold an image."""
        return [folder for folder in self.classes if next(walk(folder, IMAGE_SUFFIXES), None)]


def class_folders(root: Path) -> list[Path]:
    """Return the folders below `root` whose names could be classes, if there are several."""
    filled = find_layout(root).filled
    names = {folder.name for folder in filled}
    are_classes = len(names) > 1 and not any(map(_IMAGES.fullmatch, names))
    return filled if are_classes and not are_storage_folders(filled) else []


def without_wrappers(root: Path) -> Path:
    """Return the folder of the classes or splits, if `root` holds only that and documents."""
    folder = root
    for _ in range(_MOST_WRAPPERS):
        inner = subfolders(folder)
        if len(inner) != 1 or split_called(inner[0].name) or inner[0].name.lower() in UNLABELLED:
            break
        if not all(_DOCUMENT.fullmatch(Path(file).name) for file in walk(folder, ("",), depth=0)):
            break
        [folder] = inner
    names = [each.name for each in subfolders(folder)]
    is_one_class = len(names) < 2 and not any(map(split_called, names))
    return root if is_one_class else folder


def inner_layout(outer: Layout) -> Layout:
    """Return the layout whose classes lie inside the class folders of `outer`, if any do."""
    classes, unlabelled, passed_over = dict[Path, str | None](), {**outer.unlabelled}, list[str]()
    for folder, split in outer.classes.items():
        inner = find_layout(without_wrappers(folder))
        classes |= {each: split or own for each, own in inner.classes.items()}
        unlabelled |= {each: split or own for each, own in inner.unlabelled.items()}
        passed_over += inner.passed_over if inner.classes else [str(folder)]
    return Layout(classes, unlabelled, outer.passed_over + passed_over) if classes else outer


def shared_subfolders(layout: Layout) -> list[str]:
    """Return the names that recur inside most class folders, as classes would one level down."""
    inside = defaultdict[str, set[str]](set)
    for folder in filter(subfolders, layout.classes):
        names = (each.name for each in find_layout(without_wrappers(folder)).filled)
        inside[folder.name].update(filter(_may_be_class, names))
    counts = Counter(chain(*inside.values()))
    shared = sorted(name for name, count in counts.items() if count > 1)
    holders = sum(not names.isdisjoint(shared) for names in inside.values())
    are_most = 2 * sum(counts[name] for name in shared) > counts.total()
    is_usual = 2 * holders > len({folder.name for folder in layout.filled})
    return shared if len(shared) > 1 and are_most and is_usual else []


def _may_be_class(name: str) -> bool:
    stores = (pattern.fullmatch(name) for pattern in (_STORAGE, _ORIGIN, _IMAGES))
    return not split_called(name) and not any(stores)


def are_storage_folders(folders: list[Path]) -> bool:
    """Return whether these folders only store files, so that their names are no classes.

    Examples are `part_1` and `part_2`, a camera's `100CANON`, and `images` beside `masks`.
    """
    names = {folder.name for folder in folders}
    if _are_numbered_parts(names) or (names and all(map(_CAMERA_FOLDER.fullmatch, names))):
        return True
    holders = [folder for folder in folders if _IMAGES.fullmatch(folder.name)]
    if len(names) == 1:  # Class folders may lie inside, which a later error points out.
        return any(all(split_within(f.name) for f in subfolders(holder)) for holder in holders)
    masks = set(filter(_MASKS.fullmatch, names))
    if masks and masks != names and (holders or all(map(_INPUTS.fullmatch, names - masks))):
        return True
    return len(holders) == len(folders) > 0


def _are_numbered_parts(names: set[str]) -> bool:
    """Whether these count parts, unlike `part_3001`, or `glass_tile_0` beside `clay_tile_1`."""
    parts = [found for name in names if (found := _STORAGE.fullmatch(name))]
    if len(parts) < len(names) or len({part[1].lower() for part in parts}) == len(parts):
        return False
    numbers = [part[2] for part in parts]
    return any(int(number) < 100 or _DATE.fullmatch(number) for number in numbers)


def masks_among(files: list[str], top: Path) -> set[str]:
    """Return the files that are named after another, as `x_mask.png` is, or lie beside `images`."""
    folders = set(map(folder_of, files)) - {str(top)}
    parents = {folder_of(f) for f in folders if _IMAGES.fullmatch(f.rpartition("/")[2])}
    beside = (folder for folder in folders if folder_of(folder) in parents)
    of_masks = {folder for folder in beside if _MASKS.fullmatch(folder.rpartition("/")[2])}
    masks = {file for file in files if folder_of(file) in of_masks} if of_masks else set()
    named = {f: found[1] for f in files if (found := _MASK_OF.fullmatch(f.rpartition("/")[2]))}
    stems = set(map(stem_of, files)) if named else set()
    return masks | {file for file, image in named.items() if image in stems}


def find_layout(root: Path) -> Layout:
    """Return the layout whose classes lie in `root`, or in its split folders."""
    folders = subfolders(root)
    parts = _split_folders(folders)
    if parts is None:
        return Layout({}, {}, [], has_loose_splits=True)
    parts = parts or _beside_classes(root, folders)
    inside = {
        part: [f for f in subfolders(_unwrapped(part)) if part != root or f not in parts]
        for part in parts
    }
    copies = [copy for folders in inside.values() for copy in _nested_copies(folders)]
    inside = {part: [f for f in own if f not in copies] for part, own in inside.items()}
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
            (unlabelled if folder.name.lower() in UNLABELLED else classes)[folder] = split
    unlabelled |= {f: None for f in folders if f.name.lower() in UNLABELLED}
    passed_over = [path for path in passed_over if Path(path) not in unlabelled]
    return Layout(classes, unlabelled, passed_over, copies=tuple(map(str, copies)))


def _nested_copies(folders: list[Path]) -> list[Path]:
    """Return those of `folders` that hold the others again, as many of Kaggle's archives do."""
    names = [folder.name for folder in folders[:_PROBED] if not (folder / folder.name).is_dir()]
    return [folder for folder in folders if sum((folder / name).is_dir() for name in names) > 1]


def _split_folders(folders: list[Path]) -> dict[Path, str | None] | None:
    """Return `train` and its siblings, under these names or under ones such as `training_set`.

    The result is None if they are there, but hold no class folders.
    """
    exact = {folder: split for folder in folders if (split := split_called(folder.name))}
    loose = {folder: split for folder in folders if (split := split_within(folder.name))}
    # A few names among many, such as `bullet_train` and `test_tube`, are classes.
    is_split = len(set(loose.values())) > 1 and 2 * len(loose) >= len(folders)
    splits: dict[Path, str | None] = {**(loose if is_split else exact)}
    training = [folder for folder, split in splits.items() if split == "train"]
    if any(map(subfolders, training)):
        return splits
    # `train` can be a class too, beside `bus` and `car`. Then it holds images, and stands alone.
    return None if training and len(splits) > len(training) else {}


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
