"""Notice files of labels that cannot be read, before folders stand in for them."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import read_start, shown
from tunekit.data.formats.tree import FileTree, folder_of, stem_of
from tunekit.data.sheets import heading_words
from tunekit.errors import UserError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_LABELS = re.compile(r"(image|img)?labels?|annotations?|(ground)?truth|gt|diagnos[ie]s|grades|tags")
_CELLS = {"xl/sharedStrings.xml", "xl/worksheets/sheet1.xml", "content.xml"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_SNIFFED_BYTES = 1 << 20
_MOST_BANDS = 16


def is_called_labels(file: Path) -> bool:
    """Whether a file's name says that it has labels."""
    return any(map(_LABELS.fullmatch, heading_words(file.stem)))


def may_overrule(file: Path, tree: FileTree, classes: Collection[str]) -> bool:
    """Whether `file`, which cannot be read as a table, seems to have labels beside `classes`."""
    is_workbook, is_called_so = file.suffix.lower() in WORKBOOK_SUFFIXES, is_called_labels(file)
    if not is_workbook and not is_called_so:
        return False
    text = _text_in(file)
    if all(re.search(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", text) for name in classes):
        return False
    words = {word for word in re.findall(r"[\w.-]+", text) if not word.isdecimal()}
    named = set(map(stem_of, words))
    folders = {folder_of(name) for name in tree.ending(*IMAGE_SUFFIXES) if stem_of(name) in named}
    return len(folders) > 1 or (is_workbook and is_called_so)


def refuse_file_for_each_band(file: Path, tree: FileTree, names: Collection[str]) -> None:
    """Raise `UserError` if `file` lists `names` that stand for files such as `NAME_red.png`."""
    parts = defaultdict(list)
    for image in tree.ending(*IMAGE_SUFFIXES):
        if (name := stem_of(image).rpartition("_")[0]) in names:
            parts[name].append(image)
    for name, images in parts.items():
        if 1 < len(images) <= _MOST_BANDS:
            raise UserError(
                f"{file} lists '{name}', which is not one image but several files "
                f"({shown(images, 4)}). If those are its bands, stack them into one TIFF called "
                f"{name}.tif. Otherwise give each file a row of its own"
            )


def _text_in(file: Path) -> str:
    """Return the start of a file, or of the text in a workbook's cells."""
    content = b"" if zipfile.is_zipfile(file) else read_start(file, _SNIFFED_BYTES)
    with suppress(*_DAMAGE), zipfile.ZipFile(file) as book:
        for part in map(book.getinfo, sorted(_CELLS.intersection(book.namelist()))):
            if part.compress_type == zipfile.ZIP_DEFLATED:
                with book.open(part) as stream:
                    content += re.sub(rb"<[^<>]*>", b" ", stream.read(_SNIFFED_BYTES))
    return content.decode(errors="replace")
