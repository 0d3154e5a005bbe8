"""One's own trainer: a class that meets the contract, or a plain function."""

import inspect
import logging
import os
import sys
from contextlib import chdir, redirect_stdout
from typing import Any
from unittest import mock

from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Schema, Spec
from tunekit.spec.references import Reference, user_traceback
from tunekit.tasks.task import Prepared, Task

logger = logging.getLogger(__name__)

_METHODS = ["step", "state_dict", "load_state_dict"]


def _prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.task, Reference)
    trainer = _import(spec, spec.task)
    is_class = inspect.isclass(trainer)
    if is_class:
        _check_class(spec, trainer)
    elif not (spec.task.accepts(1) or spec.task.accepts(2)):
        forms = "a class, or a function of (params) or (params, context)"
        spec.document.complain(("task",), f"{spec.task.name} should be {forms}")
    spec.document.raise_problems()

    has_epochs = spec.task.accepts(2)
    if not has_epochs and "epochs" in spec.search.model_fields_set and spec.search.epochs > 1:
        logger.warning("%s takes no context, so search.epochs cannot reach it", spec.task.name)
    return Prepared(
        trainer=spec.task,
        epochs=spec.search.epochs if has_epochs else 1,
        pausable=is_class,
        delivers=is_class and (hasattr(trainer, "test") or hasattr(trainer, "export")),
    )


def _import(spec: Spec, reference: Reference) -> Any:
    """Import the trainer as its trials will, so that a mistake in its file shows only once."""
    try:
        with (
            chdir(spec.runtime.working_dir or "."),
            mock.patch.dict(os.environ, spec.runtime.env),
            mock.patch.object(sys, "argv", [reference.module]),
            redirect_stdout(sys.stderr),
        ):
            module = reference.import_module()
    except (Exception, SystemExit) as error:
        cause = user_traceback(error).rstrip()
        spec.document.complain(("task",), f"{reference.module} cannot be imported:\n{cause}")
    else:
        if hasattr(module, reference.name):
            return getattr(module, reference.name)
        hint = did_you_mean(reference.name, [name for name in vars(module) if name[0] != "_"])
        spec.document.complain(("task",), f"{reference.module} has no '{reference.name}'{hint}")
    spec.document.raise_problems()


def _check_class(spec: Spec, trainer: type) -> None:
    assert isinstance(spec.task, Reference)
    name, complain = spec.task.name, spec.document.complain
    if missing := [method for method in _METHODS if not callable(getattr(trainer, method, None))]:
        complain(
            ("task",), f"{name} lacks the method{'s' * (len(missing) > 1)} {', '.join(missing)}"
        )
    if not spec.task.accepts(2):
        complain(("task",), f"{name} should be built from two arguments: (params, context)")
    if spec.search.metric is None:
        complain(("search", "metric"), f"is required: one of the keys that {name}.step returns")


TASK = Task(Schema(), _prepare)
