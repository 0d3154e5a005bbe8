"""Find the columns of a table that have the images, the labels, and any boxes or masks."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from tunekit.data.files import some, split_called
from tunekit.data.formats.classes.labels import (
    UNLABELLED,
    are_measurements,
    as_cell,
    as_whole,
    clean_label,
)
from tunekit.data.formats.reader import ReadOptions
from tunekit.data.formats.tables import (
    IMAGE_HEADINGS,
    RLE_HEADINGS,
    Cell,
    Table,
    box_columns,
    position,
)
from tunekit.data.sheets import SPLIT_HEADINGS, heading_words, plain_heading
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean

# These are in order of preference, as `plain_heading` gives them.
_SURE_HEADINGS = (
    *("label", "class", "classname", "category", "target", "labels", "classlabel", "species"),
)
"""A column with one of these headings has the labels, whatever folders the images lie in."""
LABEL_HEADINGS = (*_SURE_HEADINGS, "labelname", "classid", "tags", "tag", "choice")
_SPLIT_FLAG = re.compile(r"is(val|valid|validation|train|training|test)(set|image|img)?")
_BOOKKEEPING = re.compile(rf"(unnamed\d*|index|k?fold|{_SPLIT_FLAG.pattern})?")
_ABOUT_FILES = re.compile(
    r"id|width|height|(file)?size|bytes|channels|format|extension|mode|hash|md5|sha\d*|url|link|"
    r"path|folder|dir|directory|batch|site|hospital|patient|author|photographer|creator|owner|"
    r"credit|licen[cs]e|copyright|source|date|time|timestamp|camera|annotator|notes?|comments?|"
    r"caption|description|title|latitude|longitude"
)
"""The last words of headings that describe a file or its origin, and not what it shows."""
_ABOUT_PEOPLE = {"sex", "gender"}
"""Such a column may hold 0 and 1, but is seldom one of the tags."""
_FEW_REPEATS = 0.99
"""If a table has fewer different images for each row, it has a row for each object."""
_FEW_EQUAL = 0.02
"""If more rows have one name in two columns, those are opinions or levels, and no tags."""
_YES = {"1", "true", "yes", "y", "x"}
_NO = {"0", "false", "no", "n", "", "-1"}


@dataclass(frozen=True)
class Columns:
    """The positions of the columns that matter in a table."""

    table: Table
    image: int
    split: int | None
    group: int | None
    label: int | None = None
    flags: tuple[int, ...] = ()
    """In place of `label`, a column for each class or tag."""
    further: tuple[int, ...] = ()
    """Columns such as `label2`, which name more tags than `label` does."""

    @classmethod
    def find(cls, table: Table, options: ReadOptions, image: int | None = None) -> "Columns":
        """Find the columns by their headings. Raises `UserError` if one is asked for and missing.

        `image` is the column of images, if its content has shown it.
        """
        header, asked = table.header, options.label_column
        if image is None or options.image_column:
            image = _asked(table, "image_column", options.image_column, IMAGE_HEADINGS)
        if image is None:
            held = f"{table.file} has the columns {', '.join(header[:20])}"
            raise UserError(f"{held}; name the right one with data.image_column=NAME")
        group = _asked(table, "group", options.group, ["group"])
        columns = cls(table, image, position(header, None, SPLIT_HEADINGS), group)
        if isinstance(asked, list):
            found = (_asked(table, "label_column", name, ()) for name in asked)
            columns = columns._with_several([column for column in found if column is not None])
        else:
            columns = replace(columns, label=_asked(table, "label_column", asked, LABEL_HEADINGS))
        if not asked and options.labels != "classes":
            columns = columns._with_numbered_tags(options.labels == "tags")
        if columns.split is None:
            taken = image, group, columns.label, *columns.further, *columns.flags
            others = (column for column in range(len(header)) if column not in taken)
            columns = replace(columns, split=next(filter(table.names_splits, others), None))
        return columns

    @property
    def heading(self) -> str:
        """The heading of the column of labels, or of the first column of flags."""
        return self.table.header[self.flags[0] if self.label is None else self.label]

    def candidates(self, measured: bool = False) -> list[int]:
        """Return the columns that could hold labels: flags, and those whose values repeat.

        With `measured`, those of measurements count too.
        """
        boxes = box_columns(self.table.header)
        others = [column for column in self._others() if not boxes or column not in boxes[1]]
        return [n for n in others if self._has_flags(n) or self._may_be_target(n, measured)]

    def with_labels(self, folders: Sequence[str] = ()) -> tuple["Columns", list[str]]:
        """Return these with the columns of labels, and a note. Raises `UserError` if unclear.

        Nothing is guessed if the images lie in `folders` whose names may be the classes.
        """
        folders = folders if len(folders) > 1 else ()
        if self.further:
            headings = [self.heading, *(self.table.header[column] for column in self.further)]
            return self, [f"The tags are in the columns {some(headings)}"]
        if self.flags or (self.label is not None and not folders):
            return self, []
        candidates, others = self.candidates(measured=True), self._others()
        flags = tuple(column for column in candidates if self._has_flags(column))
        headings = [self.table.header[flag] for flag in flags]
        describes_people = not _ABOUT_PEOPLE.isdisjoint(map(plain_heading, headings))
        if not folders and not describes_people and len(flags) == len(candidates) > 1:
            return replace(self, flags=flags), [f"The labels are in the columns {some(headings)}"]
        if not folders and len(others) == len(candidates) == 1:
            sole = replace(self, label=others[0])
            return sole, [f"The labels are in the column '{sole.heading}'"]
        raise UserError(self._which_column(candidates or others, folders))

    def like(self, first: "Columns") -> "Columns | None":
        """Return these with the labels where another split's table has them, if this has any."""
        if first.further:
            headings = [first.heading, *(first.table.header[column] for column in first.further)]
            found = [position(self.table.header, heading, ()) for heading in headings]
            own = [column for column in found if column is not None]
            return replace(self, label=own[0], further=tuple(own[1:]), flags=()) if own else None
        if self.flags or self.label is not None:
            return replace(self, further=())
        if first.flags:  # Roboflow gives a split only the columns of the classes that it has.
            flags = tuple(filter(self._has_flags, self._others()))
            return replace(self, flags=flags) if flags else None
        label = position(self.table.header, first.heading, ())
        return None if label is None else replace(self, label=label)

    def labels(self) -> tuple[Sequence[Cell], list[str]]:
        """Return each row's cell for a label, or its flags as a list of names, and any notes."""
        if self.label is not None and self.further:
            rows = zip(*map(self.table.texts, (self.label, *self.further)), strict=True)
            return [as_cell(list(row)) for row in rows], []
        if self.label is not None:
            return self.table.cells(self.label), []
        names = [clean_label(name := self.table.header[flag]) or name for flag in self.flags]
        columns = [self._flags(column) for column in self.flags]
        found = set().union(*columns)
        unknown = {"", "-1"} if "0" in found else set()
        labels: list[Cell] = []
        for row in zip(*columns, strict=True):
            tags = tuple(compress(names, map(_YES.__contains__, row)))
            is_unlabelled = len(tags) == 1 and tags[0].lower() in UNLABELLED
            labels.append(None if is_unlabelled or unknown.issuperset(row) else tags)
        note = f"-1 among the flags of {self.table.file.name} is taken as 0, or alone as no label"
        return labels, [note] if {"0", "-1"} <= found else []

    def splits(self, rows: int) -> list[str | None]:
        """Return the split of each of the `rows`, from a column of splits or from `is_valid`."""
        if self.split is not None:
            return self.table.splits(self.split)
        splits: list[str | None] = [None] * rows
        for column, heading in enumerate(self.table.header):
            named = _SPLIT_FLAG.fullmatch(plain_heading(heading))
            if not named or column in (self.label, *self.flags) or not self._has_flags(column):
                continue
            split, flags = split_called(named[1]), self._flags(column)
            held_out = [
                row for row, flag in enumerate(flags) if (flag in _YES) != (split == "train")
            ]
            if split != "val" or 2 * len(held_out) <= rows:  # Most rows are valid in another sense.
                for row in held_out:
                    splits[row] = splits[row] or "test" if split == "train" else split
        return splits

    def refuse_shapes(self, images: Sequence[Hashable]) -> None:
        """Raise `UserError` if the table is one of masks or boxes.

        `images` has a key for each row. An image with a class and one box can be classified too.
        """
        table, header = self.table, self.table.header
        runs = position(header, None, RLE_HEADINGS)
        mask = position(header, None, ("mask", "maskpath", "maskfile", "maskname", "masks"))
        has_several_rows = len(set(images)) < _FEW_REPEATS * len(images)
        lacks_class = self.label is None and not self.flags
        has_runs = runs is not None and any(re.match(r"\d+ \d+", t) for t in table.texts(runs))
        has_masks = mask is not None and lacks_class and not self._may_be_target(mask)
        has_boxes = box_columns(header) or position(header, None, ("objects", "boxes", "bboxes"))
        if has_runs or has_masks:
            shapes, task = "run-length encoded masks" if has_runs else "masks", "segmentation"
        elif has_boxes and (has_several_rows or (lacks_class and not self.candidates())):
            shapes, task = "boxes", "detection"
        else:
            return
        raise UserError(
            f"{table.file} holds {shapes}, which are for the task {task}. To learn only which "
            "classes each image has, add data.labels=tags"
        )

    def _with_several(self, columns: list[int]) -> "Columns":
        """Return these with `columns` as flags, or if none has any, as columns that name tags."""
        cells = {_as_flag(text) for column in columns for text in set(self.table.texts(column))}
        if len(columns) < 2 or cells <= _YES | _NO or any(map(self._has_flags, columns)):
            return replace(self, flags=tuple(columns))
        return replace(self, label=columns[0], further=tuple(columns[1:]))

    def _with_numbered_tags(self, are_tags: bool) -> "Columns":
        """Return these with columns such as `label`, `label2` and `label3`, if they name tags."""
        stems = [plain_heading(heading).rstrip("0123456789") for heading in self.table.header]
        wanted = LABEL_HEADINGS if self.label is None else [stems[self.label]]
        stem = next((stem for stem in wanted if stems.count(stem) > 1), None)
        found = self._with_several([n for n, each in enumerate(stems) if each == stem])
        if found.label is None or not found.further:
            return self
        first, second = (self.table.texts(column) for column in (found.label, found.further[0]))
        equal = sum(one == other != "" for one, other in zip(first, second, strict=True))
        are_alike = any(second) and ("" in second or not set(first).isdisjoint(second))
        return found if are_tags or (are_alike and equal <= _FEW_EQUAL * len(first)) else self

    def _others(self) -> list[int]:
        taken = self.image, self.split, self.group
        named = enumerate(map(plain_heading, self.table.header))
        return [n for n, name in named if n not in taken and not _BOOKKEEPING.fullmatch(name)]

    def _may_be_target(self, column: int, measured: bool = False) -> bool:
        heading, texts = self.table.header[column], self.table.texts(column)
        words, different = heading_words(heading), set(texts)
        is_called_label = not set(words).isdisjoint(LABEL_HEADINGS)
        if not is_called_label and _ABOUT_FILES.fullmatch(words[-1]):
            return False
        has_lists = any(isinstance(cell, tuple) for cell in self.table.cells(column))
        repeats = 1 < len(different) <= max(3, 0.75 * len(texts)) or has_lists or is_called_label
        return measured if are_measurements(different - {""}, len(texts), heading) else repeats

    def _has_flags(self, column: int) -> bool:
        """Whether a column says yes or no. A stray cell is left for `_flags` to point out."""
        counts = Counter(self.table.texts(column))
        flags = {text: _as_flag(text) for text in counts}
        strays = sum(counts[text] for text, flag in flags.items() if flag not in _YES | _NO)
        return any(flags.values()) and strays <= min(2, counts.total() // 10)

    def _flags(self, column: int) -> list[str]:
        texts = self.table.texts(column)
        flags = {text: _as_flag(text) for text in dict.fromkeys(texts)}
        if wrong := next((text for text, flag in flags.items() if flag not in _YES | _NO), None):
            place, heading = self.table.place(texts.index(wrong)), self.table.header[column]
            raise UserError(f"{place}: '{wrong[:40]}' in the column '{heading}' should be 0 or 1")
        return [flags[text] for text in texts]

    def _which_column(self, columns: list[int], folders: Sequence[str]) -> str:
        table = self.table
        if not columns:
            return f"{table.file} lists images, but has no column of labels"
        message = (
            f"{table.file} lists the images, but it is not clear which column has their labels. "
            "Name it with data.label_column=NAME, or columns of flags with data.label_column=[A,B]"
        )
        if folders:
            message += f". If the folders ({some([*folders], 3)}) are the classes, add "
            message += "data.format=folders"
        lines = []
        for column in columns[:20]:
            examples = some(list(dict.fromkeys(filter(None, table.texts(column)))), 3)
            lines.append(f"\n  {table.header[column]}: {examples[:80]}")
        return f"{message}. The candidates are:{''.join(lines)}"


def has_usual_columns(header: Sequence[str], options: ReadOptions) -> bool:
    """Whether the headings alone leave no doubt about the columns of images and of labels."""
    asked = options.label_column
    label = position(
        header, "".join(asked[:1]) if isinstance(asked, list) else asked, _SURE_HEADINGS
    )
    return None not in (position(header, options.image_column, IMAGE_HEADINGS), label)


def _asked(table: Table, key: str, asked: str | None, usual: Sequence[str]) -> int | None:
    file, header = table.file, table.header
    column = position(header, asked, usual)
    if column is None and asked:
        raise UserError(f"data.{key}: {file} has no column '{asked}'{did_you_mean(asked, header)}")
    if column is not None and header.count(header[column]) > 1:
        raise UserError(f"{file} has more than one column called '{header[column]}'")
    return column


def _as_flag(cell: str) -> str:
    return as_whole(clean_label(cell)).lower()
