"""Progress on standard error: a live leaderboard on a terminal, and plain lines elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from tunekit.api.result import Interrupted, SearchFailed, SearchResult
from tunekit.cli.summary import leaderboard, print_result
from tunekit.cli.terminal import command_line, plain, progress
from tunekit.ledger.events import (
    ConfirmationPlanned,
    ConfirmationSkipped,
    EpochFinished,
    Event,
    JobEnded,
    SearchClosed,
    SearchOpened,
)
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import formatting
from tunekit.report.formatting import score, scores
from tunekit.spec.durations import format_duration

_LIVE_ROWS = 8
_QUIET_SECONDS = 30
"""Without a terminal, an epoch gets a line of its own after this long a silence."""
_FRESH_SECONDS_A_TRIAL = 0.001


class Progress:
    """A `Watcher` for a search's ledger."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._last_line = self._worked_out = 0.0
        self._status = ""

    def __call__(self, state: SearchState, event: Event) -> None:
        if isinstance(event, SearchOpened) and progress.is_interactive:
            self._live = Live(
                console=progress,
                get_renderable=lambda: _board(state),
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()
            progress.show_cursor()  # A process that is killed could not bring it back.
        elif isinstance(event, SearchOpened):
            self._last_line = event.elapsed
        elif isinstance(event, SearchClosed):
            self.close()
        elif isinstance(event, ConfirmationPlanned):
            trials = ", ".join(map(str, event.candidates))
            progress.print(f"Confirming trials {trials} on {len(event.seeds)} fresh seeds")
        elif isinstance(event, ConfirmationSkipped) and state.confirmed:
            progress.print(plain(f"The earlier confirmation stands: {event.reason}"))
        elif state.opened.spec["search"]["trials"] == 1 and state.stage == "searching":
            if isinstance(event, EpochFinished):
                progress.print(plain(_epoch_line(state, event)))
        elif isinstance(event, JobEnded | EpochFinished) and not self._live:
            trial = state.trial(event.trial)
            overdue = event.elapsed - self._last_line > _QUIET_SECONDS
            if isinstance(event, JobEnded) or (overdue and trial.epochs != trial.target):
                self._last_line = event.elapsed
                progress.print(plain(f"{_line(state, trial)}{self._budget(state)}"))

    def _budget(self, state: SearchState) -> str:
        """Working it out takes a pass over all trials, which is too much for each line."""
        if time.monotonic() - self._worked_out > len(state.trials) * _FRESH_SECONDS_A_TRIAL:
            self._status, self._worked_out = _status(state)[1], time.monotonic()
        return self._status

    def close(self) -> None:
        if self._live:
            self._live.stop()


def _line(state: SearchState, trial: Trial) -> str:
    metric, winner = state.goal.metric, state.winner()
    done = formatting.progress(trial.epochs, state.opened.epochs)
    news = trial.error or f"epoch {done}, {metric} {score(trial.value)}"
    best = f"best {score(winner.value)} (trial {winner.number}), " if winner else ""
    return f"{trial} {trial.state}: {news} | {best}"


def _epoch_line(state: SearchState, epoch: EpochFinished) -> str:
    took = format_duration(epoch.seconds) if epoch.seconds >= 10 else f"{epoch.seconds:.1f}s"
    done = formatting.progress(epoch.epoch, state.opened.epochs)
    return f"epoch {done} in {took}: {scores(epoch.metrics)}"


def _board(state: SearchState) -> RenderableType:
    share, status = _status(state)
    bar = Group(ProgressBar(total=1, completed=share, width=40), plain(f" {status}"))
    if state.opened.spec["search"]["trials"] == 1:
        return bar
    trials = list(state.trials)
    return Group(leaderboard(trials, state.goal, state.opened.epochs, _LIVE_ROWS, wrap=False), bar)


def _status(state: SearchState) -> tuple[float, str]:
    """The share of the budget that is used, and the same in words."""
    budget = state.opened.spec["search"]
    elapsed = state.latest.elapsed + time.time() - state.latest.time
    begun = len(state.trials)
    parts = [f"{begun}/{budget['trials']} trials" if budget["trials"] else f"{begun} trials"]
    parts.append(f"{format_duration(elapsed)} used")
    if reruns := state.planned_reruns():
        done = sum(_share_done(state, rerun) for rerun in reruns) / len(reruns)
        ended = sum(rerun.state in ("complete", "failed") for rerun in reruns)
        return done, f"{ended}/{len(reruns)} reruns, {parts[-1]}"
    share, left = 0.0, []
    if budget["time"]:
        share = elapsed / budget["time"]
        left.append((budget["time"] - elapsed, "{} left"))
    if budget["trials"]:
        done = sum(min(1, t.epochs / t.target) if t.state == "running" else 1 for t in state.trials)
        share = max(share, done / budget["trials"])
        if (estimate := _seconds_for_trials(state, budget["trials"])) is not None:
            left.append((estimate, "about {} left"))
    if left:
        seconds, words = min(left)
        parts.append(words.format(format_duration(seconds)))
    return min(share, 1), ", ".join(parts)


def _share_done(state: SearchState, trial: Trial) -> float:
    return trial.epochs / state.timings.length(trial)


def _seconds_for_trials(state: SearchState, trials: int) -> float | None:
    """If trials to come get as many epochs as those so far, and at the same pace."""
    since = state.opened.elapsed
    recent = [e.elapsed for t in state.trials for e in t.history if e.elapsed > since]
    if len(recent) < 2:
        return None
    pace = (max(recent) - min(recent)) / (len(recent) - 1)
    owed = sum(max(0, t.target - t.epochs) for t in state.trials if t.state == "running")
    usual = sum(max(trial.target, trial.epochs) for trial in state.trials) / len(state.trials)
    return pace * (owed + usual * max(0, trials - len(state.trials)))


_ONLY_ONCE = ("--fresh", "--retry-failed", "--accept-changes")


def watch(run: Callable[..., SearchResult], as_json: bool) -> None:
    shown, has_begun = Progress(), False

    def watcher(state: SearchState, event: Event) -> None:
        nonlocal has_begun
        has_begun = True
        shown(state, event)

    try:
        with closing(shown):
            result = run(watch=watcher)
    except SearchFailed as failure:
        print_result(failure.result, as_json)
        raise
    except Interrupted as interruption:
        if as_json or interruption.result.trials:
            print_result(interruption.result, as_json)
        # A stop during the preparation comes before these options have had their effect.
        done = _ONLY_ONCE if has_begun else ()
        again = command_line(*(word for word in sys.argv[1:] if word not in done))
        progress.print(f"Stopped. To resume: {again}")
        _exit(interruption.exit_status)
    print_result(result, as_json)


def _exit(status: int) -> NoReturn:
    """Python would wait for the threads of an abandoned preparation, such as a long download."""
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)
