"""The files in which people label a batch: a CSV to fill in, and Label Studio's tasks."""

import csv
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from tunekit.data.files import printable, read_json
from tunekit.data.sheets import FORMULAS, path_cell, read_sheet, text_cell
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import NEW_CLASS, PickedItem


def write_sheet(file: Path, items: Sequence[PickedItem]) -> None:
    """Write the CSV to fill in. No cell of it is a formula.

    It has a byte-order mark, without which Excel would not take it for UTF-8.
    """
    with file.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.writer(stream)
        writer.writerow(["rank", "path", "label", "prediction", "confidence", "score"])
        for rank, item in enumerate(items, 1):
            prediction = text_cell(item.prediction or "")
            numbers = ("" if n is None else f"{n:.4g}" for n in (item.confidence, item.score))
            writer.writerow([rank, path_cell(item.name), "", prediction, *numbers])


def read_sheet_labels(file: Path) -> Iterator[tuple[str, str]]:
    """Yield each path of a filled-in CSV with what stands in its cell for a label."""
    rows = read_sheet(file, lambda cells: _is_header({cell.lower() for cell in cells}))
    if not rows:
        raise UserError(f"{file} should have the columns path and label")
    header = [cell.lower() for cell in rows[0].cells]
    for row in rows[1:]:
        if any(row.cells[len(header) :]) or any("\n" in cell for cell in row.cells[2:]):
            raise UserError(f"{file}:{row.line}: the row does not fit the header; check its quotes")
        cells = dict(zip(header, row.cells, strict=False))
        for label in _labels(cells.get(NEW_CLASS) or cells.get("label", "")):
            yield cells.get("path", ""), label


def _is_header(names: set[str]) -> bool:
    return "path" in names and not names.isdisjoint({"label", NEW_CLASS})


def _labels(cell: str) -> list[str]:
    with suppress(RecursionError, ValueError):
        if cell.startswith('["'):  # As Label Studio exports several entries.
            return list(map(printable, json.loads(cell)))
    is_quoted = cell.startswith("'") and cell[1:].startswith(FORMULAS)
    return [cell[1:] if is_quoted else cell]


def write_tasks(file: Path, items: Sequence[PickedItem], root: Path) -> None:
    """Write `items` as Label Studio's tasks. It serves the images from below `root`."""
    tasks = [_task(rank, item, root) for rank, item in enumerate(items, 1)]
    file.write_text(json.dumps(tasks, indent=1), encoding="utf-8")


def write_config(file: Path, classes: Sequence[str]) -> None:
    """Write Label Studio's labelling interface, with a choice of `classes`."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    if classes:
        choices = ElementTree.SubElement(view, "Choices", name="label", toName="image")
        choices.extend(ElementTree.Element("Choice", value=name) for name in classes)
    ElementTree.SubElement(
        view, "TextArea", name=NEW_CLASS, toName="image", placeholder="New class"
    )
    ElementTree.indent(view)
    ElementTree.ElementTree(view).write(file, encoding="unicode")


def read_label_studio_labels(file: Path) -> Iterator[tuple[str, str]]:
    """Yield each path of a JSON export with each annotated label. Predictions do not count."""
    try:
        for task in read_json(file):
            if "data" not in task:  # The format JSON-MIN.
                given = task.get(NEW_CLASS) or task.get("label", "")
                for label in given if isinstance(given, list) else [given]:
                    yield task["path"].strip(), printable(label.strip())
            for annotation in task.get("annotations", []):
                results = [] if annotation.get("was_cancelled") else annotation["result"]
                values = {
                    key: value for result in results for key, value in result["value"].items()
                }
                for label in (values.get("text") or values["choices"]) if values else []:
                    yield task["data"]["path"].strip(), printable(label.strip())
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{file} is not Label Studio's export of this batch") from None


def _task(rank: int, item: PickedItem, root: Path) -> dict[str, Any]:
    image = f"/data/local-files/?d={quote(os.fsencode(item.file.relative_to(root)))}"
    task: dict[str, Any] = {"data": {"image": image, "path": path_cell(item.name), "rank": rank}}
    if item.prediction is not None:
        choice = {"from_name": "label", "to_name": "image", "type": "choices"}
        result = choice | {"value": {"choices": [item.prediction]}}
        task["predictions"] = [
            {"model_version": "tunekit", "score": item.confidence, "result": [result]}
        ]
    return task
