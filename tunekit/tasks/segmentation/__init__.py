"""Semantic segmentation of images, on any timm encoder, and of volumes."""

from tunekit.spec.references import Reference
from tunekit.tasks.segmentation.settings import SCHEMA
from tunekit.tasks.task import Task

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    defaults=Reference(f"{__name__}.scaffold", "defaults"),
)
