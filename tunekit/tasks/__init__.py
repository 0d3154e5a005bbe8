"""The built-in tasks, a package each, and one's own trainer as one more."""

from tunekit.spec.model import Spec
from tunekit.tasks import classification, own
from tunekit.tasks.task import Prepared, Task

TASKS: dict[str, Task] = {
    "classification": classification.TASK,
}


def prepare(spec: Spec) -> Prepared:
    """Check the models and data of `spec`, and do the work that its trials share."""
    return (TASKS[spec.task].prepare.load() if isinstance(spec.task, str) else own.prepare)(spec)
