"""Hyperparameter search for PyTorch in one command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunekit.contract import Context, Trainer
from tunekit.environment import prepare_environment
from tunekit.errors import DiskFull, SpecError, TunekitError, UserError

if TYPE_CHECKING:
    from tunekit.api.check import CheckResult, check
    from tunekit.api.evaluate import EvaluateResult, evaluate
    from tunekit.api.init import init
    from tunekit.api.lr_find import RateRange, lr_find
    from tunekit.api.predict import PredictResult, predict
    from tunekit.api.query import QueryResult, query
    from tunekit.api.report import write_report
    from tunekit.api.result import Interrupted, SearchFailed, SearchResult
    from tunekit.api.search import search
    from tunekit.api.show import show
    from tunekit.api.stop import stop
    from tunekit.api.train import train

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

_API_MODULES = {
    "check": ["CheckResult", "check"],
    "evaluate": ["EvaluateResult", "evaluate"],
    "init": ["init"],
    "lr_find": ["RateRange", "lr_find"],
    "predict": ["PredictResult", "predict"],
    "query": ["QueryResult", "query"],
    "report": ["write_report"],
    "result": ["Interrupted", "SearchFailed", "SearchResult"],
    "search": ["search"],
    "show": ["show"],
    "stop": ["stop"],
    "train": ["train"],
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Workers and `tunekit --help` import this package, and need none of the API.
    for module, names in _API_MODULES.items():
        if name in names:
            prepare_environment()  # The libraries read it when they are imported.
            return getattr(import_module(f"tunekit.api.{module}"), name)
    raise AttributeError(f"module 'tunekit' has no attribute {name!r}")
