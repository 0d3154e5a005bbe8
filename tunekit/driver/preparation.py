"""The choice between a registered task and a trainer of one's own."""

from tunekit.adapters import python
from tunekit.spec.model import Spec
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.registry import TASKS


def prepare(spec: Spec) -> Prepared:
    """Check the models and data of `spec`, and do the work that its trials share."""
    if isinstance(spec.task, str):
        return TASKS[spec.task].prepare(spec)
    return python.prepare(spec)
