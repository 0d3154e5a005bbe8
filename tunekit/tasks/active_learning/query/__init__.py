"""Real use: from partly labelled images to the next batch to label."""

from dataclasses import dataclass
from pathlib import Path

NEW_CLASS = "new_class"
"""The field in Label Studio for a label that is none of the choices. It outranks them."""


@dataclass(frozen=True)
class Item:
    name: str
    """As the data lists it."""
    file: Path
    score: float | None
    prediction: str | None
    """None until two classes have labels."""
    confidence: float | None


@dataclass(frozen=True)
class QueryResult:
    items: list[Item]
    """The first is the most wanted."""
    heuristic: str
    classes: list[str]
    labelled: int
    unlabelled: int
    """Those that no batch has asked for, once this one has."""
    csv: Path
    sheet: Path
    label_studio: Path
    label_studio_config: Path
    document_root: Path
    """What Label Studio's LOCAL_FILES_DOCUMENT_ROOT has to be."""
