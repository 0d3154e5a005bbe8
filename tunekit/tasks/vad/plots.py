"""Pictures of a trained scorer: scores over time, and the ROC curves."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image
from sklearn.metrics import auc, roc_curve

from tunekit.data.formats.videos.lines import spans_in
from tunekit.tasks.vad.data import Dataset
from tunekit.tasks.vad.metrics import ALARM, Outcome, by_frame, by_video
from tunekit.tasks.vad.previews import preview_of
from tunekit.training.drawing import BAD, render_figure

_COLUMNS, _ANOMALOUS, _NORMAL = 3, 9, 6
_POINTS = 2000


def preview(dataset: Dataset) -> Image:
    """Return some of the videos with their labels."""
    assert dataset.listing is not None
    return preview_of(dataset.listing, dataset.facts.snippet)


def pictures(names: Sequence[str], outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Image]]:
    """Yield named pictures of the `outcomes` of the videos called `names`."""
    yield "timelines", _timelines(names, outcomes)
    if len({outcome.is_anomalous for outcome in outcomes}) == 2 or by_frame(outcomes):
        yield "roc", _curves(outcomes)


def _timelines(names: Sequence[str], outcomes: Sequence[Outcome]) -> Image:
    """Plot the scores of anomalous and normal videos, at even steps from highest to lowest."""
    labels, scores = by_video(outcomes)
    order = np.argsort(-scores, kind="stable")
    shown = []
    for label, most in [(True, _ANOMALOUS), (False, _NORMAL)]:
        kind = order[labels[order] == label]
        places = np.linspace(0, len(kind) - 1, min(most, len(kind))).round().astype(int)
        shown += kind[places].tolist()
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure((12, 0.5 + 1.6 * rows), layout="constrained")
    for place, number in enumerate(shown, 1):
        _timeline(figure.add_subplot(rows, _COLUMNS, place), names[number], outcomes[number])
    title = "Scores by frame, from the highest-scoring videos to the lowest"
    if any(outcome.is_anomalous and outcome.truth is not None for outcome in outcomes):
        title += "; the true anomalies are shaded"
    figure.suptitle(title)
    return render_figure(figure)


def _timeline(axes: Axes, name: str, outcome: Outcome) -> None:
    """Plot one video. Each point is the highest of its frames, so a long one keeps its peaks."""
    count = len(outcome.scores)
    frames = np.arange(0, count, math.ceil(count / _POINTS))
    axes.plot(frames, np.maximum.reduceat(outcome.scores, frames), linewidth=1.2)
    if outcome.truth is not None:
        bars = [(start, end - start) for start, end in spans_in(outcome.truth)]
        axes.broken_barh(bars, (-1, 3), color=BAD, alpha=0.2)
    axes.axhline(ALARM, color="grey", linewidth=0.6, linestyle=":")
    axes.set(xlim=(0, count), ylim=(-0.03, 1.03), yticks=[0, ALARM, 1])
    axes.tick_params(labelsize=8)
    label = "anomalous" if outcome.is_anomalous else "normal"
    axes.set_title(f"{name.rpartition('/')[2][-44:]} ({label})", fontsize=9, parse_math=False)


def _curves(outcomes: Sequence[Outcome]) -> Image:
    figure = Figure((5.4, 5), layout="constrained")
    axes = figure.add_subplot()
    for unit, found in {"frames": by_frame(outcomes), "videos": by_video(outcomes)}.items():
        if found and len(np.unique(found[0])) == 2:
            false, true, _ = roc_curve(*found)
            axes.plot(false, true, label=f"{unit} (AUC {auc(false, true):.3f})")
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.6, linestyle=":")
    axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right", frameon=False)
    axes.grid(alpha=0.3)
    return render_figure(figure)
