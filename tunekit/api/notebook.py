"""A search in Jupyter: its progress while it runs, and its result as a table."""

import importlib
import logging
import time
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from tunekit.data.files import some
from tunekit.environment import is_in_a_notebook
from tunekit.goal import Goal
from tunekit.ledger.events import Event, SearchClosed, SearchOpened
from tunekit.ledger.ledger import Watcher
from tunekit.ledger.state import SearchState
from tunekit.plurals import counted
from tunekit.report import formatting, wording
from tunekit.report.formatting import TrialSummary, format_score, format_value
from tunekit.report.status import budget_status, leading_trials, searched_keys
from tunekit.spec.durations import format_duration
from tunekit.spec.space import flatten

if TYPE_CHECKING:
    from tunekit.api.result import SearchResult

_ROWS = 10
_REFRESH_SECONDS = 0.5
_REFRESH_SECONDS_PER_TRIAL = 0.001


def notebook_progress() -> Watcher | None:
    """Return a watcher that shows a search's progress in the running cell, if there is one."""
    if not is_in_a_notebook():
        return None
    # As they load, tqdm and Ray ask for ipywidgets, which this display does without.
    warnings.filterwarnings("ignore", "IProgress not found")
    logging.getLogger("ray.widgets").setLevel(logging.WARNING)
    return _Progress()


class _Progress:
    """Keeps one output up to date. It needs no widgets, so it shows in any front end."""

    def __init__(self) -> None:
        self._display = importlib.import_module("IPython.display")
        self._output: Any = None
        self._due = 0.0

    def __call__(self, state: SearchState, event: Event) -> None:
        if time.monotonic() < self._due and not isinstance(event, SearchClosed):
            return
        shown = self._display.HTML(_progress_as_html(state))
        if self._output is None:
            self._output = self._display.display(shown, display_id=True)
        else:
            self._output.update(shown)
        pause = _REFRESH_SECONDS + len(state.trials) * _REFRESH_SECONDS_PER_TRIAL
        is_starting = isinstance(event, SearchOpened) or not state.scored(1)
        self._due = 0 if is_starting else time.monotonic() + pause


def _progress_as_html(state: SearchState) -> str:
    if state.closed and state.closed.outcome == "finished":
        return _paragraph(f"{wording.headline(state)}.")
    share, status = budget_status(state)
    bar = f'<progress value="{share:.3f}"></progress> {escape(status)}'
    return f"<p>{bar}</p>{_table(state.trials, state.goal, state.opened.epochs, None)}"


def result_as_html(result: "SearchResult") -> str:
    """Return the leading trials as a table, with the winner's score and files below it."""
    took = f"{counted(len(result.trials), 'trial')} in {format_duration(result.seconds)}"
    best, goal = result.best, Goal(result.metric, result.mode)
    parts = [
        _paragraph(f"{result.name}, {result.status}: {took}"),
        _table(result.trials, goal, result.epochs, best.number if best else None),
    ]
    return "".join([*parts, *map(_paragraph, _winner_lines(result))])


def _winner_lines(result: "SearchResult") -> Iterable[str]:
    if best := result.best:
        yield f"Winner: trial {best.number}, {result.metric} {format_score(best.value)}"
        if best.confirmed:
            yield f"Confirmed: {wording.describe_confirmation(best.confirmed, result.metric)}"
        last = wording.describe_last_score(result.metric, best.value, best.last_value, best.files)
        if last:
            yield f"Last: {last}"
        if best.test:
            yield f"Test: {formatting.format_scores(best.test)}"
        if best.unfinished:
            yield f"Caution: {best.unfinished}"
        if best.files:
            yield f"Files: {some(best.files, _ROWS)} in {result.folder}/winner"
    yield f"Folder: {result.folder}"


def _table(trials: Sequence[TrialSummary], goal: Goal, epochs: int, winner: int | None) -> str:
    winner_first = sorted(trials, key=lambda trial: trial.number != winner)
    shown = leading_trials(winner_first, goal, epochs, _ROWS)
    keys = searched_keys(shown)
    rows = [_row("th", ["trial", "state", "epochs", goal.metric, *keys])]
    for trial in shown:
        params = flatten(trial.params)
        role = {0: " baseline", winner: " winner"}.get(trial.number, "")
        state = f"failed: {trial.error}" if trial.error else trial.state
        cells = [f"{trial.number}{role}", state, str(trial.epochs), format_score(trial.value)]
        rows.append(_row("td", [*cells, *(format_value(params.get(key, "")) for key in keys)]))
    return f"<table>{''.join(rows)}</table>"


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"
