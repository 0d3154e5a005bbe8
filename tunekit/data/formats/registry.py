"""The list of readers, and the choice of the one that fits a folder."""

from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tunekit.data.archives import ARCHIVE_SUFFIXES, is_archive, unpacked
from tunekit.data.cache import cache_folder
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import Unreadable, reading, shown, walk
from tunekit.data.formats.classes.csv import CsvReader
from tunekit.data.formats.classes.folder_layout import without_wrappers
from tunekit.data.formats.classes.folders import ClassFoldersReader
from tunekit.data.formats.classes.parquet import ParquetReader
from tunekit.data.formats.masks.pairs import MaskPairsReader
from tunekit.data.formats.reader import (
    ANOMALIES,
    BOXES,
    CLASSES,
    MASKS,
    L,
    LabelKind,
    Reader,
    ReadOptions,
    ReadRequest,
)
from tunekit.data.formats.shapes.box_csv import BoxCsvReader
from tunekit.data.formats.shapes.coco import CocoReader
from tunekit.data.formats.shapes.createml import CreateMlReader
from tunekit.data.formats.shapes.cvat import CvatReader
from tunekit.data.formats.shapes.dota import DotaReader
from tunekit.data.formats.shapes.hugging_face import HuggingFaceReader
from tunekit.data.formats.shapes.label_studio import LabelStudioReader
from tunekit.data.formats.shapes.labelme import LabelMeReader
from tunekit.data.formats.shapes.object_masks import ObjectMasksReader
from tunekit.data.formats.shapes.rle_csv import RleCsvReader
from tunekit.data.formats.shapes.voc import VocReader
from tunekit.data.formats.shapes.yolo import BareYoloReader, YoloReader
from tunekit.data.formats.videos.readers import FeaturesReader, VideosReader
from tunekit.data.inventory import by_type
from tunekit.errors import UserError
from tunekit.spec.sections import DataSettings

READERS: list[type[Reader]] = [
    ClassFoldersReader,
    CsvReader,
    ParquetReader,
    CocoReader,
    VocReader,
    YoloReader,
    BareYoloReader,
    LabelMeReader,
    CvatReader,
    LabelStudioReader,
    CreateMlReader,
    HuggingFaceReader,
    DotaReader,
    BoxCsvReader,
    RleCsvReader,
    ObjectMasksReader,
    MaskPairsReader,
    VideosReader,
    FeaturesReader,
]
"""Messages name the formats in this order."""

_TASKS: dict[LabelKind[Any], str] = {
    BOXES: "detection",
    MASKS: "segmentation",
    CLASSES: "classification",
    ANOMALIES: "vad",
}


def list_samples(kind: LabelKind[L], path: Path, data: DataSettings, unlabelled: bool = False) -> L:
    """Read the folder, the archive or the file `path` with the reader that recognises it.

    `data` is a task's data settings, of which the readers get the keys of `ReadOptions`. With
    `unlabelled`, images that have no class are listed too. Raises `UserError` if no reader
    recognises the data, or if several of one priority do.
    """
    if is_archive(path):
        path = unpacked(path, cache_folder())
    if kind.folder_contents and not path.is_dir():
        raise UserError(f"{path} is a file; give the folder that holds {kind.folder_contents}")
    keys = [field.name for field in fields(ReadOptions) if hasattr(data, field.name)]
    options = ReadOptions(**{key: getattr(data, key) for key in keys})
    try:
        with reading(path):
            root = without_wrappers(path) if kind is CLASSES and path.is_dir() else path
            request = ReadRequest(root, kind, options, unlabelled)
            if (chosen := _choose(request)) is None:
                raise UserError(_why_unknown(request))
            reader, found = chosen
            listing = reader.read(found)
    except Unreadable as error:
        if kind.unreadable_remedy and options.format == "auto" and path.is_dir():
            raise UserError(f"{error}. {kind.unreadable_remedy}") from None
        raise
    assert isinstance(listing, kind.listing)
    return replace(listing, origin=(path, reader.name))


def _choose(request: ReadRequest) -> tuple[Reader, list[str]] | None:
    """Return the one reader that recognises the data, if any, and the files that it found."""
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
    return None


def _why_unknown(request: ReadRequest) -> str:
    """Return the error for data that no reader recognises. It says what the data seems to be."""
    path, kind = request.path, request.kind
    if (wanted := request.options.format) != "auto":
        return f"data.format is {wanted}, but {path} holds no such data"
    readers = [reader for reader in READERS if kind in reader.kinds]
    *others, last = dict.fromkeys(reader.description for reader in readers)
    expected = f"{', '.join(others)}, or {last}" if others else last
    files = list(walk(path, ("",))) if path.is_dir() else []
    hint = f"\nIt holds {by_type(files)}" if files else ""
    if archives := [file for file in files if file.lower().endswith(ARCHIVE_SUFFIXES)]:
        hint += f". To read an archive, give it as the data: {shown(archives, 1)}"
        hint += ". If its labels lie outside it, unpack it where it is" if files != archives else ""
    elif files:
        task = _other_task(request)
        miss = next(filter(None, (reader(request).near_miss() for reader in readers)), None)
        # Nearly any folder of folders could be one of classes.
        if task and not (miss and task.startswith("classification")):
            hint += f". It seems to be for the task {task}"
        hint += f". {miss}" if miss else ""
    return f"{path} holds no {kind.contents}. Expected {expected}{hint}"


def _other_task(request: ReadRequest) -> str | None:
    """Return a task whose readers recognise the data."""
    for kind, task in _TASKS.items():
        with suppress(UserError):
            if kind != request.kind and (
                chosen := _choose(ReadRequest(request.path, kind, ReadOptions()))
            ):
                if kind is ANOMALIES and all(n.lower().endswith(IMAGE_SUFFIXES) for n in chosen[1]):
                    return None  # Any numbered photos could be frames.
                return f"{task}, which reads it as {chosen[0].name}"
    return None
