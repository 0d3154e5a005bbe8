"""Read a CSV, JSON or text file of images and their labels, or one for each split."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import islice, product
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import shown, some, split_called, subfolders, walk
from tunekit.data.formats.classes.examples import Example, has_tags, read_examples, to_table
from tunekit.data.formats.classes.folder_layout import class_folders
from tunekit.data.formats.classes.sheets import JSON_LINES, OTHER_SUFFIXES, Sheet, SheetOpener
from tunekit.data.formats.classes.unread import (
    WORKBOOK_SUFFIXES,
    is_called_labels,
    may_overrule,
    refuse_file_for_each_band,
)
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import CLASSES, Reader
from tunekit.data.formats.tree import folder_of
from tunekit.data.sheets import SHEET_SUFFIXES, TITLE_ROWS, read_rows
from tunekit.errors import UserError

_SUFFIXES = (*SHEET_SUFFIXES, *JSON_LINES)
_PLACES = ("top", "splits", "below")
_MOST_IN_A_FOLDER = 20
"""A folder further down with more tables than this has one for each image."""
_PREDICTIONS = re.compile(r"(?i)predict|(?<![a-z])(pred|result|output)s?(?![a-z])")
_REMEDY = "add data.format=folders to go by the folders, or data.format=csv to go by the list"


class CsvReader(Reader):
    """Reads a CSV, JSON or text file of images and their labels, or one for each split."""

    name = "csv"
    description = "a CSV or JSONL file of paths and labels"
    kinds = (CLASSES,)
    priority = -1  # Parquet data sets often have a CSV beside them.

    def find(self) -> list[str]:
        return [str(sheet.table.file) for sheet in self._sheets]

    def near_miss(self) -> str | None:
        if not self.request.path.is_dir():
            return None
        if workbook := next(walk(self.request.path, WORKBOOK_SUFFIXES, depth=1), None):
            return f"If {workbook} has the labels, save them as 'CSV UTF-8'"
        files = list(self._files_in("top"))
        return self._opener.why_not(files[0]) if len(files) == 1 else None

    def read(self, found: list[str]) -> ImageListing:
        splits, notes = _choose(self.request.path, self._sheets)
        parts = [sheet.as_part(split) for sheet, split in splits.items()]
        paths = [path for sheet in splits for path in sheet.files]
        folders = sorted(set(map(self._class_of, paths)) - {""}) if self._may_be_folders() else []
        is_sure = all(sheet.is_usual for sheet in splits)
        listed, more = read_examples(parts, self.request.options, [] if is_sure else folders)
        kept = {n: e for n, e in listed.items() if e.label != "" or self.request.unlabelled}
        names = some([sheet.name for sheet in splits])
        if not kept:
            raise UserError(f"{some(found)} lists no labelled image")
        if blank := [example.name for row, example in listed.items() if row not in kept]:
            more.append(f"Passed over, as {names} gives them no label: {some(blank)}")
        examples, files = list(kept.values()), [paths[row] for row in kept]
        if self._may_be_folders():
            more += _against_folders(names, examples, files, folders)
        return ImageListing(
            table=to_table(examples, are_tags=has_tags(examples)),
            files=[*(sheet.table.file for sheet in splits), *files],
            images=lambda: files,
            notes=notes + more,
        )

    @cached_property
    def _sheets(self) -> list[Sheet]:
        """The tables of labels. Those with usual headings come first, and then the outermost."""
        path, options = self.request.path, self.request.options
        if not path.is_dir():
            if path.name.lower().endswith(_SUFFIXES) or options.format == self.name:
                return [self._opener.require(path)]
            sheet = self._opener.open(path) if path.suffix.lower() in OTHER_SUFFIXES else None
            return [sheet] if sheet else []
        sheets_in = cache(lambda place, suffixes: list(self._sheets_in(place, suffixes)))
        for suffixes, is_usual, place in product(
            (_SUFFIXES, OTHER_SUFFIXES), (True, False), _PLACES
        ):
            sheets = [sheet for sheet in sheets_in(place, suffixes) if sheet.is_usual == is_usual]
            has_training = any(sheet.split in (None, "train") for sheet in sheets)
            if has_training and not self._folders_have_labels(sheets, place):
                return sheets
        files = list(self._files_in("top"))
        is_meant = options.format == self.name or options.label_column or options.image_column
        if len(files) == 1 and (is_meant or (sheets_in("top", _SUFFIXES) and not self._classes)):
            return [self._opener.require(files[0])]
        if self._may_be_folders():
            tables = [*sheets_in("top", _SUFFIXES), *sheets_in("top", OTHER_SUFFIXES)]
            self._refuse_unread({sheet.table.file for sheet in tables})
        return []

    def _refuse_unread(self, tables: set[Path]) -> None:
        """Raise `UserError` if a file at the top, other than `tables`, seems to have the labels."""
        suffixes = (*_SUFFIXES, *OTHER_SUFFIXES, *WORKBOOK_SUFFIXES, ".xml")
        classes = sorted(set(self._classes.values()))
        for file in sorted(set(self._files_in("top", suffixes)) - tables):
            if classes and may_overrule(file, self.request.tree, classes):
                raise UserError(
                    f"{self._why_unread(file)}. If the folders ({shown(classes, 3)}) are the "
                    "classes, add data.format=folders"
                )
            if not classes and file.suffix.lower() in SHEET_SUFFIXES:
                names = {row.cells[0] for row in islice(read_rows(file), TITLE_ROWS)}
                refuse_file_for_each_band(file, self.request.tree, names)

    def _why_unread(self, file: Path) -> str:
        try:
            if file.suffix.lower() in (*_SUFFIXES, *OTHER_SUFFIXES):
                self._opener.open(file)
        except UserError as error:
            return str(error)
        return (
            f"{file} seems to have the labels, but tunekit cannot read it as a table. Save them as "
            "'CSV UTF-8', with a column of images and a column of labels"
        )

    @cached_property
    def _opener(self) -> SheetOpener:
        return SheetOpener(self.request)

    @cached_property
    def _classes(self) -> dict[str, str]:
        """The name of each folder that may be a class, by its path."""
        return {str(folder): folder.name for folder in class_folders(self.request.path)}

    def _files_in(self, place: str, suffixes: tuple[str, ...] = _SUFFIXES) -> Iterator[Path]:
        root = self.request.path
        splits = [inner for inner in subfolders(root) if split_called(inner.name)]
        if place != "below":
            for folder in [root] if place == "top" else splits:
                files = list(map(Path, walk(folder, suffixes, depth=0)))
                is_crowded = suffixes != _SUFFIXES and len(files) > _MOST_IN_A_FOLDER
                yield from filter(is_called_labels, files) if is_crowded else files
            return
        files = list(map(Path, walk(root, suffixes, depth=1 if self._classes else 3)))
        counts = Counter(file.parent for file in files)
        for file in files:
            is_new = file.parent not in (root, *splits) and counts[file.parent] <= _MOST_IN_A_FOLDER
            is_likely = suffixes == _SUFFIXES or is_called_labels(file)
            if is_new and is_likely and not _PREDICTIONS.search(str(file.relative_to(root))):
                yield file

    def _sheets_in(self, place: str, suffixes: tuple[str, ...]) -> Iterator[Sheet]:
        for file in self._files_in(place, suffixes):
            try:
                if (sheet := self._opener.open(file)) and not sheet.is_to_predict():
                    yield sheet
            except UserError:
                is_likely = place != "below" and file.suffix.lower() in SHEET_SUFFIXES
                if is_likely or not self._classes:
                    raise

    def _may_be_folders(self) -> bool:
        """Whether the spec leaves it open if the labels are in a table or are folders' names."""
        options = self.request.options
        return self.request.path.is_dir() and options.format == "auto" and not options.label_column

    def _class_of(self, path: str) -> str:
        while (path := folder_of(path)) and path not in self._classes:
            pass
        return self._classes.get(path, "")

    def _folders_have_labels(self, sheets: list[Sheet], place: str) -> bool:
        """Whether class folders hold the labels, and the tables only repeat or describe them."""
        is_near = place != "below"
        if not self._may_be_folders() or (is_near and all(map(Sheet.is_plain, sheets))):
            return False
        if not self._classes:
            return False
        # Numbers can match images by chance, and tables further down can be anything.
        is_sure = is_near and all(s.is_usual and not "".join(s.names).isdecimal() for s in sheets)
        try:
            listed = {path for sheet in sheets for path in sheet.files}
        except UserError:
            return not is_sure
        held = sum(1 for folder in self._classes for _ in walk(folder, IMAGE_SUFFIXES))
        if not is_sure and 2 * len(listed) < held:
            return True
        adds_splits = any(sheet.split or sheet.columns.split is not None for sheet in sheets)
        if is_sure and adds_splits and str(self.request.path) in map(folder_of, self._classes):
            return False
        mirrors = (_mirrors(sheet, list(map(self._class_of, sheet.files))) for sheet in sheets)
        return any(map(self._class_of, listed)) and all(mirrors)


