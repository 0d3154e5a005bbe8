"""Pictures of a campaign: its curve, its calibration, and what it picked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.metrics import BINS, Calibration, Comparison
from tunekit.tasks.active_learning.pools import Pool
from tunekit.tasks.active_learning.task import task_of
from tunekit.training.drawing import INK, contact_sheet, render_figure

_TILES = 24


def preview(dataset: Any) -> Image:
    """Return a contact sheet of training images with their labels, as their own task draws it."""
    return task_of(dataset).import_module("plots").preview(dataset)


def curve(labels: Sequence[int], accuracies: Sequence[float], metric: str) -> Image:
    """Plot a campaign's `accuracies` against its numbers of `labels`."""
    figure, axes = _chart("The learning curve", "labels", metric)
    axes.plot(labels, accuracies, marker="o")
    return render_figure(figure)


def against_random(found: Comparison, heuristic: str) -> Image:
    """Plot a campaign's curve beside those of random labelling."""
    saved, labels = found.labels_saved(), found.labels
    title = f"{saved} labels saved" if saved > 0 else "No labels saved"
    figure, axes = _chart(f"{title} against random labelling", "labels", found.metric)
    axes.plot(labels, found.picked, marker="o", label=f"the winner ({heuristic})")
    runs = f"random (mean and range of {len(found.random)} runs)"
    axes.plot(labels, found.random_mean, marker="o", color="grey", label=runs)
    extremes = np.min(found.random, axis=0), np.max(found.random, axis=0)
    axes.fill_between(labels, *extremes, color="grey", alpha=0.2, linewidth=0)
    if saved > 0:
        axes.hlines(found.level, *found.labels_needed(), INK, ":")
    axes.legend(loc="lower right", frameon=False)
    return render_figure(figure)


def reliability(calibration: Calibration) -> Image:
    """Plot accuracy against confidence."""
    counts, confidences, accuracies = calibration.bins()
    title = f"Calibration: ECE {calibration.error():.3f}; the bars are each bin's share"
    figure, axes = _chart(title, "confidence", "accuracy")
    middles = (np.ceil(np.multiply(confidences, BINS)) - 0.5) / BINS
    axes.bar(middles, np.divide(counts, sum(counts)), 0.9 / BINS, color="grey", alpha=0.3)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.6, linestyle=":")
    axes.plot(confidences, accuracies, marker="o")
    return render_figure(figure)


def latest_picks(pool: Pool, labelled: Rows) -> Image:
    """Return a contact sheet of the last rows of `labelled`."""
    images, names = zip(*pool.pictures(labelled[-_TILES:]), strict=True)
    return contact_sheet("The latest picks", images, [[(name, INK)] for name in names])


def _chart(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure((6.8, 4.6), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    return figure, axes
