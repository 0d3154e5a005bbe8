"""A CSV of image paths and labels, or one for each split."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some, split_called, split_within, walk
from tunekit.data.sheets import Row, read_sheet
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.classification.formats.table import Columns, Example, to_table
from tunekit.tasks.classification.settings import ClassificationData

_SUFFIXES = (".csv", ".tsv")


def read(path: Path, data: ClassificationData) -> Listing | None:
    sheets = _sheets_in(path, data) if path.is_dir() else _one_sheet(path, data)
    if not sheets:
        return None
    examples, files, notes = [], [], []
    for sheet, rows in sheets.items():
        split = split_within(sheet.stem) if len(sheets) > 1 else None
        found = list(_examples(sheet, rows, split, data))
        labelled = [example for example in found if example.label]
        if unlabelled := [example.name for example in found if not example.label]:
            notes.append(f"Passed over, as {sheet.name} gives them no label: {some(unlabelled)}")
        examples += labelled
        files += _locate(sheet, [example.name for example in labelled])
    if not examples:
        raise UserError(f"{some([str(sheet) for sheet in sheets])} lists no labelled image")
    return Listing(to_table(examples), lambda: files, [*sheets, *files], notes)


def _one_sheet(file: Path, data: ClassificationData) -> dict[Path, list[Row]]:
    if not file.name.lower().endswith(_SUFFIXES) and data.format != "csv":
        return {}
    # Without a header that fits, the first row is taken for one, and the error lists its cells.
    rows = _rows(file, data) or read_sheet(file, lambda cells: len(cells) > 1)
    if not rows:
        raise UserError(f"{file} should have a column of image paths and a column of labels")
    return {file: rows}


def _sheets_in(folder: Path, data: ClassificationData) -> dict[Path, list[Row]]:
    sheets = {}
    files = list(walk(folder, _SUFFIXES, depth=0))
    for file in files:
        if (rows := _rows(file, data)) and _lists_images(file, rows, data):
            sheets[file] = rows
    if not sheets and len(files) == 1 and (data.format == "csv" or not _has_classes(folder)):
        return _one_sheet(files[0], data)
    by_split = {file: rows for file, rows in sheets.items() if split_within(file.stem)}
    if len(sheets) > 1 and not by_split:
        names = some([file.name for file in sheets])
        raise UserError(f"{folder} has several lists of labels ({names}); give one as the data")
    return by_split or sheets


def _has_classes(folder: Path) -> bool:
    tops = {file.relative_to(folder).parts[0] for file in walk(folder, IMAGE_SUFFIXES)}
    return sum((folder / top).is_dir() for top in tops) > 1 or "train" in tops


def _lists_images(file: Path, rows: list[Row], data: ClassificationData) -> bool:
    """Whether this is a list of images, and not another table that lies beside class folders."""
    column = Columns.find(file, rows[0].cells, data).image
    return any(_is_image(cell) for row in rows[1:20] for cell in row.cells[column : column + 1])


def _rows(file: Path, data: ClassificationData) -> list[Row]:
    """The rows of `file` under a header. Two bare columns, of paths and labels, are given one."""

    def is_bare(cells: list[str]) -> bool:
        return len(cells) == 2 and _is_image(cells[0])

    rows = read_sheet(file, lambda cells: Columns.fit(cells, data))
    if not rows and (rows := read_sheet(file, lambda cells: len(cells) > 1)):
        return [Row(0, ["path", "label"]), *rows] if is_bare(rows[0].cells) else []
    return rows


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _examples(
    file: Path, rows: list[Row], split: str | None, data: ClassificationData
) -> Iterator[Example]:
    header = rows[0].cells
    columns = Columns.find(file, header, data)
    for row in rows[1:]:
        if row.cells == header:  # Two lists were joined.
            continue
        place, cells = f"{file}:{row.line}", row.cells + [""] * len(header)
        name, label = cells[columns.image], cells[columns.label]
        if any(cells[len(header) :]):
            raise UserError(f"{place}: more cells than the header has; is a comma not quoted?")
        if "\n" in name + label:
            raise UserError(f"{place}: a cell runs over several lines; is a quote left open?")
        if not name:
            raise UserError(f"{place}: the cell of the image's path is empty")
        word = "" if columns.split is None else cells[columns.split]
        if word and not split_called(word):
            raise UserError(f"{place}: the split '{word}' should be train, val or test")
        group = None if columns.group is None else cells[columns.group] or None
        label = unicodedata.normalize("NFC", " ".join(label.split()))
        yield Example(name.replace("\\", "/"), label, split_called(word) or split, group)


def _locate(sheet: Path, names: list[str]) -> list[Path]:
    """Paths start from the sheet's folder, or from the folder of images that lies beside it."""
    beside = ["", sheet.stem, split_within(sheet.stem) or "", "images"]
    sample = [
        name for name in names[:: len(names) // 50 + 1] if "\0" not in name and len(name) < 255
    ]
    root = max(
        (sheet.parent / folder for folder in beside),
        key=lambda folder: sum((folder / name).is_file() for name in sample),
    )
    return [root / name for name in names]
