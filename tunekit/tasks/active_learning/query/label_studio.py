"""A batch as Label Studio tasks, and the labels in what Label Studio exports as JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from tunekit.data.files import read_text
from tunekit.errors import UserError
from tunekit.tasks.active_learning.query import Item
from tunekit.tasks.active_learning.query.spreadsheet import path_cell


def write_tasks(file: Path, items: Sequence[Item], root: Path) -> None:
    """Label Studio serves the images from below `root`."""
    tasks = [_task(rank, item, root) for rank, item in enumerate(items, 1)]
    file.write_text(json.dumps(tasks, indent=1), encoding="utf-8")


def write_config(file: Path, classes: Sequence[str]) -> None:
    """Until there are classes to choose from, labels are typed."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    kind = "Choices" if len(classes) > 1 else "TextArea"
    control = ElementTree.SubElement(view, kind, name="label", toName="image")
    for name in classes if kind == "Choices" else []:
        ElementTree.SubElement(control, "Choice", value=name)
    ElementTree.indent(view)
    ElementTree.ElementTree(view).write(file, encoding="unicode")


def read_answers(file: Path) -> Iterator[tuple[str, str]]:
    """Each path with each label that an annotation gives it. Predictions are no labels."""
    try:
        for task in json.loads(read_text(file)):
            if "data" not in task:  # The format JSON-MIN.
                yield task["path"], task.get("label", "").strip()
            for annotation in task.get("annotations", []):
                for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                    for label in result["value"].get("choices") or result["value"]["text"]:
                        yield task["data"]["path"], label.strip()
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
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
