"""What a trainer returns and logs, made into plain values for the ledger."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.contract import Metrics, Recorder

if TYPE_CHECKING:
    from PIL.Image import Image


class TrialError(Exception):
    """A trainer broke the contract."""


class NeverScored(TrialError):
    """A trainer ran to its end without giving the search's metric."""


def finite(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


class TrialRecorder(Recorder):
    """Holds what a trainer logs until its epoch ends."""

    def __init__(self, pictures: Path | None) -> None:
        """Without a folder, pictures are dropped."""
        self.on_report: Callable[[Any], None] | None = None
        self.warnings: set[str] = set()
        self._folder = pictures
        self._steps: list[tuple[int, Metrics]] = []

    def report(self, metrics: Mapping[str, float] | float) -> None:
        if self.on_report is None:
            raise TrialError("context.report is for functions; a class returns metrics from step")
        self.on_report(metrics)

    def log(self, values: Mapping[str, float], step: int) -> None:
        self._steps.append((int(step), finite(self.numbers(values, "value"))))

    def log_image(self, name: str, image: "Image") -> None:
        if self._folder is None:
            return
        file = re.sub(r"[^\w-]+", "_", name.removesuffix(".png"))[:100] + ".png"
        self._folder.mkdir(parents=True, exist_ok=True)
        image.save(self._folder / file, compress_level=1)

    def numbers(self, result: Any, metric: str) -> Metrics:
        """A bare number is the value of `metric`. Tensors and NumPy scalars count as numbers."""
        if result is None:
            return {}
        metrics = {}
        for name, value in result.items() if isinstance(result, Mapping) else [(metric, result)]:
            try:
                metrics[str(name)] = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError):
                if name == metric:
                    message = f"'{name}' should be a number, not {reprlib.repr(value)}"
                    raise TrialError(message) from None
                self.warnings.add(f"The metric '{name}' is not a single number, and is left out")
        return metrics

    def take_steps(self) -> list[tuple[int, Metrics]]:
        steps, self._steps = self._steps, []
        return steps
