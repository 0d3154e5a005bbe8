"""Image classification on any timm backbone."""

from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Task, Uses
from tunekit.tasks.classification.settings import SCHEMA

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    uses=Uses(
        predict=Reference(f"{__name__}.prediction", "predict"),
        evaluate=Reference(f"{__name__}.evaluation", "evaluate"),
        options=("uncertainty",),
        data_keys=("format", "image_column", "label_column"),
    ),
)
