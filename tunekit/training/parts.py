"""Build one's own parts from their branches in the space."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunekit.spec.document import did_you_mean
from tunekit.spec.references import Reference
from tunekit.spec.settings import Part

_BUILT = {"model": 0, "hooks": 0, "optimizer": 1, "dataset": 1}
_CALLED = {"loss": 2, "metric": 2, "regularizer": 1, "transform": 1, "collate": 1}
"""For each kind of part, the arguments that it gets by position. A class gets these when called."""
_OFFERED = {"num_classes", "image_size", "lr", "path", "batch", "channels"}


@dataclass(frozen=True)
class Parts:
    import_folders: Sequence[str] = ()

    def build(self, part: Part, *positional: Any, **offered: Any) -> Any:
        """Call the part with its settings, and with those of `offered` that it has names for."""
        factory = self._load(part)
        return factory(*positional, **accepted_arguments(factory, offered) | part.arguments)

    def callable(self, part: Part, **offered: Any) -> Any:
        """A class is built from its settings. A function gets them on each call."""
        loaded = self._load(part)
        if inspect.isclass(loaded):
            return self.build(part, **offered)
        return partial(loaded, **accepted_arguments(loaded, offered) | part.arguments)

    def _load(self, part: Part) -> Any:
        return Reference.parse(part.name, self.import_folders).load()


def accepted_arguments(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    names = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in names}


def required_arguments(
    kind: str, loaded: Callable[..., Any], positional: int | None = None
) -> list[str]:
    """The parameters that a part requires, and that only its settings can give.

    `positional` is for a task that calls this kind with another number of arguments.
    """
    given = _BUILT.get(kind, 0 if inspect.isclass(loaded) else positional or _CALLED.get(kind, 0))
    rest = list(inspect.signature(loaded).parameters.values())[given:]
    required = [
        p for p in rest if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    return [parameter.name for parameter in required if parameter.name not in _OFFERED]


def short_name(part: Part) -> str:
    return part.name.rpartition(":")[2]


HOOKS = ("on_epoch_start", "on_step_start", "on_gradients", "on_step_end", "on_epoch_end")


def misnamed_hook(hooks: object) -> str | None:
    """What to say of an object, or its class, with a hook that the loop would never call."""
    for name in dir(hooks):
        if name.startswith("on_") and name not in HOOKS and callable(getattr(hooks, name)):
            return f"the loop has no hook '{name}'{did_you_mean(name, HOOKS)}"
    return None


def checked_hooks(hooks: object) -> object:
    if problem := misnamed_hook(hooks):
        raise ValueError(problem)
    if not any(hasattr(hooks, name) for name in HOOKS):
        raise ValueError(f"space.hooks gave an object with none of the methods {', '.join(HOOKS)}")
    return hooks
