"""Image classification on any timm backbone."""

from tunekit.spec.model import Spec
from tunekit.tasks.classification.settings import SCHEMA
from tunekit.tasks.task import Prepared, Task


def _prepare(spec: Spec) -> Prepared:
    from tunekit.tasks.classification.preparation import prepare

    return prepare(spec)


TASK = Task(SCHEMA, _prepare)
