"""Active learning: a trial is a labelling campaign, simulated on labelled data."""

from tunekit.spec.model import Schema
from tunekit.spec.references import Reference
from tunekit.tasks.active_learning.settings import METRICS, ActiveData, ActiveParams, conflicts
from tunekit.tasks.base.task import Task
from tunekit.training.settings import TrainingSettings

_NO_WORKERS = "a round trains on too few labels to share"

TASK = Task(
    Schema(ActiveData, ActiveParams, TrainingSettings, METRICS, conflicts, _NO_WORKERS),
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    defaults=Reference(f"{__name__}.scaffold", "defaults"),
)
