"""Defaults that depend on the machine and the data, such as a larger backbone on a GPU."""

from collections.abc import Sequence

from tunekit.engine.machines import Machine, this_machine
from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.tasks import TASKS, with_defaults


def fitted(
    spec: Spec, earlier: SearchState | None = None, machines: Sequence[Machine] = ()
) -> Spec:
    """A search that is resumed on another machine keeps the values that it began with."""
    if not isinstance(spec.task, str) or not (fit := TASKS[spec.task].defaults):
        return spec
    defaults = fit.load()(spec, has_gpu(spec, machines))
    recorded = earlier.opened.spec["space"] if earlier else {}
    for key in defaults.keys() & recorded.keys():
        if not isinstance(recorded[key], dict):
            defaults[key] = recorded[key]
    return with_defaults(spec, defaults)


def has_gpu(spec: Spec, machines: Sequence[Machine] = ()) -> bool:
    """Whether `machines`, or else this one, have a GPU that the spec allows."""
    return spec.resources.gpus != 0 and any(each.gpus for each in machines or this_machine())
