"""Active learning in real use: from partly labelled images to the next batch to label."""

from dataclasses import dataclass
from pathlib import Path

NEW_CLASS = "new_class"
"""The field in Label Studio for a label that is none of the choices. It outranks them."""


@dataclass(frozen=True)
class PickedItem:
    """One image that a batch asks a label for."""

    name: str
    """The image's name, as the data lists it."""
    file: Path
    score: float | None
    prediction: str | None
    """The class that the model predicts. It is None until two classes have labels."""
    confidence: float | None


@dataclass(frozen=True)
class QueryResult:
    """A batch of images to label, and the files that it was written to."""

    items: list[PickedItem]
    """The images in the order of picking, so the first is the most wanted."""
    heuristic: str
    classes: list[str]
    labelled: int
    unlabelled: int
    """The number of images that no batch has asked for, including this one."""
    csv: Path
    sheet: Path
    label_studio: Path
    label_studio_config: Path
    document_root: Path
    """The folder that Label Studio's LOCAL_FILES_DOCUMENT_ROOT has to name."""
