"""Read JSON, JSON Lines and plain lists of images as tables."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tunekit.data.files import numbered_lines, printable, read_json, read_text, starts_with_keys
from tunekit.data.formats.classes.labels import as_cell
from tunekit.data.formats.classes.listed_images import is_image_name
from tunekit.data.formats.tables import Cell, Table
from tunekit.data.sheets import Row
from tunekit.errors import UserError

_MOST_KEYS = 1000
_AFTER_SUFFIX = re.compile(r"\.[A-Za-z]{3,5}(\s+)")
_NUMBER = re.compile(r"-?[\d.]+")
_BOX = re.compile(r"([\d.]+,){4}\d+( |$)")


def json_lines_table(file: Path) -> Table:
    """Return the table in a file that has a JSON object on each line."""
    records: dict[int, dict[str, Cell]] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(file)), 1):
        try:
            if line.strip():
                records[number] = _cells(json.loads(line))
        except (AttributeError, RecursionError, ValueError):
            raise UserError(f"{file}:{number}: each line should be one JSON object") from None
    lines = list(records)
    return _table(file, list(records.values()), lambda row: f"{file}:{lines[row]}")


def json_table(file: Path, heading: str) -> Table | None:
    """Return the table in a JSON file, or None if it has another shape, as one of boxes does.

    It may be a list of objects, Label Studio's tasks, or an object with a key for each image or
    for each class. Labels that have no key of their own get `heading`.
    """
    if starts_with_keys(file, "images"):  # COCO's files can be very large.
        return None
    content = read_json(file)
    records = list(_keyed(content, heading)) if isinstance(content, dict) else content
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        return None
    if all("data" in record and "annotations" in record for record in records):
        records = [_chosen(file, number, task) for number, task in enumerate(records, 1)]
        if not any(record["label"] for record in records):
            return None
    if not all(_is_flat(value) for record in records for value in record.values()):
        return None
    return _table(file, list(map(_cells, records)), lambda row: f"{file}, entry {row + 1}")


def text_table(file: Path, heading: str) -> Table | None:
    """Return the lines of an image, spaces and its labels as a table, or None for other text.

    Several numbers on every line are a column each. The first line may be a header.
    """
    rows = [Row(number, _image_and_rest(line)) for number, line in numbered_lines(file)]
    header = rows.pop(0).cells[0].split() if rows and len(rows[0].cells) == 1 else []
    if not rows or len(rows[0].cells) == 1 or any(map(is_image_name, header)):
        return None
    if is_image_name(rows[0].cells[1]) or _BOX.match(rows[0].cells[1]):
        return None
    fields = [row.cells[-1].split() for row in rows]
    width = len(fields[0])
    are_numbers = all(_NUMBER.fullmatch(field) for field in fields[0])
    if width > 1 and (are_numbers or len(header) == width + 1) and {*map(len, fields)} == {width}:
        rows = [Row(row.line, [row.cells[0], *own]) for row, own in zip(rows, fields, strict=True)]
        made_up = ["path", *(f"column {n + 2}" for n in range(width))]
    else:
        made_up = ["path", heading]
    return Table.of_rows(file, [Row(0, header if len(header) == len(made_up) else made_up), *rows])


def _image_and_rest(line: str) -> list[str]:
    """Part a line after the suffix of an image, whose path may have spaces too."""
    for gap in _AFTER_SUFFIX.finditer(line):
        if is_image_name(gap[0].rstrip()):
            return [line[: gap.start(1)], line[gap.end() :]]
    return [line]


def _keyed(content: dict[str, Any], heading: str) -> Iterator[dict[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield {"path": key, **value}
        elif isinstance(value, list) and value and is_image_name(str(value[0])):
            yield from ({"path": image, heading: key} for image in value)
        else:
            yield {"path": key, heading: value}


def _chosen(file: Path, number: int, task: dict[str, Any]) -> dict[str, Any]:
    """Return a task of Label Studio as a row, with the choices for the image as a whole."""
    try:
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        done.sort(key=lambda each: bool(each.get("ground_truth")))
        whole = (
            each for last in done[-1:] for each in last["result"] if "original_width" not in each
        )
        choices = [choice for each in whole for choice in each["value"].get("choices", [])]
        return {**task["data"], "label": choices or None}
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{file}, entry {number}: not a task as Label Studio exports it") from None


def _is_flat(value: Any) -> bool:
    if isinstance(value, dict):
        return list(value) == ["choices"]
    return not isinstance(value, list) or not any(isinstance(item, dict | list) for item in value)


def _cells(record: dict[str, Any]) -> dict[str, Cell]:
    return {key: as_cell(value) for key, value in record.items()}


def _table(file: Path, records: Sequence[dict[str, Cell]], place: Callable[[int], str]) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) > _MOST_KEYS:
        raise UserError(f"{file} has {len(keys):,} different keys, and the limit is {_MOST_KEYS:,}")
    header = list(map(printable, keys))
    return Table(file, header, lambda column: [each.get(keys[column]) for each in records], place)
