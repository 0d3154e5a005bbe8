"""The report's charts, as figures that can become SVG files, and the plot of `lr-find`."""

import heapq
import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from tunekit.goal import Goal
from tunekit.ledger.events import Confirmed
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report.edges import position
from tunekit.report.formatting import format_score, format_value
from tunekit.report.wording import name_defaults
from tunekit.spec.space import Dimension, Range

if TYPE_CHECKING:
    from tunekit.training.probes import RangeTest

P = ParamSpec("P")

MISSES = "misses the constraints"
COLOURS = {
    "winner": "#d55e00",
    "defaults": "#1f2328",
    "complete": "#0072b2",
    "pruned": "#a9b4bf",
    "unfinished": "#56b4e9",
    "failed": "#cc79a7",
    "rerun": "#009e73",
    MISSES: "#e69f00",
}
"""The colour of each role that a trial can have. They stay apart for the colour-blind."""
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tunekit",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaeef2",
}
_MAX_CURVES = 300
_MAX_DOTS = 800
_MAX_LABELS = 12
_ROOMY_LABELS = 5
"""Of a choice with more options, only those that were tried are shown."""


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        yield


class Chart(Figure):
    """A figure that a notebook shows whether or not pyplot is in use."""

    def svg(self) -> bytes:
        """Return the chart as an SVG file."""
        with _styled():
            self.savefig(
                file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None}
            )
        return file.getvalue()

    def _repr_svg_(self) -> str:
        return self.svg().decode()


def _chart(
    width: float = 4.8, height: float = 2.9
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Chart]]:
    """Turn a function that draws on axes into one that returns a chart of this size in inches.

    The margins are fixed, since fitting them would double the time of each chart.
    """

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Chart]:
        @wraps(draw)
        def render(*arguments: P.args, **options: P.kwargs) -> Chart:
            with _styled():
                chart = Chart(figsize=(width, height))
                box = 0.7 / width, 0.45 / height, 1 - 0.9 / width, 1 - 0.6 / height
                draw(chart.add_axes(box), *arguments, **options)
            return chart

        return render

    return decorate


@_chart()
def seeds(axes: Axes, state: SearchState, confirmed: Confirmed) -> None:
    """Draw each candidate's reruns on fresh seeds, and their mean."""
    shown = sorted(confirmed.candidates, key=lambda each: state.goal.loss(each.mean))
    shown = [each for place, each in enumerate(shown) if place < 6 or each.number == 0]
    for place, each in enumerate(shown):
        colour = COLOURS[_role(state.trials[each.number], state.winner())]
        axes.plot([place] * len(each.values), each.values, "o", color=colour, alpha=0.6, ms=5)
        axes.hlines(each.mean, place - 0.25, place + 0.25, color=colour)
    defaults = name_defaults(state.has_new_defaults).replace(" ", "\n")
    names = [f"trial {each.number}" if each.number else defaults for each in shown]
    axes.set_xticks(range(len(shown)), names)
    axes.set(xlim=(-0.6, len(shown) - 0.4), ylabel=_label(state.goal.metric))


@_chart()
def progress(axes: Axes, state: SearchState) -> None:
    """Draw each trial's best score at the time that it came, and the best so far."""
    metric, scored = state.goal.metric, state.leaders()
    epochs = [e for trial in scored for e in trial.history if metric in e.metrics]
    epochs = [epoch for epoch in epochs if not state.goal.rank(epoch.metrics)[0]]
    epochs.sort(key=lambda epoch: epoch.elapsed)
    unit = _time_axis(axes, state)
    records = epochs[:1]
    for epoch in epochs:
        if state.goal.improves(epoch.metrics[metric], records[-1].metrics[metric]):
            records.append(epoch)
    times, values = [e.elapsed / unit for e in records], [e.metrics[metric] for e in records]
    axes.step(
        [*times, state.latest.elapsed / unit],
        [*values, values[-1]],
        where="post",
        color="#57606a",
        lw=1,
    )
    _scatter(axes, state, scored, [trial.best.elapsed / unit for trial in scored if trial.best])


@_chart()
def curves(axes: Axes, state: SearchState) -> None:
    """Draw the trials' scores by epoch."""
    metric, winner = state.goal.metric, state.winner()
    shown = [trial for trial in _sample(state, _MAX_CURVES) if trial.value is not None]
    scores = []
    for role in reversed(COLOURS):
        lines = [
            [(e.epoch, e.metrics[metric]) for e in trial.history if metric in e.metrics]
            for trial in shown
            if _role(trial, winner) == role
        ]
        if lines:
            width = 2 if role in ("winner", "defaults") else 0.8
            axes.add_collection(LineCollection(lines, color=COLOURS[role], linewidth=width))
            ends = np.array([line[-1] for line in lines])
            axes.plot(*ends.T, "o", color=COLOURS[role], ms=2 + width, zorder=2)
            scores += [value for line in lines for _, value in line]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    _score_axis(axes, state, scores)


