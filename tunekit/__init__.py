"""Hyperparameter search for PyTorch in one command."""

from typing import TYPE_CHECKING, Any

from tunekit.contract import Context, Trainer
from tunekit.errors import Interrupted, SearchFailed, SpecError, TunekitError, UserError

if TYPE_CHECKING:
    from tunekit.workflows import SearchResult, search, show

__all__ = [
    "Context",
    "Interrupted",
    "SearchFailed",
    "SearchResult",
    "SpecError",
    "Trainer",
    "TunekitError",
    "UserError",
    "search",
    "show",
]


def __getattr__(name: str) -> Any:
    # Workers and `tunekit --help` import this package, and need none of the workflows.
    if name in __all__:
        from tunekit import workflows

        return getattr(workflows, name)
    raise AttributeError(f"module 'tunekit' has no attribute {name!r}")
