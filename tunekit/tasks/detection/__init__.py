"""Object detection: Faster R-CNN, FCOS and RetinaNet on any timm trunk."""

from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Task, Uses
from tunekit.tasks.detection.settings import SCHEMA

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    defaults=Reference(f"{__name__}.scaffold", "defaults"),
    uses=Uses(
        predict=Reference(f"{__name__}.prediction", "predict"),
        evaluate=Reference(f"{__name__}.evaluation", "evaluate"),
        options=("threshold",),
        data_keys=("format",),
    ),
)
