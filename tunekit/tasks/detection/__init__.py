"""Object detection: Faster R-CNN, FCOS and RetinaNet on any timm trunk."""

from tunekit.spec.references import Reference
from tunekit.tasks.detection.settings import SCHEMA
from tunekit.tasks.task import Task

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    defaults=Reference(f"{__name__}.scaffold", "defaults"),
)
