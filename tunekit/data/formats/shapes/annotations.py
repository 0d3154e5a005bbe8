"""What the readers of drawn shapes share. Their shapes become either boxes or masks."""

import reprlib
import unicodedata
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from tunekit.data.decoding import IMAGE_SUFFIXES, MAX_PIXELS
from tunekit.data.files import noted, printable, some
from tunekit.data.formats.classes.labels import merged_spellings
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import BOXES, MASKS, LabelKind, Reader
from tunekit.data.formats.shapes.box_table import box_listing
from tunekit.data.formats.shapes.drawn_masks import mask_listing
from tunekit.data.formats.shapes.geometry import (
    PLAIN,
    Labels,
    Object,
    Polygons,
    Rectangle,
    Shape,
    Size,
)
from tunekit.data.formats.split_lists import ImagesBySplit
from tunekit.data.formats.tree import FileTree, folder_of
from tunekit.errors import UserError


class Entry(NamedTuple):
    """What a file that covers many images says of one."""

    written: str
    """The image's path, as the file has it."""
    labels: Labels
    split: str | None = None


@dataclass
class Annotations:
    """What a reader of shapes gathers."""

    images: ImagesBySplit[Labels] = field(default_factory=ImagesBySplit)
    ids: dict[str, int] = field(default_factory=dict)
    """The number that the files have for each class, if they number them."""
    files: list[str] = field(default_factory=list)
    """The paths of the annotation files and the lists that were used."""
    notes: list[str] = field(default_factory=list)
    unused: Counter[str] = field(default_factory=Counter)
    """The number of each kind of shape that has no area, such as points and lines."""

    def add(self, labels: Labels, shape: Shape, label: object, kind: int = PLAIN) -> None:
        """Add a shape to an image's `labels`, or count it as unused if it has no class."""
        if label is not None and (name := class_name(label)):
            labels.objects.append((shape, name, kind))
        else:
            self.unused["without a class"] += 1

    def gather(
        self,
        tree: FileTree,
        files: Sequence[str],
        parse: Callable[[str], list[Entry]],
        by_folders: bool = True,
    ) -> None:
        """Add the images of `files`, which each cover many. `parse` reads one from its path.

        An image's split is its entry's, or else its file's, or `by_folders` its own folder's.
        """
        sources, empty = {}, []
        for name in files:
            entries = parse(tree.path(name))
            if not any(entry.labels.objects for entry in entries) and len(files) > 1:
                empty.append(name)
                continue
            self.files.append(tree.path(name))
            located = tree.find_each((entry.written for entry in entries), name, IMAGE_SUFFIXES)
            of_file = tree.split_of(name, by_file_name=True)
            for written, labels, own in entries:
                image = located[written] or _beside(name, written)
                split = own or of_file or (tree.split_of(image) if by_folders else None)
                if (earlier := self.images.get(image, split)) is None:
                    self.images.add(image, split, labels)
                    sources[image, split] = name
                elif sources[image, split] == name:  # Some tools repeat an image for each object.
                    known = set(map(_identity, earlier.objects))
                    earlier.objects.extend(o for o in labels.objects if _identity(o) not in known)
                else:
                    raise UserError(
                        f"{image} is labelled in both {tree.path(sources[image, split])} and "
                        f"{tree.path(name)}; give one of the two files as the data"
                    )
        self.notes += noted(empty, "Files that hold no box, and are passed over")

    def merge_spellings(self) -> None:
        """Make one class of those that differ only in case."""
        counts = Counter(label for _, _, each in self.images for _, label, _ in each.objects)
        renamed, notes = merged_spellings(counts)
        self.notes += notes
        for _, _, labels in self.images if renamed else ():
            labels.objects[:] = [(s, renamed.get(name, name), k) for s, name, k in labels.objects]


class ShapeReader(Reader):
    """A reader of a format in which objects are drawn as boxes, polygons or runs of pixels."""

    kinds: ClassVar[tuple[LabelKind[Any], ...]] = (BOXES, MASKS)
    priority = -1  # Such files often lie beside what they were converted to.

    @abstractmethod
    def annotate(self, found: list[str], annotations: Annotations) -> None:
        """Fill `annotations` from the files that `find` gave."""

    def read(self, found: list[str]) -> ImageListing:
        tree, annotations = self.request.tree, Annotations()
        self.annotate(found, annotations)
        if not annotations.images:
            raise UserError(f"the labels in {tree.root} name no image that is there")
        annotations.merge_spellings()
        notes = annotations.notes + annotations.images.notes()
        if annotations.unused:
            kinds = some([f"{kind} ({count:,})" for kind, count in annotations.unused.items()])
            notes.append(f"Shapes that are neither boxes nor masks, and are passed over: {kinds}")
        images, files = annotations.images, annotations.files
        if self.request.kind is MASKS:
            return mask_listing(self.request, images, files, notes)
        return box_listing(self.request, images, files, notes, annotations.ids)

    def files_by_folder(self, suffix: str, is_own: Callable[[str], bool]) -> list[str]:
        """Return all files with `suffix` in each folder that has one whose path `is_own` accepts.

        This is for formats with a file for each image, so that no damaged one is lost.
        """
        tree, folders = self.request.tree, defaultdict(list)
        for name in tree.ending(suffix):
            folders[folder_of(name)].append(name)
        wanted = (names for names in folders.values() if any(is_own(tree.path(n)) for n in names))
        return self.request.within_path(name for names in wanted for name in names)

    def files_that(self, suffixes: tuple[str, ...], is_own: Callable[[str], bool]) -> list[str]:
        """Return the files with one of `suffixes` whose paths `is_own` accepts."""
        tree = self.request.tree
        return [n for n in self.request.within_path(tree.ending(*suffixes)) if is_own(tree.path(n))]


def class_name(written: object) -> str:
    """Return a class's name as valid text, with its spaces and accents in one form."""
    return unicodedata.normalize("NFC", " ".join(printable(written).split()))


def frame_of(height: Any, width: Any) -> Size:
    """Return a written height and width, with 0 for a missing one. Raises `ValueError`."""
    sides = float(height or 0), float(width or 0)
    if not all(abs(side) <= MAX_PIXELS for side in sides):
        raise ValueError(f"no image has the size {sides[1]:g}x{sides[0]:g}")
    return int(sides[0]), int(sides[1])


@contextmanager
def reading_entries(file: str, section: str, entries: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """Give the entries of a list in `file`. A mistake in one is a `UserError` that names it."""
    place: tuple[int, Any] = 0, None

    def counted() -> Iterator[Any]:
        nonlocal place
        for place in enumerate(entries):
            yield place[1]

    try:
        yield counted()
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        number, entry = place
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        shown = reprlib.repr(getattr(entry, "attrib", entry))
        raise UserError(f"{file}: {section}[{number}]: {cause}, in {shown}") from None


def _identity(each: Object) -> object:
    """Return what is equal for an object and its repetition."""
    shape, *rest = each
    return (each[0].bounds(), *rest) if isinstance(shape, Rectangle | Polygons) else id(each)


def _beside(file: str, written: str) -> str:
    """Return where an image that was not found would lie. The store then names it as missing."""
    return f"{folder_of(file)}/{written}" if folder_of(file) else written
