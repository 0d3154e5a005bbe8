"""A batch as Label Studio tasks, and the labels in what Label Studio exports as JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from tunekit.data.files import printable, read_json
from tunekit.data.sheets import path_cell
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import NEW_CLASS, Item


def write_tasks(file: Path, items: Sequence[Item], root: Path) -> None:
    """Label Studio serves the images from below `root`."""
    tasks = [_task(rank, item, root) for rank, item in enumerate(items, 1)]
    file.write_text(json.dumps(tasks, indent=1), encoding="utf-8")


def write_config(file: Path, classes: Sequence[str]) -> None:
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


def read_answers(file: Path) -> Iterator[tuple[str, str]]:
    """Each path with each label that an annotation gives it. Predictions are no labels."""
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


def _task(rank: int, item: Item, root: Path) -> dict[str, Any]:
    image = f"/data/local-files/?d={quote(os.fsencode(item.file.relative_to(root)))}"
    task: dict[str, Any] = {"data": {"image": image, "path": path_cell(item.name), "rank": rank}}
    if item.prediction is not None:
        choice = {"from_name": "label", "to_name": "image", "type": "choices"}
        result = choice | {"value": {"choices": [item.prediction]}}
        task["predictions"] = [
            {"model_version": "tunekit", "score": item.confidence, "result": [result]}
        ]
    return task
