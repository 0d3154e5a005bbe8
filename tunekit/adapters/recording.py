"""Turns what a trainer returns and logs into plain values for the ledger, and checks its scores."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.contract import Checkpoint, Metrics, Recorder
from tunekit.goal import Goal, Rank

if TYPE_CHECKING:
    from PIL.Image import Image


class TrialError(Exception):
    """A trainer broke the contract."""


class NeverScored(TrialError):
    """A trainer ran to its end without giving the search's metric."""


def finite(metrics: Metrics) -> Metrics:
    """Return the metrics that are neither NaN nor infinite."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


@dataclass
class Suggestions:
    """What an Optuna objective has asked for and set, as `ParametersSuggested` records it."""

    params: dict[str, Any] = field(default_factory=dict)
    ranges: dict[str, dict[str, Any] | list[Any]] = field(default_factory=dict)
    user_attrs: dict[str, Any] = field(default_factory=dict)


class TrialRecorder(Recorder):
    """Holds what a trainer logs until its epoch ends.

    Args:
        pictures: The folder for the trainer's pictures. Without one, they are dropped.

    Attributes:
        on_report: What `context.report` calls. It is set only for a trainer that may report.
        on_load: What `context.load_checkpoint` calls, for the same trainers.
        suggestions: What an Optuna objective has asked for, if the driver has yet to hear of it.
        warnings: What the user is told once the job has ended.
    """

    def __init__(self, pictures: Path | None) -> None:
        self.on_report: Callable[[Any, Checkpoint | None], None] | None = None
        self.on_load: Callable[[], dict[str, Any] | Path | None] | None = None
        self.suggestions: Suggestions | None = None
        self.warnings: set[str] = set()
        self._pictures = pictures
        self._steps: list[tuple[int, Metrics]] = []

    def report(
        self, metrics: Mapping[str, float] | float, checkpoint: Checkpoint | None = None
    ) -> None:
        if self.on_report is None:
            raise TrialError("context.report is for functions; a class returns metrics from step")
        self.on_report(metrics, checkpoint)

    def load_checkpoint(self) -> dict[str, Any] | Path | None:
        if self.on_load is None:
            raise TrialError(
                "context.load_checkpoint is for functions; a class has load_state_dict"
            )
        return self.on_load()

    def log(self, values: Mapping[str, float], step: int) -> None:
        self._steps.append((int(step), finite(self.to_metrics(values, "value"))))

    def log_image(self, name: str, image: "Image") -> None:
        from tunekit.training.lettering import save_picture  # It loads Pillow.

        if self._pictures is None:
            return
        file = re.sub(r"[^\w-]+", "_", name.removesuffix(".png"))[:100] + ".png"
        self._pictures.mkdir(parents=True, exist_ok=True)
        save_picture(image, self._pictures / file, compress_level=1)

    def to_metrics(self, result: Any, metric: str) -> Metrics:
        """Return a trainer's result as floats by name. A bare number is the value of `metric`.

        Tensors and NumPy scalars count as numbers. Any other value is left out with a warning, or
        raises `TrialError` if it is that of `metric`.
        """
        if result is None:
            return {}
        values = result if isinstance(result, Mapping) else {metric: result}
        metrics = {}
        for name, value in values.items():
            try:
                metrics[str(name)] = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError):
                if name == metric:
                    message = f"'{name}' should be a number, not {reprlib.repr(value)}"
                    raise TrialError(message) from None
                self.warnings.add(f"The metric '{name}' is not a single number, and is left out")
        return metrics

    def take_steps(self) -> list[tuple[int, Metrics]]:
        """Return and forget what has been logged since the last call, each with its step."""
        steps, self._steps = self._steps, []
        return steps


class ScoreTracker:
    """Checks each epoch's result against the search's goal, and remembers the best.

    Args:
        best: The rank of the trial's best epoch before this job, if it had a score.
        must_score: Whether ending without a score is an error. It is not for ranks after the first.
    """

    def __init__(
        self, goal: Goal, recorder: TrialRecorder, best: Rank | None, must_score: bool
    ) -> None:
        self.best = best
        self._goal = goal
        self._recorder = recorder
        self._must_score = must_score

    def check(self, result: object, epoch: int) -> Metrics:
        """Return the finite metrics in an epoch's result. Raises `TrialError` for a bad score."""
        goal = self._goal
        metrics = self._recorder.to_metrics(result, goal.metric)
        usable = finite(metrics)
        if (score := metrics.get(goal.metric)) is not None:
            if not math.isfinite(score):
                raise TrialError(f"{goal.metric} became {score} in epoch {epoch}")
            if missing := [name for name in goal.metrics if name not in usable]:
                raise NeverScored(
                    f"the result lacks '{missing[0]}', which an objective or a constraint needs "
                    f"in each evaluated epoch; it has {', '.join(usable)}"
                )
            self.best = min(filter(None, [self.best, goal.rank(metrics)]))
        return usable

    def require_score(self, last_metrics: Metrics) -> None:
        """Raise `NeverScored` if no epoch of the trial has had a score."""
        if self.best is None and self._must_score:
            found = f"it has {', '.join(last_metrics)}" if last_metrics else "it is empty"
            raise NeverScored(f"the result lacks search.metric, '{self._goal.metric}'; {found}")
