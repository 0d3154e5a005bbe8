"""The table that every format of classes becomes, and how the rows of a file get into it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tunekit.data.files import natural_order
from tunekit.data.formats.classes.columns import Columns
from tunekit.data.formats.classes.labels import Label, read_labels
from tunekit.data.formats.reader import ReadOptions
from tunekit.data.formats.tables import (
    Cell,
    position,
)

_FEW_UNFLAGGED = 0.1
_FEWEST_PLACEHOLDERS = 5
_RATER_HEADINGS = ("annotator", "annotatorid", "worker", "workerid", "rater", "raterid", "labeler")


class Example(NamedTuple):
    """One row of the table. The label is empty text for an image that has none."""

    name: str
    label: Label
    split: str | None = None
    group: str | None = None


class Part(NamedTuple):
    """One of the files that list a data set's images."""

    columns: Columns
    split: str | None
    """The split of the rows that name none."""
    names: Sequence[str]
    images: Sequence[Hashable]
    """A key for each row, which the rows of one image share."""


def to_table(
    examples: Iterable[Example], class_order: Sequence[str] = (), are_tags: bool = False
) -> pa.Table:
    """Return the table of `examples`.

    With `are_tags` its `label` is a list of names, and null for no label. Otherwise it is a
    dictionary of the classes, of which those in `class_order` come first, and the others by name.
    """
    types = dict.fromkeys(Example._fields, pa.string())
    if are_tags:
        types["label"] = pa.list_(pa.string())
    schema = pa.schema(types)
    rest = map(_null_if_unlabelled, examples) if are_tags else iter(examples)
    chunks = iter(lambda: list(islice(rest, 512)), [])
    batches = (pa.record_batch(list(zip(*chunk, strict=True)), schema) for chunk in chunks)
    table = pa.Table.from_batches(batches, schema).combine_chunks()
    label = table["label"]
    if not are_tags:
        present = set(label.unique().to_pylist())
        ordered = dict.fromkeys([*class_order, *sorted(present, key=natural_order)])
        classes = pa.array([name for name in ordered if name in present], pa.string())
        codes = pc.index_in(label, classes).combine_chunks().cast(pa.int64())
        label = pa.DictionaryArray.from_arrays(codes, classes)
    return table.drop_columns("label").append_column("label", label)


def has_tags(examples: Iterable[Example]) -> bool:
    """Whether the labels of `examples` are lists of tags."""
    return any(isinstance(example.label, tuple) for example in examples)


def read_examples(
    parts: Sequence[Part], options: ReadOptions, folders: Sequence[str] = ()
) -> tuple[dict[int, Example], list[str]]:
    """Return the examples by their row, which counts through all `parts`, and notes.

    The rows of a part without labels are left out. `folders` is as for `Columns.with_labels`.
    """
    lead = next((part for part in parts if part.split in ("train", None)), parts[0])
    if options.labels == "auto" and not options.label_column:
        lead.columns.refuse_shapes(lead.images)
    first, notes = lead.columns.with_labels(folders)
    rows, cells, images = list[tuple[int, Example]](), list[Cell](), list[Hashable]()
    start = 0
    for part in parts:
        if columns := first if part is lead else part.columns.like(first):
            own, more = columns.labels()
            examples = list(_unlabelled_examples(part))
            rows += enumerate(examples, start)
            images += zip(part.images, (example.split for example in examples), strict=True)
            cells += own
            notes += more
        else:
            notes.append(f"Passed over, as it has no labels: {part.columns.table.file.name}")
        start += len(part.names)
    if options.labels == "auto" and position(first.table.header, None, _RATER_HEADINGS) is not None:
        images = list(range(len(rows)))  # An image's rows are opinions, and not tags.
    if len(first.flags) > 1 and options.labels != "tags":
        notes += _settle_one_hot(cells, options.labels == "classes")
    labels, more = read_labels(cells, images, first.heading, options.labels)
    found = {rows[n][0]: rows[n][1]._replace(label=label) for n, label in labels.items()}
    if options.labels != "classes":
        more += _drop_placeholders(found)
    return found, notes + more


def _drop_placeholders(examples: dict[int, Example]) -> list[str]:
    """Take the labels off a test split that has only one, as a competition's form does."""
    tested = {row: each for row, each in examples.items() if each.split == "test"}
    labels = {example.label for example in tested.values()}
    if not _FEWEST_PLACEHOLDERS <= len(tested) < len(examples) or len(labels) > 1 or "" in labels:
        return []
    examples |= {row: example._replace(label="") for row, example in tested.items()}
    note = f"All {len(tested):,} test images have the same label, which is taken for a placeholder"
    is_class = isinstance(labels.pop(), str)
    return [f"{note}. If it is their class, add data.labels=classes" if is_class else note]


def _settle_one_hot(cells: list[Cell], are_classes: bool) -> list[str]:
    """Decide on rows without a flag where no row has two: a few lack a label, and many a tag."""
    empty = [row for row, cell in enumerate(cells) if cell == ()]
    if not empty or any(len(cell or ()) > 1 for cell in cells):
        return []
    said = f"No image has two flags, and some have none ({len(empty):,}), so those have no"
    if not are_classes and len(empty) > _FEW_UNFLAGGED * len(cells):
        return [f"{said} tag. If they have no label, add data.labels=classes"]
    for row in empty:
        cells[row] = None
    return [f"{said} label. If they show none of the tags, add data.labels=tags"]


def _null_if_unlabelled(example: Example) -> tuple[Cell, ...]:
    name, label, split, group = example
    return name, None if label == "" else label, split, group


def _unlabelled_examples(part: Part) -> Iterator[Example]:
    columns, table = part.columns, part.columns.table
    blank = [None] * len(part.names)
    splits = columns.splits(len(blank))
    groups = blank if columns.group is None else table.texts(columns.group)
    for name, split, group in zip(part.names, splits, groups, strict=True):
        yield Example(name, "", split or part.split, group or None)
