"""Defaults that depend on the machine and the data, such as a larger backbone on a GPU."""

from tunekit.ledger.state import SearchState
from tunekit.spec.model import Spec
from tunekit.tasks import TASKS, with_defaults


def fitted(spec: Spec, earlier: SearchState | None = None) -> Spec:
    """A search that is resumed on another machine keeps the values that it began with."""
    if not isinstance(spec.task, str) or not (fit := TASKS[spec.task].defaults):
        return spec
    defaults = fit.load()(spec, has_gpu(spec))
    recorded = earlier.opened.spec["space"] if earlier else {}
    for key in defaults.keys() & recorded.keys():
        if not isinstance(recorded[key], dict):
            defaults[key] = recorded[key]
    return with_defaults(spec, defaults)


def has_gpu(spec: Spec) -> bool:
    """Whether this machine has one that the spec allows."""
    from tunekit.engine.solo import machine_size

    return spec.resources.gpus != 0 and machine_size()[1] > 0
