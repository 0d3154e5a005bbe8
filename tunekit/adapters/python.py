"""One's own trainer: a class that meets the contract, or a plain function."""

import inspect
import logging
import re
from collections.abc import Iterator
from typing import Any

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
    assert isinstance(spec.task, Reference)
    for doubt in _doubts("space", spec.space.as_written()):
        logger.warning("%s", doubt)
    with as_in_a_trial(spec):
        return _inspect(spec, spec.task)


def _doubts(key: str, written: Any) -> Iterator[str]:
    """Constants that were probably meant as something else."""
    if isinstance(written, dict) and written.keys() in ({"min", "max"}, {"low", "high"}):
        yield f"{key} reaches the trainer as a mapping; a range is {{uniform: [low, high]}}"
    elif isinstance(written, dict):
        for name in sorted(written.keys() - {"default", "value"}):
            yield from _doubts(key if name == "choice" else f"{key}.{name}", written[name])
    elif isinstance(written, list):
        yield from (doubt for option in written for doubt in _doubts(key, option))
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
    elif not reference.accepts(1 + reference.wants_context()):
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
    name, trainer, complain = reference.name, reference.load(), spec.document.complain
    if missing := [method for method in _METHODS if not callable(getattr(trainer, method, None))]:
        methods = f"method{'s' * (len(missing) > 1)} {', '.join(missing)}"
        complain(("task",), f"{name} lacks the {methods}")
    if not reference.accepts(2):
        complain(("task",), f"{name} should be built from two arguments: (params, context)")
    if not (spec.search.metric or spec.search.objectives):
        complain(("search", "metric"), f"is required: one of the keys that {name}.step returns")
