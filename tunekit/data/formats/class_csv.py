"""Read a CSV of image paths and labels, or one for each split."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some, split_called, split_within, subfolders, walk
from tunekit.data.formats.class_table import Columns, Example, clean_label, to_table
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader, ReadOptions
from tunekit.data.sheets import Row, read_sheet
from tunekit.errors import UserError

_SUFFIXES = (".csv", ".tsv")
_ENDINGS = ["", ".jpg", ".png", ".jpeg", ".tif"]
_SAMPLED_NAMES = 30

Sheets = dict[Path, list[Row]]


class CsvReader(Reader):
    """Reads a CSV or TSV file of image paths and labels, or one for each split."""

    name = "csv"
    description = "a CSV of paths and labels"
    kinds = (CLASSES,)
    priority = -1  # Parquet data sets often have a CSV beside them.

    def find(self) -> list[str]:
        return list(map(str, self._sheets))

    def read(self, found: list[str]) -> ImageListing:
        path, options = self.request.path, self.request.options
        splits = _choose(path, list(self._sheets))
        others = some([sheet.name for sheet in self._sheets if sheet not in splits])
        notes = [f"Passed over, as they name no split: {others}"] if others else []
        examples, files = [], []
        for sheet, split in splits.items():
            listed = list(_examples(sheet, self._sheets[sheet], split, options))
            kept = [example for example in listed if example.label or self.request.unlabelled]
            if len(kept) < len(listed):
                blank = some([example.name for example in listed if not example.label])
                notes.append(f"Passed over, as {sheet.name} gives them no label: {blank}")
            examples += kept
            files += _find_images(sheet, [example.name for example in kept])
        names = some([str(sheet) for sheet in splits])
        if not examples:
            raise UserError(f"{names} lists no labelled image")
        if path.is_dir() and options.format == "auto":
            notes += _against_folders(names, examples, files)
        return ImageListing(
            table=to_table(examples), files=[*splits, *files], images=lambda: files, notes=notes
        )

    @cached_property
    def _sheets(self) -> Sheets:
        path, options = self.request.path, self.request.options
        return _sheets_in(path, options) if path.is_dir() else _one_sheet(path, options)


def _one_sheet(file: Path, options: ReadOptions) -> Sheets:
    if not file.name.lower().endswith(_SUFFIXES) and options.format != "csv":
        return {}
    # Without a header that fits, the first row is taken for one, and the error lists its cells.
    rows = _rows(file, options) or read_sheet(file, lambda cells: len(cells) > 1)
    if not rows:
        raise UserError(f"{file} should have a column of image paths and a column of labels")
    return {file: rows}


def _sheets_in(folder: Path, options: ReadOptions) -> Sheets:
    """Return the sheets at the top, or else those in split folders, as `train/metadata.csv` is."""
    files = list(map(Path, walk(folder, _SUFFIXES, depth=0)))
    in_splits = (inner for inner in subfolders(folder) if split_called(inner.name))
    below = (Path(file) for inner in in_splits for file in walk(inner, _SUFFIXES, depth=0))
    for candidates in (files, below):
        read = {file: rows for file in candidates if (rows := _rows(file, options))}
        sheets = {file: rows for file, rows in read.items() if _lists_images(file, rows, options)}
        if any(split_within(file.stem) in (None, "train") for file in sheets):
            return sheets
    if len(files) == 1 and (options.format == "csv" or not _has_classes(folder)):
        return _one_sheet(files[0], options)
    return {}


def _choose(path: Path, sheets: list[Path]) -> dict[Path, str | None]:
    """Return the sheets to read, each with its split."""
    if len(sheets) == 1:
        return {sheets[0]: None}
    for split_of in (split_within, split_called):
        named = {s: split_of(s.stem if s.parent == path else s.parent.name) for s in sheets}
        splits = [split for split in named.values() if split]
        is_whole = split_of is split_called or len(splits) == len(sheets)
        if is_whole and "train" in splits and len(set(splits)) == len(splits):
            return {sheet: split for sheet, split in named.items() if split}
    raise UserError(
        f"{path} has several lists of labels ({some([s.name for s in sheets])}); "
        "give one as the data, or call them train.csv, val.csv and test.csv"
    )


def _against_folders(sheets: str, examples: list[Example], files: list[str]) -> list[str]:
    """Compare a list with the class folders, as it may be predictions, or have only some images."""
    parents = [os.path.dirname(file) for file in files]  # noqa: PTH120 (as in `walk`)
    names = {parent: Path(parent).name for parent in set(parents)}
    if len(set(names.values()) & {example.label for example in examples}) < 2:
        return []
    remedy = "add data.format=folders to go by the folders, or data.format=csv to go by the list"
    pairs = zip(examples, parents, strict=True)
    if differing := [
        example.name for example, parent in pairs if example.label not in ("", names[parent])
    ]:
        raise UserError(f"{sheets} and the class folders disagree on {some(differing)}; {remedy}")
    missing = sum(1 for parent in names for _ in walk(parent, IMAGE_SUFFIXES, depth=0)) - len(files)
    return [f"{sheets} leaves out {missing:,} images; {remedy}"] if missing > 0 else []


def _has_classes(folder: Path) -> bool:
    filled = [inner for inner in subfolders(folder) if next(walk(inner, IMAGE_SUFFIXES), None)]
    return len(filled) > 1 or folder / "train" in filled


def _lists_images(file: Path, rows: list[Row], options: ReadOptions) -> bool:
    """Whether this is a list of images, and not another table that lies beside class folders."""
    column = Columns.find(file, rows[0].cells, options).image
    names = [cell for row in rows[1:20] for cell in row.cells[column : column + 1]]
    return any(map(_is_image, names)) or _best_guess(file, names) is not None


def _rows(file: Path, options: ReadOptions) -> list[Row]:
    """Return the rows of `file` under a header. Bare columns of paths and labels are given one."""

    def is_bare(cells: list[str]) -> bool:
        return len(cells) == 2 and _is_image(cells[0])

    rows = read_sheet(file, lambda cells: Columns.fit(cells, options))
    if not rows and (rows := read_sheet(file, lambda cells: len(cells) > 1)):
        return [Row(0, ["path", "label"]), *rows] if is_bare(rows[0].cells) else []
    return rows


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _examples(
    file: Path, rows: list[Row], split: str | None, options: ReadOptions
) -> Iterator[Example]:
    header = rows[0].cells
    columns = Columns.find(file, header, options)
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
        yield Example(
            name.replace("\\", "/"), clean_label(label), split_called(word) or split, group
        )


def _find_images(sheet: Path, names: Sequence[str]) -> list[str]:
    """Return the file of each image that a sheet names, with or without folder and suffix."""
    to_path = _best_guess(sheet, names)
    if to_path is None and names:
        raise UserError(
            f"the images of {sheet} are not there: '{names[0]}' was looked for in {sheet.parent}, "
            "and in any folder inside it that is named for images or for the split"
        )
    return list(map(to_path or str, names))


def _best_guess(sheet: Path, names: Sequence[str]) -> Callable[[str], str] | None:
    """Return a map from names to paths, by the first folder and suffix that fit a sample best."""
    split = split_within(sheet.stem)
    beside = [
        folder
        for folder in subfolders(sheet.parent)
        if folder.name == sheet.stem
        or split_within(folder.name) == (split or "train")
        or folder.name.lower() in ("images", "image", "imgs", "img", "photos")
    ]
    guesses = [partial(_path, *guess) for guess in product([sheet.parent, *beside], _ENDINGS)]
    sample = names[:: len(names) // _SAMPLED_NAMES + 1]
    hits = [sum(map(os.path.isfile, map(guess, sample))) for guess in guesses]
    return guesses[hits.index(max(hits))] if any(hits) else None


def _path(folder: Path, suffix: str, name: str) -> str:
    """Return a name's path. macOS writes an accent as a character of its own, and others do not."""
    path = os.path.join(folder, name + suffix)  # noqa: PTH118 (as in `walk`)
    if name.isascii():
        return path
    forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next(filter(os.path.isfile, (str(folder / (form + suffix)) for form in forms)), path)
