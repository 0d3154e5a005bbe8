"""What a reader gives: a table with a row for each sample, and the files that it came from."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from tunekit.data.decoding import Source
from tunekit.data.files import printable
from tunekit.data.formats.masks.files import MaskSource
from tunekit.data.formats.tree import folder_of
from tunekit.data.splits import group_finder

Spans = tuple[tuple[int, int], ...]
"""Ranges of anomalous frames. They count from 0, and leave out their end."""

_HEAD_BYTES = 2**16


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The samples that a reader found. No image or video has been decoded yet."""

    table: pa.Table
    """The text columns `name`, `split` and `group`, and then those of the `LabelKind`.

    The split and the group are null where the data gives none. Splits are drawn by row, so a
    reader must always give the same data in the same order.
    """
    files: Sequence[str | Path]
    """The files that the samples come from. When one changes, the samples are decoded again."""
    label_files: Sequence[str | Path] = ()
    """The other files that the listing rests on: annotations, masks, and lists of any kind."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the data was read."""
    origin: tuple[Path, str] | None = None
    """The folder or file that was read, and its format in words. `list_samples` sets it."""


@dataclass(frozen=True, kw_only=True)
class ImageListing(Listing):
    """A listing of images, from which an `ImageStore` can be built."""

    images: Callable[[], Iterable[Source]]
    """Gives the images in the table's order. It is called only if a store has to be built."""
    whole: bool = False
    """Whether labels reach the images' edges. The store's side then bounds their longer side."""
    label_frame: str = "auto"
    """Whether boxes are for the `upright` or the `stored` images. With `auto`, their frames say."""


@dataclass(frozen=True, kw_only=True)
class MaskListing(ImageListing):
    """A listing of images or volumes that each have a mask."""

    root: Path
    masks: Sequence[MaskSource]
    class_file: Path | None = None
    """The file that seems to name the classes."""
    classes: Mapping[str, int] = field(default_factory=dict)
    """The value of each class in masks that are drawn from shapes."""
    recipe: str = ""
    """The settings on which such masks depend, besides the files."""
    are_volumes: bool


@dataclass(frozen=True)
class VideoEntry:
    """One video, with all that its folder and the lists say about it."""

    name: str
    files: dict[str, list[str]]
    """The absolute paths of each stream's one file, or of its crops, or of its frames."""
    is_anomalous: bool
    split: str | None
    group: str | None
    frames: int | None
    spans: Spans | None
    times: tuple[tuple[float, float], ...] | None = None
    """A video file's anomalous spans in seconds. Decoding tells which frames they are."""

    def digest(self) -> int:
        """Return a number that is equal for copies of the video.

        It counts only a file's size and beginning, since a whole video can take minutes to read.
        """
        with Path(self.files[min(self.files)][0]).open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
            size = stream.seek(0, os.SEEK_END)
        return int.from_bytes(hashlib.sha256(head).digest()[:7]) ^ size


@dataclass(frozen=True, kw_only=True)
class VideoListing(Listing):
    """A listing of raw videos, or of their features."""

    root: Path
    entries: list[VideoEntry]
    """The video in each row of the table."""
    is_raw: bool


def base_table(names: Sequence[str], splits: Sequence[str | None], group: str | None) -> pa.Table:
    """Return the columns `name`, `split` and `group`, for samples that are named by their paths.

    `group` is the setting `data.group`.
    """
    names = list(map(printable, names))
    find = folder_of if group == "folder" else group_finder(group) if group else lambda _: None
    columns = {"name": names, "split": splits, "group": list(map(find, names))}
    return pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))
