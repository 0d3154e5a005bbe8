"""The protocol of a reader, and the kinds of label that one can be asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from tunekit.data.files import walk
from tunekit.data.formats.listing import ImageListing, Listing, MaskListing, VideoListing
from tunekit.data.formats.tree import PIXEL_SUFFIXES, FileTree

L = TypeVar("L", bound=Listing)


@dataclass(frozen=True)
class LabelKind(Generic[L]):
    """What a task needs of its data, whatever the format."""

    name: str
    listing: type[L]
    columns: tuple[str, ...]
    """The columns that the table has after `name`, `split` and `group`."""
    contents: str
    """The words that complete the message "FOLDER holds no ..."."""
    folder_contents: str | None = None
    """If the data cannot be one file, this completes "give the folder that holds ..."."""
    unreadable_remedy: str = ""
    """The advice for when a file in a folder of unknown format cannot be read."""


CLASSES = LabelKind(
    "classes",
    ImageListing,
    columns=("label",),
    contents="labelled images",
    unreadable_remedy="If the labels are the folders' names, add data.format=folders",
)
BOXES = LabelKind("boxes", ImageListing, columns=("height", "width", "boxes"), contents="boxes")
MASKS = LabelKind(
    "masks",
    MaskListing,
    columns=(),
    contents="image with a mask",
)
ANOMALIES = LabelKind(
    "anomalies",
    VideoListing,
    columns=("is_anomalous",),
    contents="videos or features",
    folder_contents="the videos and their lists",
)


@dataclass(frozen=True)
class ReadOptions:
    """The keys of a spec's `data` that readers know. Each task's settings offer some of them."""

    format: str = "auto"
    group: str | None = None
    image_column: str | None = None
    label_column: str | list[str] | None = None
    labels: str = "auto"
    class_level: str = "auto"
    label_frame: str = "auto"
    box_format: str = "auto"
    rle_order: str = "auto"
    masks: str | None = None
    streams: Sequence[str] = ()
    lists: Sequence[str] = ()
    fps: float | None = None


@dataclass(frozen=True)
class ReadRequest:
    """A folder or a file to read. All the readers that are tried on it share one request."""

    path: Path
    kind: LabelKind[Any]
    options: ReadOptions
    unlabelled: bool = False
    """Whether images without a class are listed too, under an empty label."""

    @cached_property
    def tree(self) -> FileTree:
        """The files of the data set, which are listed only once.

        For a file, or a folder of annotations alone, it covers the folder that has the images.
        """
        if self.kind.folder_contents:
            return FileTree(self.path)
        folder = self.path if self.path.is_dir() else self.path.parent
        is_bare = folder.name.lower().startswith("annot") and not any(walk(folder, PIXEL_SUFFIXES))
        return FileTree(folder.parent if is_bare else folder)

    def within_path(self, names: Iterable[str]) -> list[str]:
        """Return those of the tree's `names` that the user gave: `path`, or what lies below it."""
        if self.path == self.tree.root:
            return list(names)
        return [name for name in names if (self.tree.root / name).is_relative_to(self.path)]


class Reader(ABC):
    """A reader of one format.

    One is made for each request, so it can keep what `find` has parsed for `read`. Data that is
    wrong raises `UserError`, with the file and the remedy.
    """

    name: ClassVar[str]
    """The value of `data.format` that chooses it."""
    description: ClassVar[str]
    """The words that complete "Expected ..." in the error for data that no reader recognises."""
    kinds: ClassVar[tuple[LabelKind[Any], ...]]
    """The kinds of label that it can give. `request.kind` is one of them."""
    priority: ClassVar[int] = 0
    """A reader is tried only if none of a higher priority has recognised the data."""

    def __init__(self, request: ReadRequest) -> None:
        self.request = request

    @abstractmethod
    def find(self) -> list[str]:
        """Return files that show the data to be in this format, or none if it is not."""

    def near_miss(self) -> str | None:
        """Return why data that no reader recognises is nearly, but not quite, in this format."""
        return None

    @abstractmethod
    def read(self, found: list[str]) -> Listing:
        """Return the table of samples and the files that were used. `found` is what `find` gave."""
