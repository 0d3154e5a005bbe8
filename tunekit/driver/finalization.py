"""What is still to be done for the best trials, once the search and its confirmation are over."""

import logging
import re
from collections import Counter

from tunekit.contract import JobKind
from tunekit.driver.checkpoints import CheckpointManager
from tunekit.errors import TunekitError
from tunekit.ledger.events import SearchClosed
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import formatting
from tunekit.spec.durations import format_duration
from tunekit.strategy.schedulers.base import Plan

logger = logging.getLogger(__name__)

_MOST_REPAIRS = 3
"""Of one trial, whose weights may be deleted as fast as they are made."""


class Closing:
    def __init__(
        self, state: SearchState, keeper: CheckpointManager, delivers: bool, illustrated: int
    ):
        self._state, self._keeper = state, keeper
        self._delivers, self._illustrated = delivers, illustrated
        self._repairs = Counter[int]()

    def repair(self) -> Plan | None:
        """One that was cut short, or one for a winner whose weights are gone."""
        pausable = self._state.opened.pausable
        for trial in self._state.trials:
            is_short = trial.epochs < trial.target or not pausable
            if trial.in_repair and trial.state == "paused" and is_short:
                return Plan(trial.number, trial.target)
        winner = self._state.winner()
        if winner is None or self._state.delivery() or self._keeper.has_weights(winner):
            return None
        self._repairs[winner.number] += 1
        if self._repairs[winner.number] > _MOST_REPAIRS:
            raise TunekitError(f"the checkpoints of {winner} keep being lost or damaged")
        logger.warning("Training %s again, since it has won and its weights are gone", winner)
        return Plan(winner.number, winner.epochs if pausable else self._state.opened.epochs)

    def next_use(self) -> tuple[JobKind, Trial, int] | None:
        """With the epoch whose weights it uses."""
        state = self._state
        for place, trial in enumerate(state.ranked()[: max(1, self._illustrated)]):
            assert trial.best is not None
            is_due = place == 0 and not (state.delivery() or state.failed_delivery())
            if is_due and (self._delivers or self._keeper.has_something_to_ship(trial)):
                return "deliver", trial, trial.best.epoch
            is_wanted = place < self._illustrated and trial.illustrated != trial.best.epoch
            if is_wanted and self._keeper.has_weights(trial):
                return "illustrate", trial, trial.best.epoch
        return None


_TRACEBACK = "Traceback (most recent call last):"
_MOST_LINES = 40
_MEND = (
    "Once the trainer is mended, the same command goes on, and --retry-failed runs the failed "
    "trials again"
)


def ending(
    folder: SearchFolder, state: SearchState, interrupted: bool, gave_up: bool
) -> SearchClosed:
    if state.shared_file:
        return SearchClosed(outcome="failed", error=_why_spoiled(state.shared_file))
    if interrupted:
        return SearchClosed(outcome="interrupted")
    if gave_up or (state.failed() and not state.scored(1)):
        return SearchClosed(outcome="failed", error=_why_all_fail(folder, state))
    if state.winner() is None:
        return SearchClosed(outcome="failed", error=_why_no_winner(state))
    if delivered := state.failed_delivery():
        error = (
            f"the winner's test or export failed: {delivered.error}\n"
            f"Its output is in {folder.address(folder.output(delivered.trial))}. "
            "The same command tries again"
        )
        return SearchClosed(outcome="failed", error=error)
    return SearchClosed(outcome="finished")


def with_traceback(folder: SearchFolder, state: SearchState, error: str) -> str:
    """The user's own, from the output of the trial that `error` points to."""
    if delivered := state.failed_delivery():
        number, line = delivered.trial, delivered.error
    elif _MEND in error:
        alike = _most_common_failure(state)
        number, line = alike[0].number, alike[0].error
    else:
        return error
    output = (folder.read(folder.output(number)) or b"").decode(errors="replace")
    frames = output.rpartition(_TRACEBACK)[2].strip("\n") if _TRACEBACK in output else ""
    # Tunekit's own complaints have no name of an exception, and no traceback that would help.
    if str(line).partition(":")[0] not in _exceptions(frames):
        return error
    return "\n".join([error, "", _TRACEBACK, *frames.splitlines()[-_MOST_LINES:]])


def _exceptions(frames: str) -> list[str]:
    return re.findall(r"(?m)^(?:[\w<>]+\.)*(\w+)(?::|$)", frames)


def _most_common_failure(state: SearchState) -> list[Trial]:
    failed = state.failed()
    errors = dict(Counter(trial.error for trial in failed).most_common(1))
    return [trial for trial in failed if trial.error in errors]


def _why_spoiled(file: str) -> str:
    return (
        f"trials wrote to one shared file, {file}, so their scores are not ranked. Save to a "
        "relative path, which is private to each trial. If the path is relative already, the file "
        "was too large to copy and has been overwritten, so move it away. Then repeat the command "
        "with --retry-failed"
    )


def _why_all_fail(folder: SearchFolder, state: SearchState) -> str:
    first, *others = _most_common_failure(state)
    what = f"got past epoch {first.epochs}" if state.scored(1) else "gave a score"
    return (
        f"no trial {what}. {1 + len(others)} of {len(state.trials)} failed with: {first.error}\n"
        f"Its output is in {folder.address(folder.output(first.number))}. {_MEND}"
    )


def _why_no_winner(state: SearchState) -> str:
    if state.scored(1):
        remedy = ". A larger budget goes on searching" * (len(state.trials) > 1)
        return formatting.unmet_constraints(state) + remedy
    took = format_duration(state.latest.elapsed)
    return f"no trial had a score after {took}; give a search.time that is well above that"
