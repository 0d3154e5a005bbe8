"""`search.sampler`: a name, a reference with arguments, or in Python one of Optuna's samplers."""

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from tunekit.spec.document import did_you_mean

SAMPLER_NAMES = ("auto", "tpe", "gp", "cmaes", "qmc", "nsga2", "random", "grid")

_INSTANCE = re.compile(r"<(\w+) instance>")
"""How a stored spec says that its sampler was an object, which cannot be stored."""


def is_sampler(value: Any) -> bool:
    """Whether `value` is one of Optuna's samplers, as far as that shows without importing it."""
    return hasattr(value, "sample_relative") and not isinstance(value, type)


class SamplerChoice(NamedTuple):
    """The sampler that a spec asks for."""

    name: str
    """One of `SAMPLER_NAMES`, `module:name` or `file.py:name`, or `<Class instance>`."""
    arguments: Mapping[str, Any] = {}
    instance: Any = None
    """The object that was given in Python."""
    factory: Callable[..., Any] | None = None
    """What a reference names, once it has been imported."""

    @classmethod
    def parse(cls, written: Any) -> Self:
        """Return the choice in `written`, or raise `ValueError` with a message for the user."""
        if is_sampler(written):
            return cls(f"<{type(written).__name__} instance>", instance=written)
        arguments = dict(written) if isinstance(written, Mapping) else {"name": written}
        if not isinstance(name := arguments.pop("name", None), str):
            raise ValueError(
                "should be a name such as tpe, or {name: tpe, n_startup_trials: 5}, "
                f"not {reprlib.repr(written)}"
            )
        choice = cls(name, arguments)
        if name not in SAMPLER_NAMES and not choice.is_reference and not choice.is_instance:
            module, _, last = name.rpartition(".")
            hint = f"; did you mean '{module}:{last}'?" if module else None
            if last == "py":
                hint = "; a reference is written file.py:Name"
            raise ValueError(f"unknown sampler '{name}'{hint or did_you_mean(name, SAMPLER_NAMES)}")
        if name in SAMPLER_NAMES and "seed" in arguments:
            raise ValueError("takes its seed from search.seed")
        if name == "grid" and arguments:
            raise ValueError("a grid takes no arguments")
        return choice

    @property
    def is_reference(self) -> bool:
        """Whether it names a class or a function that returns a sampler."""
        return ":" in self.name

    @property
    def is_instance(self) -> bool:
        """Whether it is an object. A stored spec has only the name of its class."""
        return bool(_INSTANCE.fullmatch(self.name))

    def as_written(self) -> str | dict[str, Any]:
        """Return the choice as plain data."""
        return {"name": self.name, **self.arguments} if self.arguments else self.name
