"""A batch's folder: a list to fill in, a contact sheet, and tasks for Label Studio."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tunekit.data.decoding import decode, in_colour
from tunekit.tasks.active_learning.query import Item, history, label_studio
from tunekit.tasks.active_learning.query.spreadsheet import write_sheet
from tunekit.training.drawing import INK, contact_sheet

_TILE = 160
_FILES = {
    "csv": "labels.csv",
    "sheet": "sheet.png",
    "label_studio": "label-studio.json",
    "label_studio_config": "label-studio.xml",
}


def write_batch(
    batch: Path,
    items: Sequence[Item],
    classes: Sequence[str],
    root: Path,
) -> dict[str, Path]:
    """The folder appears whole or not at all, since its items count as asked for from then on.

    Returns its files, by their names in a `QueryResult`.
    """
    captions = [
        [
            (f"{rank}. {item.file.name}", INK),
            (f"{item.prediction}? ({item.confidence:.0%})" if item.prediction else "", "grey"),
        ]
        for rank, item in enumerate(items, 1)
    ]
    images = [in_colour(decode(item.file, _TILE, whole=True)[0]) for item in items]
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=batch.parent) as scratch:
        (draft := Path(scratch, batch.name)).mkdir()
        write_sheet(draft / _FILES["csv"], items)
        sheet = contact_sheet(
            f"To label: {batch.name}", images, captions, (_TILE, _TILE), columns=10
        )
        sheet.save(draft / _FILES["sheet"])
        label_studio.write_tasks(draft / _FILES["label_studio"], items, root)
        label_studio.write_config(draft / _FILES["label_studio_config"], classes)
        history.record(draft, items)
        draft.rename(batch)
    return {key: batch / name for key, name in _FILES.items()}
