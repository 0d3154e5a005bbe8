"""Checks the user's own code or command before a search, and finds out what it can do."""

import inspect
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from tunekit.adapters.command import CommandAdapter
from tunekit.adapters.introspection import Usage, pickled_parts
from tunekit.contract import AdapterName
from tunekit.plurals import plural
from tunekit.redaction import is_secret_name
from tunekit.spec.command import Command
from tunekit.spec.credentials import is_credential
from tunekit.spec.model import Spec
from tunekit.spec.references import Pickled, Reference
from tunekit.spec.sections import SearchSettings
from tunekit.spec.space import searched
from tunekit.spec.tune_space import is_from_tune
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
    for warning in _constant_warnings("space", spec.space.as_written()):
        logger.warning("%s", warning)
    if isinstance(spec.task, Command):
        return _prepare_command(spec, spec.task)
    assert isinstance(spec.task, Reference)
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


def _prepare_command(spec: Spec, command: Command) -> Prepared:
    _refuse_registering(spec, "a command")
    spec.document.raise_problems()
    return Prepared(
        trainer=Reference(CommandAdapter.__module__, CommandAdapter.__name__),
        adapter="command",
        epochs=spec.search.epochs,
        is_class=False,
        delivers=False,
        illustrates=False,
        settings={"words": command.words, "pattern": spec.search.pattern, "pip": spec.runtime.pip},
    )


def _inspect(spec: Spec, reference: Reference) -> Prepared:
    trainer = import_checked(spec, ("task",), reference)
    spec.document.raise_problems()
    usage = Usage.of(trainer)
    adapter = _adapter_name(reference, usage, has_space=bool(spec.space.members))
    is_class = inspect.isclass(trainer) and adapter == "python"
    if is_class:
        _check_class(spec, reference)
    elif not inspect.isclass(trainer) and not (reference.wants_context() or reference.accepts(1)):
        forms = "a class, or a function of (params), (params, context) or (trial)"
        spec.document.complain(("task",), f"{reference.name} should be {forms}")
    if not hasattr(trainer, "export"):
        _refuse_registering(spec, reference.name)
    if adapter == "optuna" and spec.search.sampler.name == "grid" and not searched(spec.space):
        spec.document.complain(("search", "sampler"), "a grid needs its values in `space`")
    if isinstance(reference, Pickled):
        _refuse_secrets(spec, reference)
    spec.document.raise_problems()

    has_callback = any(name.startswith("tunekit.callbacks") for name in usage.modules)
    has_epochs = is_class or adapter != "python" or has_callback or reference.wants_context()
    has_limit = "epochs" in spec.search.model_fields_set
    for_tune = {"is_endless": usage.reports_for_ever, "has_limit": has_limit}
    if not has_epochs and spec.search.epochs not in (1, SearchSettings().epochs):
        logger.warning("%s takes no context, so search.epochs cannot reach it", reference.name)
    return Prepared(
        trainer=reference,
        adapter=adapter,
        epochs=spec.search.epochs if has_epochs else 1,
        is_class=is_class,
        delivers=is_class and (hasattr(trainer, "test") or hasattr(trainer, "export")),
        illustrates=is_class and hasattr(trainer, "illustrate"),
        settings=for_tune if adapter == "ray_tune" else {},
    )


def _adapter_name(reference: Reference, usage: Usage, has_space: bool) -> AdapterName:
    """Tell code for Optuna and for Ray Tune by what it uses, since both take one argument."""
    trainer = reference.load()
    if inspect.isclass(trainer):
        is_trainable = any(map(is_from_tune, trainer.__mro__))
        return "ray_tune" if is_trainable else "python"
    if reference.wants_context() or not reference.accepts(1):
        return "python"
    first = next(iter(inspect.signature(trainer).parameters.values()))
    if first.name not in ("params", "config"):
        is_a_trial = first.name == "trial" or "Trial" in str(first.annotation)
        if (is_a_trial and not has_space) or any(
            name.startswith("suggest_") for name in usage.names
        ):
            return "optuna"
    imports = {*usage.modules, *(f"ray.{name}" for name in usage.names if "ray" in usage.modules)}
    uses_tune = any(re.match(r"ray\.(tune|train|air)\b", name) for name in imports)
    return "ray_tune" if uses_tune else "python"


def _refuse_registering(spec: Spec, name: str) -> None:
    if spec.tracking and spec.tracking.register_as:
        message = f"there is nothing to register, since {name} has no method export"
        spec.document.complain(("tracking", "register"), message)


def _refuse_secrets(spec: Spec, trainer: Pickled) -> None:
    """Complain if the pickle, which the search's folder will hold, has a secret in it."""
    variables = {**os.environ, **spec.runtime.env}
    found = [name for name, value in pickled_parts(trainer.load()) if is_credential((name,), value)]
    found += [
        name
        for name, value in variables.items()
        if is_secret_name(name) and len(value) >= 8 and os.fsencode(value) in trainer.content
    ]
    if found:
        spec.document.complain(
            ("task",),
            f"{trainer.name} is stored with the variables that it uses, and {found[0]} is a "
            f"secret; read it from os.environ within {trainer.name}",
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
