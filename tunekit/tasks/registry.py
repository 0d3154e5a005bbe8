"""The built-in tasks, a package each, and one's own trainer as one more."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.spec.space_reader import read_space
from tunekit.tasks import active_learning, classification, detection, segmentation, vad
from tunekit.tasks.base.task import Task

TASKS: dict[str, Task] = {
    "classification": classification.TASK,
    "detection": detection.TASK,
    "segmentation": segmentation.TASK,
    "vad": vad.TASK,
    "active_learning": active_learning.TASK,
}
SCHEMAS = {name: task.schema for name, task in TASKS.items()}


def with_defaults(spec: Spec, defaults: Mapping[str, Any]) -> Spec:
    """`spec`, in which the settings that it leaves out are constants at `defaults`."""
    left_out = defaults.keys() - (spec.document.data.get("space") or {}).keys()
    document = replace(spec.document, data={"space": dict(defaults)}, problems=[])
    nodes = read_space(document, TASKS[str(spec.task)].schema.space).members
    document.raise_problems()
    members = {key: nodes[key] if key in left_out else n for key, n in spec.space.members.items()}
    return replace(spec, space=Group(members))
