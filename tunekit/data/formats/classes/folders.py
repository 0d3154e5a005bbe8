"""Read a folder of images for each class, with or without split folders above them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import (
    noted,
    printable,
    shown,
    some,
    split_called,
    split_within,
    subfolders,
    walk,
)
from tunekit.data.formats.classes.examples import Example, to_table
from tunekit.data.formats.classes.labels import UNLABELLED, merged_spellings
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader
from tunekit.data.formats.tree import folder_of, stem_of
from tunekit.data.sheets import SHEET_SUFFIXES, read_sheet
from tunekit.data.splits import group_finder
from tunekit.errors import UserError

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
_INNER = "add data.class_level=inner"


@dataclass(frozen=True)
class _Layout:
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
        if self.request.options.format != self.name and _only_store(self._layout.filled):
            return []
        below = (file for folder in self._folders for file in walk(folder, IMAGE_SUFFIXES))
        return self._loose_images[:1] or list(islice(below, 1))

    def near_miss(self) -> str | None:
        if not self.request.path.is_dir():
            return None
        remedy = "Put each class in a folder of its own, or give the labels as a CSV"
        if self._layout.has_loose_splits:
            return f"It has split folders, but no class folders inside them. {remedy}"
        if not _only_store(self._layout.filled):
            return None
        if shared := _shared_subfolders(self._layout):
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
    def _layout(self) -> _Layout:
        layout = _find_layout(self.request.path)
        return _inner_layout(layout) if self.request.options.class_level == "inner" else layout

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
            own = _masks_among(files, folder)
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


def class_folders(root: Path) -> list[Path]:
    """Return the folders below `root` whose names could be classes, if there are several."""
    filled = _find_layout(root).filled
    names = {folder.name for folder in filled}
    are_classes = len(names) > 1 and not any(map(_IMAGES.fullmatch, names))
    return filled if are_classes and not _only_store(filled) else []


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


def _inner_layout(outer: _Layout) -> _Layout:
    """Return the layout whose classes lie inside the class folders of `outer`, if any do."""
    classes, unlabelled, passed_over = dict[Path, str | None](), {**outer.unlabelled}, list[str]()
    for folder, split in outer.classes.items():
        inner = _find_layout(without_wrappers(folder))
        classes |= {each: split or own for each, own in inner.classes.items()}
        unlabelled |= {each: split or own for each, own in inner.unlabelled.items()}
        passed_over += inner.passed_over if inner.classes else [str(folder)]
    return _Layout(classes, unlabelled, outer.passed_over + passed_over) if classes else outer


def _shared_subfolders(layout: _Layout) -> list[str]:
    """Return the names that recur inside most class folders, as classes would one level down."""
    inside = defaultdict[str, set[str]](set)
    for folder in filter(subfolders, layout.classes):
        names = (each.name for each in _find_layout(without_wrappers(folder)).filled)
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


def _refuse_two_levels(root: Path, layout: _Layout) -> None:
    if shared := _shared_subfolders(layout):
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


def _only_store(folders: list[Path]) -> bool:
    """Whether these are numbered parts of the data, or its images beside any masks."""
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


def _masks_among(files: list[str], top: Path) -> set[str]:
    """Return the files that are named after another, as `x_mask.png` is, or lie beside `images`."""
    folders = set(map(folder_of, files)) - {str(top)}
    parents = {folder_of(f) for f in folders if _IMAGES.fullmatch(f.rpartition("/")[2])}
    beside = (folder for folder in folders if folder_of(folder) in parents)
    of_masks = {folder for folder in beside if _MASKS.fullmatch(folder.rpartition("/")[2])}
    masks = {file for file in files if folder_of(file) in of_masks} if of_masks else set()
    named = {f: found[1] for f in files if (found := _MASK_OF.fullmatch(f.rpartition("/")[2]))}
    stems = set(map(stem_of, files)) if named else set()
    return masks | {file for file, image in named.items() if image in stems}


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


def _find_layout(root: Path) -> _Layout:
    folders = subfolders(root)
    parts = _split_folders(folders)
    if parts is None:
        return _Layout({}, {}, [], has_loose_splits=True)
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
    return _Layout(classes, unlabelled, passed_over, copies=tuple(map(str, copies)))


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
