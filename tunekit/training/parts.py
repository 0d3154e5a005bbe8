"""Build one's own parts from their branches in the space."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunekit.spec.references import Reference
from tunekit.spec.settings import Part


@dataclass(frozen=True)
class Parts:
    import_folders: Sequence[str] = ()

    def build(self, part: Part, *positional: Any, **offered: Any) -> Any:
        """Call the part with its settings, and with those of `offered` that it has names for."""
        factory = self._load(part)
        return factory(*positional, **wanted_by(factory, offered) | part.arguments)

    def callable(self, part: Part, **offered: Any) -> Any:
        """A class is built from its settings. A function gets them on each call."""
        loaded = self._load(part)
        if inspect.isclass(loaded):
            return self.build(part, **offered)
        return partial(loaded, **wanted_by(loaded, offered) | part.arguments)

    def _load(self, part: Part) -> Any:
        return Reference.parse(part.name, self.import_folders).load()


def wanted_by(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    names = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in names}


def short_name(part: Part) -> str:
    return part.name.rpartition(":")[2]
