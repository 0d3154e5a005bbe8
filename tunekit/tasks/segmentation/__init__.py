"""Semantic segmentation of images, on any timm encoder, and of volumes."""

from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Task, Uses
from tunekit.tasks.segmentation.settings import SCHEMA

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    defaults=Reference(f"{__name__}.scaffold", "defaults"),
    uses=Uses(
        predict=Reference(f"{__name__}.prediction", "predict"),
        evaluate=Reference(f"{__name__}.evaluation", "evaluate"),
        options=("uncertainty",),
        data_keys=("masks", "classes", "ignore_index"),
    ),
)