def _choose(path: Path, sheets: list[Sheet]) -> tuple[dict[Sheet, str | None], list[str]]:
    """Return the tables to read, each with its split, and a note on the others."""
    if len(sheets) == 1:
        return {sheets[0]: None}, []
    names, splits = [sheet.name for sheet in sheets], [sheet.split for sheet in sheets]
    exact = [split_called(folder_of(name) or Path(name).stem) for name in names]
    for named in [splits, exact] if all(splits) else [exact]:
        given = {sheet: split for sheet, split in zip(sheets, named, strict=True) if split}
        if "train" in named and len(set(given.values())) == len(given):
            others = some([sheet.name for sheet in sheets if sheet not in given])
            return {**given}, [f"Passed over, as they name no split: {others}"] if others else []
    if len(set(map(folder_of, names))) == len(names):  # Each folder of images has its own table.
        files = [set(sheet.files) for sheet in sheets]
        if sum(map(len, files)) == len(set().union(*files)):
            return dict(zip(sheets, splits, strict=True)), []
    if all(map(partial(Sheet.says_the_same, sheets[0]), sheets[1:])):
        return {sheets[0]: None}, [f"Passed over, as they repeat {names[0]}: {some(names[1:])}"]
    for sheet in sheets:
        sheet.columns.refuse_shapes(sheet.names)
    raise UserError(
        f"{path} has several lists of labels ({some(names)}); "
        "give one as the data, or call them train.csv, val.csv and test.csv"
    )