@_chart(3.6, 2.4)
def against_score(axes: Axes, state: SearchState, name: str, dimension: Dimension) -> None:
    """Draw one parameter against the score. Failed trials are crosses along the bottom."""
    trials = [trial for trial in _sample(state, _MAX_DOTS) if name in trial.point]
    places: list[Any] = [trial.point[name] for trial in trials]
    if not isinstance(dimension, Range):
        options = list(dimension.options())
        if places and len(options) > _ROOMY_LABELS:
            options = [option for option in options if option in places]
        jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(trials))
        places = [options.index(value) + by for value, by in zip(places, jitter, strict=True)]
        ticks = range(0, len(options), len(options) // _MAX_LABELS + 1)
        width = max(3, 36 // len(ticks))
        labels = [textwrap.wrap(_label(options[n], 2 * width), width)[:2] for n in ticks]
        axes.set_xticks(ticks, ["\n".join(lines) for lines in labels])
        axes.set_xlim(-0.5, len(options) - 0.5)
    else:
        _range_axis(axes, dimension)
    placed = list(zip(trials, places, strict=True))
    scored = [(trial, place) for trial, place in placed if trial.value is not None]
    _scatter(axes, state, [trial for trial, _ in scored], [place for _, place in scored])
    failed = [place for trial, place in placed if trial.state == "failed"]
    bottom = axes.get_xaxis_transform()
    axes.plot(failed, [0.03] * len(failed), "x", color=COLOURS["failed"], transform=bottom)


@_chart(9.8, 3.4)
def parallel_coordinates(
    axes: Axes, state: SearchState, dimensions: Mapping[str, Dimension]
) -> None:
    """Draw each trial as a line through its parameters and its score, the better ones darker.

    A line has a gap where its trial lacks a parameter. The score's axis goes by rank, with the
    best at the top, so that a diverged trial does not squeeze the others together.
    """
    sampled = {trial.number for trial in _sample(state, _MAX_CURVES)}
    trials = [trial for trial in reversed(state.ranked()) if trial.number in sampled]
    ranks = np.linspace(0, 1, len(trials))
    columns = [_coordinate(trials, name, dimension) for name, dimension in dimensions.items()]
    ticks = {ranks[n]: format_score(trials[n].value) for n in (0, len(trials) // 2, -1)}
    columns.append((list(ranks), ticks))
    places = np.array([places for places, _ in columns]).T
    lines = [list(enumerate(row)) for row in places]
    colours = matplotlib.colormaps["Blues"](0.2 + 0.8 * ranks**3)
    axes.add_collection(LineCollection(lines, colors=colours, linewidth=0.9))
    axes.plot(places[-1], "o-", color=COLOURS["winner"], lw=2.2, ms=4)
    backing = {"boxstyle": "square,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.8}
    for x, (_, labels) in enumerate(columns):
        axes.plot([x, x], [0, 1], color="#57606a", lw=0.8)
        for y, text in labels.items():
            axes.text(x - 0.04, y, text, ha="right", va="center", size=8, bbox=backing)
    names = [textwrap.fill(_label(name, 40), 20) for name in (*dimensions, state.goal.metric)]
    axes.set_xticks(range(len(columns)), names)
    axes.set(xlim=(-0.25, len(dimensions) + 0.2), ylim=(-0.05, 1.03), yticks=[], frame_on=False)
    axes.tick_params(length=0)


def _coordinate(
    trials: Sequence[Trial], name: str, dimension: Dimension
) -> tuple[list[float], dict[float, str]]:
    """Return each trial's height on a parameter's axis, from 0 to 1, and the labels by height."""
    values: list[Any] = [trial.point[name] for trial in trials if name in trial.point]
    if isinstance(dimension, Range):
        heights = {value: position(dimension, value) for value in values}
        labels = {0.0: _label(dimension.low), 1.0: _label(dimension.high)}
    else:
        options = [option for option in dimension.options() if option in values]
        heights = {option: (n + 0.5) / len(options) for n, option in enumerate(options)}
        shown = options[:: len(options) // _MAX_LABELS + 1]
        labels = {heights[option]: _label(option, 16) for option in shown}
    return [heights[t.point[name]] if name in t.point else np.nan for t in trials], labels


@_chart()
def trade_off(axes: Axes, state: SearchState, front: Sequence[Trial], other: Goal) -> None:
    """Draw the first objective against `other`. With more than two, the front is no line here."""

    def places(trials: Sequence[Trial], axis: Goal = other) -> list[float]:
        return [trial.best.metrics[axis.metric] for trial in trials if trial.best]

    shown = [trial for trial in _sample(state, _MAX_DOTS) if trial.best]
    _scatter(axes, state, shown, places(shown))
    line = "-" if len(state.goal.others) == 1 else ""
    x, y = places(front), places(front, state.goal)
    axes.plot(x, y, "o", ms=11, mfc="none", color="#57606a", lw=0.8, ls=line, ds="steps-pre")
    for limit in (each.limit for each in state.goal.constraints if each.metric == other.metric):
        if min(places(shown)) <= limit <= max(places(shown)):
            axes.axvline(limit, color=COLOURS[MISSES], ls=":")
    if 0 < 30 * min(places(shown)) < max(places(shown)):
        axes.set_xscale("log")
    axes.set_xlabel(_label(other.metric))


@_chart(9.8, 2.2)
def timeline(axes: Axes, state: SearchState) -> None:
    """Draw the jobs over time, each in the first free slot, since the ledger names no slots."""
    unit = _time_axis(axes, state)
    winner = state.winner()
    trials = [*state.trials, *state.reruns]
    jobs = sorted((*span, _role(trial, winner)) for trial in trials for span in trial.spans)
    free, busy = list[int](), list[tuple[float, int]]()
    bars: dict[str, list[list[tuple[float, float]]]] = {}
    for start, end, role in jobs:
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        slot = heapq.heappop(free) if free else len(busy) + 1
        heapq.heappush(busy, (end, slot))
        left, right, top, bottom = start / unit, end / unit, slot - 0.4, slot + 0.4
        bar = [(left, top), (right, top), (right, bottom), (left, bottom)]
        bars.setdefault(role, []).append(bar)
    gap = 0.6 if len(jobs) < _MAX_CURVES else 0
    for role, shapes in bars.items():
        axes.add_collection(PolyCollection(shapes, fc=COLOURS[role], ec="white", linewidth=gap))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(ylim=(len(free) + len(busy) + 0.6, 0.4), ylabel="slot")
    axes.set_xlim(left=jobs[0][0] / unit if jobs else 0)
    axes.grid(False)


def plot_range_test(test: "RangeTest", title: str, file: Path) -> None:
    """Save the plot of a learning-rate range test, in the format of the file's suffix."""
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


def _sample(state: SearchState, most: int) -> list[Trial]:
    """Return the best trials, and an even sample of about `most` that starts with the baseline."""
    best = {trial.number for trial in state.ranked()[:20]}
    every = (len(state.trials) - 1) // most + 1
    return [trial for trial in state.trials if trial.number in best or not trial.number % every]


def _role(trial: Trial, winner: Trial | None) -> str:
    if trial is winner:
        return "winner"
    if trial.state == "failed":
        return "failed"
    if trial.number > 0 and trial.best and not trial.meets_constraints:
        return MISSES
    if trial.number <= 0:
        return "rerun" if trial.number else "defaults"
    return trial.state if trial.state in COLOURS else "unfinished"


def _scatter(
    axes: Axes, state: SearchState, trials: Sequence[Trial], places: Sequence[float]
) -> None:
    winner = state.winner()
    points: dict[str, list[Any]] = {}
    for trial, place in zip(trials, places, strict=True):
        points.setdefault(_role(trial, winner), []).append((place, trial.value))
    for role in filter(points.__contains__, reversed(COLOURS)):
        usual = "o", 5 if len(trials) < 100 else 2.5
        marker, size = {"winner": ("*", 13), "defaults": ("D", 6)}.get(role, usual)
        axes.plot(*np.array(points[role]).T, marker, color=COLOURS[role], ms=size, mew=0)
    _score_axis(axes, state, [trial.value for trial in trials if trial.value is not None])


def _score_axis(axes: Axes, state: SearchState, scores: Sequence[float]) -> None:
    """Set up the y axis. Losses may get a log scale, lest diverged trials flatten the others."""
    if scores and state.goal.mode == "min" and 0 < 100 * min(scores) < max(scores):
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:.5g}")
    axes.set_ylabel(_label(state.goal.metric))
    axes.margins(y=0.08)


def _range_axis(axes: Axes, span: Range) -> None:
    if span.log:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        steps = (1, 3) if span.high / span.low < 500 else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=6))
    if not span.log or span.high / span.low < 10:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=span.whole))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.update_datalim([(span.low, 0), (span.high, 0)], updatey=False)


def _time_axis(axes: Axes, state: SearchState) -> int:
    """Set up the x axis for the search's time, and return the seconds in its unit."""
    seconds = max(state.latest.elapsed, 1e-3)
    units = [(3600, "hours"), (60, "minutes")]
    unit, name = next((each for each in units if seconds > 3 * each[0]), (1, "seconds"))
    axes.set(xlim=(0, 1.02 * seconds / unit), xlabel=f"{name} since the start")
    return unit


def _label(value: Any, most: int = 30) -> str:
    """Return a short label without control characters, which XML cannot hold."""
    text = "".join(each if each.isprintable() else " " for each in format_value(value))
    return text if len(text) <= most else f"{text[: most - 1]}…"
