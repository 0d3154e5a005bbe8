"""What a task provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunekit.spec.model import Schema, Spec
from tunekit.spec.references import Reference


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """What a search has to know of a task, once its models and data have been checked."""

    trainer: Reference
    epochs: int
    """The most that a trial gets."""
    pausable: bool
    delivers: bool
    """Whether the trainer has `test` or `export`."""
    fingerprint: str | None = None
    """Of the data's content and splits. Results on different data are never mixed."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, which each trial finds in `Context.settings`."""


@dataclass(frozen=True)
class Task:
    schema: Schema
    prepare: Callable[[Spec], Prepared]
    """Runs before Ray starts, and raises `UserError` for what no trial could get past."""