def _mirrors(sheet: Sheet, folders: list[str]) -> bool:
    """Whether a table has no labels, or ones that part its images just as their `folders` do."""
    label = sheet.columns.label
    candidates = [label] if sheet.is_usual and label is not None else sheet.columns.candidates()
    columns = list(map(sheet.table.cells, candidates))
    for cells in [*columns, list(zip(*columns, strict=True))]:
        pairs = {pair for pair in zip(cells, folders, strict=False) if pair[1]}
        if len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs}):
            return True
    return False


def _against_folders(
    sheets: str, examples: list[Example], files: list[str], classes: list[str]
) -> list[str]:
    """Compare a list with the class folders, as it may be predictions, or have only some images."""
    parents = [os.path.dirname(file) for file in files]  # noqa: PTH120 (as in `walk`)
    names = {parent: Path(parent).name for parent in set(parents)}
    if len(set(names.values()) & {example.label for example in examples}) < 2:
        note = (
            f"The labels are those in {sheets}, and not the folders ({some(classes, 3)}). "
            "Add data.format=folders to go by the folders"
        )
        return [note] if len(classes) > 1 else []
    pairs = zip(examples, parents, strict=True)
    if differing := [e.name for e, parent in pairs if e.label not in ("", names[parent])]:
        problem = f"{sheets} and the class folders disagree on {some(differing)}"
        if _PREDICTIONS.search(sheets):
            raise UserError(f"{problem}; {_REMEDY}")
        return [f"{problem}. The list counts; add data.format=folders to go by the folders"]
    folders = filter(os.path.isdir, names)
    missing = sum(1 for folder in folders for _ in walk(folder, IMAGE_SUFFIXES, 0)) - len(files)
    return [f"{sheets} leaves out {missing:,} images; {_REMEDY}"] if missing > 0 else []
