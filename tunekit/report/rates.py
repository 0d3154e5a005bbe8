"""The plot of a learning-rate range test."""

from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

if TYPE_CHECKING:
    from tunekit.training.probes import RangeTest


def plot_range_test(test: "RangeTest", title: str, file: Path) -> None:
    figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.semilogx(test.rates, test.losses, color="#084594")
    suggested = f"suggested: {test.low:g} to {test.high:g}"
    axes.axvspan(test.low, test.high, color="#1a7f37", alpha=0.15, label=suggested)
    axes.axvline(test.default, color="#1a7f37", linestyle="--", label=f"default: {test.default:g}")
    # The divergence would flatten the part of the curve that matters.
    start, lowest = max(test.losses[:10]), min(test.losses)
    axes.set_ylim(lowest - 0.1 * (start - lowest), start + 0.5 * (start - lowest))
    axes.set(xlabel="learning rate", ylabel="training loss, smoothed")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(file)
