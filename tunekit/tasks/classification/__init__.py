"""Image classification on any timm backbone."""

from tunekit.spec.references import Reference
from tunekit.tasks.classification.settings import SCHEMA
from tunekit.tasks.task import Task

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
)
