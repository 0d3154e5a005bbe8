"""Checks the user's own class or function before a search, and finds out what it can do."""

import inspect
import logging
import re
from collections.abc import Iterator
from typing import Any

from tunekit.plurals import plural
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.user_code import as_in_a_trial, import_checked

logger = logging.getLogger(__name__)

_METHODS = ["step", "state_dict", "load_state_dict"]
# Other tools and older YAML give these a meaning. Here they are text, and "no" would count as true.
_LOOKALIKES = {
    r"(?i)yes|on": "true",
    r"(?i)no|off": "false",
    r"None": "null",
    r"[\w.]*(uniform|choice|randint)\(.*\)": "a range such as {uniform: [0, 1]}",
}


def prepare(spec: Spec) -> Prepared:
    """Import and check the spec's trainer, and return what the driver has to know of it."""
    assert isinstance(spec.task, Reference)
    for warning in _constant_warnings("space", spec.space.as_written()):
        logger.warning("%s", warning)
    with as_in_a_trial(spec):
        return _inspect(spec, spec.task)


def _constant_warnings(key: str, written: Any) -> Iterator[str]:
    """Yield a warning for each constant that was probably meant as something else."""
    if isinstance(written, dict) and written.keys() in ({"min", "max"}, {"low", "high"}):
        yield f"{key} reaches the trainer as a mapping; a range is {{uniform: [low, high]}}"
    elif isinstance(written, dict):
        for name in sorted(written.keys() - {"default", "value"}):
            yield from _constant_warnings(
                key if name == "choice" else f"{key}.{name}", written[name]
            )
    elif isinstance(written, list):
        for option in written:
            yield from _constant_warnings(key, option)
    elif isinstance(written, str):
        for pattern, meant in _LOOKALIKES.items():
            if re.fullmatch(pattern, written):
                yield f"{key}: '{written}' reaches the trainer as text; did you mean {meant}?"


def _inspect(spec: Spec, reference: Reference) -> Prepared:
    trainer = import_checked(spec, ("task",), reference)
    spec.document.raise_problems()
    is_class = inspect.isclass(trainer)
    if is_class:
        _check_class(spec, reference)
    elif not reference.accepts(2 if reference.wants_context() else 1):
        forms = "a class, or a function of (params) or (params, context)"
        spec.document.complain(("task",), f"{reference.name} should be {forms}")
    if spec.tracking and spec.tracking.register_as and not hasattr(trainer, "export"):
        message = f"there is nothing to register, since {reference.name} has no method export"
        spec.document.complain(("tracking", "register"), message)
    spec.document.raise_problems()

    has_epochs = is_class or reference.wants_context()
    if not has_epochs and "epochs" in spec.search.model_fields_set and spec.search.epochs > 1:
        logger.warning("%s takes no context, so search.epochs cannot reach it", reference.name)
    return Prepared(
        trainer=reference,
        epochs=spec.search.epochs if has_epochs else 1,
        pausable=is_class,
        delivers=is_class and (hasattr(trainer, "test") or hasattr(trainer, "export")),
        illustrates=is_class and hasattr(trainer, "illustrate"),
    )


def _check_class(spec: Spec, reference: Reference) -> None:
    name = reference.name
    trainer = reference.load()
    complain = spec.document.complain
    if missing := [method for method in _METHODS if not callable(getattr(trainer, method, None))]:
        methods = f"{plural(len(missing), 'method')} {', '.join(missing)}"
        complain(("task",), f"{name} lacks the {methods}")
    if not reference.accepts(2):
        complain(("task",), f"{name} should be built from two arguments: (params, context)")
    if not (spec.search.metric or spec.search.objectives):
        complain(("search", "metric"), f"is required: one of the keys that {name}.step returns")
