"""Defaults that depend on the machine and the data, such as a larger backbone on a GPU."""

from collections.abc import Sequence
from typing import Any

from tunekit.engine.placement import Machine, this_machine
from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.tasks import TASKS, with_defaults
from tunekit.tasks.searched import refuse_idle_settings


def fitted(
    spec: Spec, earlier: SearchState | None = None, machines: Sequence[Machine] = ()
) -> Spec:
    """A search that is resumed on another machine keeps the values that it began with.

    Only the defaults decide whether some settings are worth searching, so a new search is refused
    here, with a `SpecError`, if one is not. A search that has begun can always go on.
    """
    if not isinstance(spec.task, str):
        return spec
    if fit := TASKS[spec.task].defaults:
        spec = with_defaults(spec, _as_recorded(fit.load()(spec, has_gpu(spec, machines)), earlier))
    if earlier is None:
        refuse_idle_settings(spec)
    return spec


def _as_recorded(defaults: dict[str, Any], earlier: SearchState | None) -> dict[str, Any]:
    recorded = earlier.opened.spec["space"] if earlier else {}
    for key in defaults.keys() & recorded.keys():
        if not isinstance(recorded[key], dict):
            defaults[key] = recorded[key]
    return defaults


def has_gpu(spec: Spec, machines: Sequence[Machine] = ()) -> bool:
    """Whether `machines`, or else this one, have a GPU that the spec allows."""
    return spec.resources.gpus != 0 and any(each.gpus for each in machines or this_machine())
