"""Read what a search is to improve, and what it has to keep to."""

from tunekit.goal import Constraint, Goal, Mode
from tunekit.spec.document import Document, KeyPath, did_you_mean
from tunekit.spec.model import Schema
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import Group

DEFAULT_METRIC = "value"
"""The name of the number that a function returns, unless the spec gives another."""
FOOTPRINT: dict[str, Mode] = {"latency_ms": "min", "parameters": "min"}
"""What every built-in task reports besides its own metrics."""

_METRIC, _MODE, _OBJECTIVES = (("search", key) for key in ("metric", "mode", "objectives"))


def read_goal(document: Document, search: SearchSettings, schema: Schema, space: Group) -> Goal:
    reader = _Reader(document, schema, space)
    if not schema.metrics and search.epoch_size is not None:
        document.complain(("search", "epoch_size"), "one's own trainer sizes its own epochs")
    objectives = dict(search.objectives or {})
    metric = search.metric or next(iter(objectives or schema.metrics), DEFAULT_METRIC)
    if objectives and metric != next(iter(objectives)):
        document.complain(_METRIC, "should be the first of search.objectives; leave it out")
    mode = objectives.pop(metric, None)
    if mode and search.mode not in (None, mode):
        document.complain(_MODE, f"search.objectives has {mode} for {metric}; leave mode out")
    paths = (_OBJECTIVES, _OBJECTIVES) if search.objectives else (_METRIC, _MODE)
    first = reader.mode(metric, mode or search.mode, *paths)
    others = [Goal(name, reader.mode(name, mode, *paths)) for name, mode in objectives.items()]
    constraints = [Constraint.parse(text) for text in search.constraints or ()]
    for index, constraint in enumerate(constraints):
        if not constraint.metric.startswith(("ap/", "iou/")):
            reader.require_known(constraint.metric, ("search", "constraints", index))
    return Goal(metric, first, tuple(others), tuple(constraints))


class _Reader:
    def __init__(self, document: Document, schema: Schema, space: Group) -> None:
        self._document = document
        self._known = {**schema.metrics, **FOOTPRINT} if schema.metrics else {}
        self._own = "trainer" if not schema.metrics else "metric" if space.parts("metric") else None

    def mode(self, metric: str, given: Mode | None, name_path: KeyPath, path: KeyPath) -> Mode:
        complain = self._document.complain
        if known := self._known.get(metric):
            if given not in (None, known):
                complain(path, f"{metric} is best at its {known}; leave mode out")
            return known
        self.require_known(metric, name_path)
        is_told = any(
            problem.key == ".".join(map(str, path)) for problem in self._document.problems
        )
        if self._own and given is None and not is_told:
            needed = (
                "is required" if path == _MODE else f"{metric} needs a mode, as in {{loss: min}},"
            )
            complain(path, f"{needed} for one's own {self._own}: min or max")
        return given or "min"

    def require_known(self, metric: str, path: KeyPath) -> None:
        if metric not in self._known and not self._own:
            hint = did_you_mean(metric, self._known)
            self._document.complain(path, f"unknown metric '{metric}'{hint}")
