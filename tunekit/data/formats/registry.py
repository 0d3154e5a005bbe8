"""The list of readers, and the choice of the one that fits a folder."""

from dataclasses import fields, replace
from pathlib import Path

from tunekit.data.files import Unreadable, reading, shown
from tunekit.data.formats.class_csv import CsvReader
from tunekit.data.formats.class_folders import ClassFoldersReader
from tunekit.data.formats.coco import CocoReader
from tunekit.data.formats.mask_pairs import MaskPairsReader
from tunekit.data.formats.parquet import ParquetReader
from tunekit.data.formats.reader import L, LabelKind, Reader, ReadOptions, ReadRequest
from tunekit.data.formats.videos import FeaturesReader, VideosReader
from tunekit.data.formats.voc import VocReader
from tunekit.data.formats.yolo import YoloReader
from tunekit.errors import UserError
from tunekit.spec.sections import DataSettings

READERS: list[type[Reader]] = [
    ClassFoldersReader,
    CsvReader,
    ParquetReader,
    CocoReader,
    VocReader,
    YoloReader,
    MaskPairsReader,
    VideosReader,
    FeaturesReader,
]
"""Messages name the formats in this order."""


def list_samples(kind: LabelKind[L], path: Path, data: DataSettings, unlabelled: bool = False) -> L:
    """Read the folder or the file `path` with the reader that recognises it.

    `data` is a task's data settings, of which the readers get the keys of `ReadOptions`. With
    `unlabelled`, images that have no class are listed too. Raises `UserError` if no reader
    recognises the data, or if several of one priority do.
    """
    if kind.folder_contents and not path.is_dir():
        raise UserError(f"{path} is a file; give the folder that holds {kind.folder_contents}")
    keys = [field.name for field in fields(ReadOptions) if hasattr(data, field.name)]
    options = ReadOptions(**{key: getattr(data, key) for key in keys})
    try:
        with reading(path):
            reader, found = _choose(ReadRequest(path, kind, options, unlabelled))
            listing = reader.read(found)
    except Unreadable as error:
        if kind.unreadable_remedy and options.format == "auto" and path.is_dir():
            raise UserError(f"{error}. {kind.unreadable_remedy}") from None
        raise
    assert isinstance(listing, kind.listing)
    return replace(listing, origin=(path, reader.name))


def _choose(request: ReadRequest) -> tuple[Reader, list[str]]:
    """Return the one reader that recognises the data, and the files that it found."""
    path, kind, wanted = request.path, request.kind, request.options.format
    readers = [
        reader(request)
        for reader in READERS
        if kind in reader.kinds and wanted in ("auto", reader.name)
    ]
    for priority in sorted({reader.priority for reader in readers}, reverse=True):
        peers = (reader for reader in readers if reader.priority == priority)
        matches = [(reader, found) for reader in peers if (found := reader.find())]
        if len(matches) > 1:
            held = " and as ".join(f"{each.name} ({shown(found, 1)})" for each, found in matches)
            raise UserError(f"{path} has {kind.name} as {held}; say which with data.format")
        if matches:
            return matches[0]
    if wanted != "auto":
        raise UserError(f"data.format is {wanted}, but {path} holds no such data")
    *others, last = (reader.description for reader in readers)
    expected = f"{', '.join(others)}, or {last}" if others else last
    raise UserError(f"{path} holds no {kind.contents}. Expected {expected}")
