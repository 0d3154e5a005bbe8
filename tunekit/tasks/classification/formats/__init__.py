"""Readers for classification data. Each gives a listing with the same table."""

from pathlib import Path

from tunekit.data.files import Unreadable, reading
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.classification.formats import folders, parquet, sheet
from tunekit.tasks.classification.settings import ClassificationData

# A reader gives None where the path is not of its format. Folders come last, as any folder fits.
_READERS = {"parquet": parquet.read, "csv": sheet.read, "folders": folders.read}


def read_listing(path: Path, data: ClassificationData, unlabelled: bool = False) -> Listing:
    """With `unlabelled`, files that have no label are listed too, under an empty one."""
    readers = _READERS.values() if data.format == "auto" else [_READERS[data.format]]
    try:
        with reading(path):
            listing = next(filter(None, (read(path, data, unlabelled) for read in readers)), None)
    except Unreadable as error:
        is_aside = data.format == "auto" and path.is_dir()
        remedy = ". If the labels are the folders' names, add data.format=folders" * is_aside
        raise UserError(f"{error}{remedy}") from None
    if listing is None and data.format != "auto":
        raise UserError(f"data.format is {data.format}, but {path} holds no such data")
    if listing is None:
        raise UserError(
            f"{path} holds no labelled images. Expected a folder of images for each class, "
            "a CSV of paths and labels, or Parquet files"
        )
    return listing
