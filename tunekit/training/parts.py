"""Build and check the parts that users write themselves, such as a model, a loss or hooks."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunekit.spec.document import did_you_mean
from tunekit.spec.references import Reference
from tunekit.spec.settings import Part

_BUILT = {"model": 0, "hooks": 0, "optimizer": 1, "dataset": 1}
"""The number of positional arguments for each kind of part that is called once, to build it."""
_CALLED = {"loss": 2, "metric": 2, "regularizer": 1, "transform": 1, "collate": 1}
"""The same for each kind that is called many times. A class gets them once it is built."""
_OFFERED = {"num_classes", "image_size", "lr", "path", "batch", "channels", "bands"}
"""The keyword arguments that tunekit gives to any part that has a parameter for them."""


HOOKS = ("on_epoch_start", "on_step_start", "on_gradients", "on_step_end", "on_epoch_end")
"""The methods of the user's hooks that the loop calls, in the order in which it does."""


@dataclass(frozen=True)
class Parts:
    """Imports and builds the user's own parts, which it looks for in `import_folders`."""

    import_folders: Sequence[str] = ()

    def build(self, part: Part, *positional: Any, **offered: Any) -> Any:
        """Call the part with its settings, and with those of `offered` that it accepts."""
        factory = self._load(part)
        return factory(*positional, **accepted_arguments(factory, offered) | part.arguments)

    def callable(self, part: Part, **offered: Any) -> Any:
        """Return the part as something to call many times, such as a loss.

        A class is built from its settings, and a function gets them on each call.
        """
        loaded = self._load(part)
        if inspect.isclass(loaded):
            return self.build(part, **offered)
        return partial(loaded, **accepted_arguments(loaded, offered) | part.arguments)

    def _load(self, part: Part) -> Any:
        return Reference.parse(part.name, self.import_folders).load()


def accepted_arguments(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Return those of the `offered` keyword arguments that `function` has parameters for."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in names}


def required_arguments(
    kind: str, loaded: Callable[..., Any], positional: int | None = None
) -> list[str]:
    """Return the parameters that a part requires and that only its settings can give.

    `positional` is for a task that calls this kind of part with another number of arguments.
    """
    if kind in _BUILT:
        given = _BUILT[kind]
    elif inspect.isclass(loaded):
        given = 0
    else:
        given = positional or _CALLED.get(kind, 0)
    rest = list(inspect.signature(loaded).parameters.values())[given:]
    required = [
        p for p in rest if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    return [parameter.name for parameter in required if parameter.name not in _OFFERED]


def short_name(part: Part) -> str:
    """Return the name of the part's class or function, without its module."""
    return part.name.rpartition(":")[2]


def misnamed_hook(hooks: object) -> str | None:
    """Return a message if `hooks`, an object or a class, has a hook that is never called."""
    for name in dir(hooks):
        if name.startswith("on_") and name not in HOOKS and callable(getattr(hooks, name)):
            return f"the loop has no hook '{name}'{did_you_mean(name, HOOKS)}"
    return None


def checked_hooks(hooks: object) -> object:
    """Return `hooks`, or raise `ValueError` if it has a misnamed hook or none at all."""
    if problem := misnamed_hook(hooks):
        raise ValueError(problem)
    if not any(hasattr(hooks, name) for name in HOOKS):
        raise ValueError(f"space.hooks gave an object with none of the methods {', '.join(HOOKS)}")
    return hooks
