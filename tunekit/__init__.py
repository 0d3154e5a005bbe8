"""Hyperparameter search for PyTorch in one command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunekit.contract import Context, Trainer
from tunekit.environment import prepare_environment
from tunekit.errors import DiskFull, SpecError, TunekitError, UserError

if TYPE_CHECKING:
    from tunekit.api.check import CheckResult, check
    from tunekit.api.clean import CleanResult, clean
    from tunekit.api.evaluate import EvaluateResult, evaluate
    from tunekit.api.init import init
    from tunekit.api.logs import LogLine, logs
    from tunekit.api.lr_find import RateRange, lr_find
    from tunekit.api.predict import PredictResult, predict
    from tunekit.api.query import QueryResult, query
    from tunekit.api.report import write_report
    from tunekit.api.result import Interrupted, SearchFailed, SearchResult
    from tunekit.api.search import search
    from tunekit.api.searches import Comparison, SearchSummary, compare, list_searches
    from tunekit.api.show import show
    from tunekit.api.stop import stop
    from tunekit.api.train import train

__all__ = [
    "CheckResult",
    "CleanResult",
    "Comparison",
    "Context",
    "DiskFull",
    "EvaluateResult",
    "Interrupted",
    "LogLine",
    "PredictResult",
    "QueryResult",
    "RateRange",
    "SearchFailed",
    "SearchResult",
    "SearchSummary",
    "SpecError",
    "Trainer",
    "TunekitError",
    "UserError",
    "check",
    "clean",
    "compare",
    "evaluate",
    "init",
    "list_searches",
    "logs",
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
    "clean": ["CleanResult", "clean"],
    "evaluate": ["EvaluateResult", "evaluate"],
    "init": ["init"],
    "logs": ["LogLine", "logs"],
    "lr_find": ["RateRange", "lr_find"],
    "predict": ["PredictResult", "predict"],
    "query": ["QueryResult", "query"],
    "report": ["write_report"],
    "result": ["Interrupted", "SearchFailed", "SearchResult"],
    "search": ["search"],
    "searches": ["Comparison", "SearchSummary", "compare", "list_searches"],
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
