"""A checked spec, and what a task declares so that its specs can be checked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunekit.contract import COMMAND
from tunekit.goal import Goal, Mode
from tunekit.redaction import without_secrets
from tunekit.spec.command import Command
from tunekit.spec.document import Document, KeyPath
from tunekit.spec.references import Reference
from tunekit.spec.sections import (
    CheckpointSettings,
    DataSettings,
    ResourceSettings,
    RuntimeSettings,
    SearchSettings,
    TrackingSettings,
)
from tunekit.spec.settings import Settings
from tunekit.spec.space import Group

FORMAT = 1
"""The version of the resolved spec."""
FOOTPRINT: dict[str, Mode] = {"latency_ms": "min", "parameters": "min"}
"""The metrics that every built-in task reports besides its own, with their modes."""


@dataclass(frozen=True)
class Schema:
    """The settings and metrics of a task, which its specs are checked against.

    The defaults describe one's own trainer, which takes any space and names its own metric.
    """

    data: type[DataSettings] = DataSettings
    space: type[Settings] | None = None
    training: type[CheckpointSettings] = CheckpointSettings
    metrics: Mapping[str, Mode] = field(default_factory=dict)
    """The mode of each metric that the task reports. The first is the default goal."""
    conflicts: Callable[["Spec"], Iterable[tuple[KeyPath, str]]] = lambda spec: ()
    """Finds the settings that are sound alone, but that no trial of this spec could use."""
    no_workers: str | None = None
    """Why a trial cannot be spread over several workers, if it cannot."""
    has_stages: bool = False
    """Whether `search.scheduler` may be `stages`."""


@dataclass(frozen=True)
class Spec:
    """A spec that has been checked, with every section typed and every path absolute."""

    name: str
    task: str | Reference | Command
    """A built-in task's name, or one's own trainer or program."""
    goal: Goal
    data: DataSettings
    space: Group
    training: CheckpointSettings
    search: SearchSettings
    resources: ResourceSettings
    runtime: RuntimeSettings
    tracking: TrackingSettings | None
    document: Document = field(compare=False, repr=False)
    """Says where each key was written, so that checks of models and data can name its line."""
    data_uri: str | None = None
    """The URI that `data.path` is a local copy of, if any."""

    def goal_as_written(self) -> dict[str, Any]:
        """Return the goal as the keys `metric`, `mode` and `objectives` of the `search` section."""
        goal = self.goal
        objectives = {each.metric: each.mode for each in goal.objectives} if goal.others else None
        return {"metric": goal.metric, "mode": goal.mode, "objectives": objectives}

    def resolved(self) -> dict[str, Any]:
        """Return the spec as plain data, with every default and path written out and no secrets.

        The result is itself a valid spec.
        """
        data, search, runtime = (s.model_dump() for s in (self.data, self.search, self.runtime))
        data["path"] = self.data_uri or data["path"]
        if search["storage"]:
            search["storage"] = without_secrets(search["storage"])
        if search["warm_start"]:
            search["warm_start"] = list(map(without_secrets, search["warm_start"]))
        runtime["pip"] = list(map(without_secrets, runtime["pip"]))
        return {
            "format": FORMAT,
            "name": self.name,
            "task": str(self.task),
            **({COMMAND: self.task.as_written()} if isinstance(self.task, Command) else {}),
            "data": data,
            "space": self.space.as_written(),
            "training": self.training.model_dump(),
            "search": search | self.goal_as_written(),
            "resources": self.resources.model_dump(),
            "runtime": runtime,
            "tracking": self.tracking.model_dump(by_alias=True) if self.tracking else False,
        }
