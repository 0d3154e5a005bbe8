"""Video anomaly detection: a score for every frame, learned from one label for each video."""

from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Task, Uses
from tunekit.tasks.vad.settings import SCHEMA

TASK = Task(
    SCHEMA,
    prepare=Reference(f"{__name__}.preparation", "prepare"),
    scaffold=Reference(f"{__name__}.scaffold", "scaffold"),
    uses=Uses(
        predict=Reference(f"{__name__}.prediction", "predict"),
        evaluate=Reference(f"{__name__}.evaluation", "evaluate"),
        options=("threshold", "fps"),
        data_keys=("lists", "streams", "snippet"),
        input_keys=("streams", "snippet"),
    ),
)
