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
from tunekit.cli.terminal import command_line, plain, stderr
from tunekit.contract import Metrics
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
from tunekit.plurals import plural
from tunekit.report import formatting
from tunekit.report.formatting import format_score, format_scores
from tunekit.report.status import budget_status
from tunekit.spec.durations import format_duration

_LIVE_ROWS = 8
_QUIET_SECONDS = 30
"""Without a terminal, an epoch gets a line of its own after this long a silence."""
_STATUS_SECONDS_PER_TRIAL = 0.001
"""The status takes a pass over all trials, so it is reused for this long for each trial."""
_ONE_TIME_OPTIONS = ("--fresh", "--retry-failed", "--accept-changes")


def run_with_progress(run: Callable[..., SearchResult], as_json: bool) -> None:
    """Call `run(watch=...)`, show the search's progress, and print its result however it ends."""
    display = _ProgressDisplay()
    try:
        with closing(display):
            result = run(watch=display)
    except SearchFailed as failure:
        print_result(failure.result, as_json)
        raise
    except Interrupted as interruption:
        if as_json or interruption.result.trials:
            print_result(interruption.result, as_json)
        # A stop during the preparation comes before these options have had their effect.
        used = _ONE_TIME_OPTIONS if display.has_begun else ()
        again = command_line(*(word for word in sys.argv[1:] if word not in used))
        stderr.print(f"Stopped. To resume: {again}")
        _exit(interruption.exit_status)
    print_result(result, as_json)


def _exit(status: int) -> NoReturn:
    # Python would wait for the threads of an abandoned preparation, such as a long download.
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)


class _ProgressDisplay:
    """A `Watcher` that shows the events of a search's ledger."""

    def __init__(self) -> None:
        self.has_begun = False
        self._live: Live | None = None
        self._last_line = self._status_time = 0.0
        self._status = ""
        self._last_epoch: tuple[int, Metrics] | None = None

    def __call__(self, state: SearchState, event: Event) -> None:
        self.has_begun = True
        if isinstance(event, SearchOpened) and stderr.is_interactive:
            self._live = Live(
                console=stderr,
                get_renderable=lambda: _live_view(state),
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()
            stderr.show_cursor()  # A process that is killed could not bring it back.
        elif isinstance(event, SearchOpened):
            self._last_line = event.elapsed
        elif isinstance(event, SearchClosed):
            self.close()
        elif isinstance(event, ConfirmationPlanned):
            trials = ", ".join(map(str, event.candidates))
            noun = plural(len(event.candidates), "trial")
            stderr.print(f"Confirming {noun} {trials} on {len(event.seeds)} fresh seeds")
        elif isinstance(event, ConfirmationSkipped) and state.confirmed:
            stderr.print(plain(f"The earlier confirmation stands: {event.reason}"))
        elif state.opened.spec["search"]["trials"] == 1 and state.stage == "searching":
            # A function's last epoch is recorded again when it returns, with its files.
            if isinstance(event, EpochFinished):
                if (event.epoch, event.metrics) != self._last_epoch:
                    stderr.print(plain(_epoch_line(state, event)))
                self._last_epoch = event.epoch, event.metrics
        elif isinstance(event, JobEnded | EpochFinished) and not self._live:
            trial = state.trial(event.trial)
            overdue = event.elapsed - self._last_line > _QUIET_SECONDS
            if isinstance(event, JobEnded) or (overdue and trial.epochs != trial.target):
                self._last_line = event.elapsed
                stderr.print(plain(f"{_trial_line(state, trial)}{self._recent_status(state)}"))

    def _recent_status(self, state: SearchState) -> str:
        if time.monotonic() - self._status_time > len(state.trials) * _STATUS_SECONDS_PER_TRIAL:
            _, self._status = budget_status(state)
            self._status_time = time.monotonic()
        return self._status

    def close(self) -> None:
        if self._live:
            self._live.stop()


def _trial_line(state: SearchState, trial: Trial) -> str:
    metric, winner = state.goal.metric, state.winner()
    done = formatting.format_epochs(trial.epochs, _planned_epochs(state, trial))
    outcome = trial.error or f"epoch {done}, {metric} {format_score(trial.value)}"
    best = f"best {format_score(winner.value)} (trial {winner.number}), " if winner else ""
    return f"{trial} {trial.state}: {outcome} | {best}"


def _planned_epochs(state: SearchState, trial: Trial) -> int:
    """Return `search.epochs`, unless the trial has a lower limit or has ended by itself."""
    is_known = state.opened.is_class or trial.state == "complete"
    return state.timings.length(trial) if is_known else state.opened.epochs


def _epoch_line(state: SearchState, epoch: EpochFinished) -> str:
    took = format_duration(epoch.seconds) if epoch.seconds >= 10 else f"{epoch.seconds:.1f}s"
    done = formatting.format_epochs(epoch.epoch, state.opened.epochs)
    return f"epoch {done} in {took}: {format_scores(epoch.metrics)}"


def _live_view(state: SearchState) -> RenderableType:
    share, status = budget_status(state)
    bar = Group(ProgressBar(total=1, completed=share, width=40), plain(f" {status}"))
    if state.opened.spec["search"]["trials"] == 1:
        return bar
    trials = list(state.trials)
    return Group(leaderboard(trials, state.goal, state.opened.epochs, _LIVE_ROWS, wrap=False), bar)
