"""Refuse to search a setting that cannot change any objective or constraint.

The search would pick its value by the noise of the other settings, and present it as the best.
"""

from collections.abc import Iterator

from tunekit.goal import PER_CLASS
from tunekit.spec.model import FOOTPRINT, Schema, Spec
from tunekit.spec.space import searched
from tunekit.tasks.registry import SCHEMAS
from tunekit.training.settings import Idle, LoopParams


def refuse_idle_settings(spec: Spec) -> None:
    """Raise `SpecError` if `spec`, which has its fitted defaults, searches a setting in vain."""
    metrics = " or ".join(dict.fromkeys(spec.goal.metrics))
    for name, reason, remedy in idle_settings(spec):
        spec.document.complain(
            ("space", *name.split(".")),
            f"searching it cannot change {metrics}, since {reason}. Give it one value, or {remedy}",
        )
    spec.document.raise_problems()


def idle_settings(spec: Spec) -> list[Idle]:
    """Return the settings that `spec` searches in vain."""
    if not isinstance(spec.task, str):
        return []
    schema = SCHEMAS[spec.task]
    assert schema.space is not None and issubclass(schema.space, LoopParams)
    if spec.space.parts("hooks") and not _has_built_in_goal(spec, schema):
        return []  # A hook can make a metric of its own out of any setting.
    varied = [f"{name}." for name in searched(spec.space)]
    for_the_goal = _for_the_goal(spec, schema, schema.space)
    found = {idle.name: idle for idle in [*for_the_goal, *schema.space.idle(spec)]}
    return [idle for name, idle in found.items() if any(s.startswith(f"{name}.") for s in varied)]


def _for_the_goal(spec: Spec, schema: Schema, params: type[LoopParams]) -> Iterator[Idle]:
    metrics = set(spec.goal.metrics)
    if metrics <= FOOTPRINT.keys():
        effective = params.size_keys + (params.latency_keys if "latency_ms" in metrics else ())
        remedy = f"add a score such as {next(iter(schema.metrics))} to search.objectives"
        for key in spec.space.members:
            if key not in effective:
                yield Idle(key, "it does not shape the network", remedy)
    if _has_built_in_goal(spec, schema):
        yield Idle("metric", "it only adds another metric", "name that one as search.metric")


def _has_built_in_goal(spec: Spec, schema: Schema) -> bool:
    """Whether the goal has only built-in metrics, none of which the user's own replaces."""
    replaced = {name.rpartition(":")[2] for name in spec.space.parts("metric")}
    built_in = (schema.metrics.keys() | FOOTPRINT.keys()) - replaced
    return all(name in built_in or name.startswith(PER_CLASS) for name in spec.goal.metrics)
