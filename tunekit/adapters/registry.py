"""Picks the adapter for a job's trainer."""

import inspect
from typing import Any

from tunekit.adapters.base import Adapter, JobSession
from tunekit.adapters.callables import ClassAdapter, FunctionAdapter
from tunekit.adapters.command import CommandAdapter
from tunekit.contract import AdapterName
from tunekit.spec.references import Reference


def adapter_for(
    name: AdapterName, trainer: Any, reference: Reference, session: JobSession
) -> Adapter:
    """Return the adapter for `trainer`, which is the class or function that `reference` names."""
    match name:
        case "command":
            return CommandAdapter(session)
        case "optuna":
            from tunekit.adapters.optuna_objective import OptunaAdapter

            return OptunaAdapter(session, trainer)
        case "ray_tune":
            from tunekit.adapters.ray_tune import TuneAdapter

            return TuneAdapter(session, trainer)
    if inspect.isclass(trainer):
        return ClassAdapter(session, trainer)
    return FunctionAdapter(session, trainer, reference.wants_context())
