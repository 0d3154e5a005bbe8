"""What a task provides."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunekit.data.membership import Membership
from tunekit.spec.model import Schema
from tunekit.spec.references import Reference


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """What a search has to know of a task, once its models and data have been checked."""

    trainer: Reference
    """For a built-in task, a `BuiltInTrainer`."""
    epochs: int
    """The most that a trial gets."""
    pausable: bool
    delivers: bool
    """Whether the trainer has `test` or `export`."""
    illustrates: bool
    fingerprint: str | None = None
    """Of the data, its splits and any weights to start from. Results on others are never mixed."""
    membership: Membership | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, which each trial finds in `Context.settings`."""
    data_bytes: int = 0
    """Of the store that all trials map."""
    stores: tuple[Path, ...] = ()
    """Entries of the cache with all that trials need of the data. Without any, they read it."""
    describe: Callable[[], dict[str, str]] = dict
    """Facts about the data, by heading."""
    delivery_epochs: float = 0
    """How many of the winner's epochs its export takes, where that trains too."""
    cost_class: Callable[[dict[str, Any]], Hashable] = lambda params: None
    """Equal for parameters whose epochs take about equally long."""


@dataclass(frozen=True, kw_only=True)
class Uses:
    """What can be done with a model of the task, whose package has a module `inference`."""

    predict: Reference
    """`(Predictor, PredictRequest) -> str`: it writes the predictions, and sums them up."""
    evaluate: Reference
    """`(Predictor, EvaluateRequest) -> Evaluation`."""
    options: tuple[str, ...]
    """Those of `predict` that only some tasks take."""
    data_keys: tuple[str, ...]
    """The keys of `data` that say how labelled data is read."""
    input_keys: tuple[str, ...] = ()
    """Those that say how inputs are read. They keep the search's values unless they are set."""


@dataclass(frozen=True)
class Task:
    """Its functions are named and not imported, so that a spec is checked without loading them."""

    schema: Schema
    prepare: Reference
    """`(Spec) -> Prepared`. It runs before Ray starts, and raises `UserError` for what no trial
    could get past."""
    scaffold: Reference
    """`(data settings, path as it is to be written, has_gpu) -> str`: a commented spec."""
    defaults: Reference | None = None
    """`(Spec, has_gpu) -> dict`: values for the settings that a spec leaves out."""
    uses: Uses | None = None
    """None for a task that exports the model of another."""
