"""Hyperparameter search for PyTorch in one command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunekit.contract import Context, Trainer
from tunekit.environment import settle_environment
from tunekit.errors import DiskFull, Interrupted, SearchFailed, SpecError, TunekitError, UserError

if TYPE_CHECKING:
    from tunekit.workflows.checking import CheckResult, check
    from tunekit.workflows.evaluating import EvaluateResult, evaluate
    from tunekit.workflows.predicting import PredictResult, predict
    from tunekit.workflows.querying import QueryResult, query
    from tunekit.workflows.rate_finding import RateRange, lr_find
    from tunekit.workflows.result import SearchResult
    from tunekit.workflows.scaffolding import init
    from tunekit.workflows.searching import search, train
    from tunekit.workflows.showing import show, write_report
    from tunekit.workflows.stopping import stop

__all__ = [
    "CheckResult",
    "Context",
    "DiskFull",
    "EvaluateResult",
    "Interrupted",
    "PredictResult",
    "QueryResult",
    "RateRange",
    "SearchFailed",
    "SearchResult",
    "SpecError",
    "Trainer",
    "TunekitError",
    "UserError",
    "check",
    "evaluate",
    "init",
    "lr_find",
    "predict",
    "query",
    "search",
    "show",
    "stop",
    "train",
    "write_report",
]

_WORKFLOWS = {
    "checking": ["CheckResult", "check"],
    "evaluating": ["EvaluateResult", "evaluate"],
    "predicting": ["PredictResult", "predict"],
    "querying": ["QueryResult", "query"],
    "rate_finding": ["RateRange", "lr_find"],
    "result": ["SearchResult"],
    "scaffolding": ["init"],
    "searching": ["search", "train"],
    "showing": ["show", "write_report"],
    "stopping": ["stop"],
}


def __getattr__(name: str) -> Any:
    # Workers and `tunekit --help` import this package, and need none of the workflows.
    for module, names in _WORKFLOWS.items():
        if name in names:
            settle_environment()  # The libraries read it when they are imported.
            return getattr(import_module(f"tunekit.workflows.{module}"), name)
    raise AttributeError(f"module 'tunekit' has no attribute {name!r}")
