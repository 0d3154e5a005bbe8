"""How a run of a search ended, and what the user is told of one that failed."""

import re
from collections import Counter
from dataclasses import dataclass

from tunekit.ledger.events import SearchClosed
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import wording
from tunekit.spec.durations import format_duration
from tunekit.spec.model import Spec

_TRACEBACK = "Traceback (most recent call last):"
_MAX_TRACEBACK_LINES = 40
_RETRY_HINT = "Once the trainer is mended, the same command goes on"


@dataclass(frozen=True)
class EndedRun:
    """A search as one run of the command has left it."""

    folder: SearchFolder
    spec: Spec
    state: SearchState | None
    """The state of its ledger, or None if a new search was stopped before it opened its ledger."""
    signal_number: int | None
    """The signal that interrupted the search, if one did."""


def closing_event(
    folder: SearchFolder, state: SearchState, interrupted: bool, gave_up: bool
) -> SearchClosed:
    """Return the last event of a run, with its outcome and any error for the user."""
    if state.shared_file:
        return SearchClosed(outcome="failed", error=_shared_file_error(state.shared_file))
    if interrupted:
        return SearchClosed(outcome="interrupted")
    if gave_up or (state.failed() and not state.scored(1)):
        return SearchClosed(outcome="failed", error=_all_failed_error(folder, state))
    if state.winner() is None:
        return SearchClosed(outcome="failed", error=_no_winner_error(state))
    if delivered := state.failed_delivery():
        error = (
            f"the winner's test or export failed: {delivered.error}\n"
            f"Its output is in {folder.address(folder.output(delivered.trial))}. "
            "The same command tries again"
        )
        return SearchClosed(outcome="failed", error=error)
    return SearchClosed(outcome="finished")


def with_traceback(folder: SearchFolder, state: SearchState, error: str) -> str:
    """Return a search's `error` with the user's traceback, from the trial that it points to."""
    if delivered := state.failed_delivery():
        number, line = delivered.trial, delivered.error
    elif _RETRY_HINT in error:
        trial = _trials_with_commonest_error(state)[0]
        number, line = trial.number, trial.error
    else:
        return error
    output = folder.end_of_output(number)
    frames = output.rpartition(_TRACEBACK)[2].strip("\n") if _TRACEBACK in output else ""
    # Tunekit's own complaints have no name of an exception, and no traceback that would help.
    if str(line).partition(":")[0] not in _exception_names(frames):
        return error
    return "\n".join([error, "", _TRACEBACK, *frames.splitlines()[-_MAX_TRACEBACK_LINES:]])


def _exception_names(frames: str) -> list[str]:
    return re.findall(r"(?m)^(?:[\w<>]+\.)*(\w+)(?::|$)", frames)


def _trials_with_commonest_error(state: SearchState) -> list[Trial]:
    failed = state.failed()
    errors = dict(Counter(trial.error for trial in failed).most_common(1))
    return [trial for trial in failed if trial.error in errors]


def _shared_file_error(file: str) -> str:
    return (
        f"trials wrote to one shared file, {file}, so their scores are not ranked. Save to a "
        "relative path, which is private to each trial. If the path is relative already, the file "
        "was too large to copy and has been overwritten, so move it away. If another program "
        "writes it, wait for that to end. Then repeat the command with --retry-failed"
    )


def _all_failed_error(folder: SearchFolder, state: SearchState) -> str:
    first, *others = _trials_with_commonest_error(state)
    what = f"got past epoch {first.epochs}" if state.scored(1) else "gave a score"
    is_training = state.opened.spec["search"]["trials"] == 1
    retry = "" if is_training else ", and --retry-failed runs the failed trials again"
    return (
        f"no trial {what}. {1 + len(others)} of {len(state.trials)} failed with: {first.error}\n"
        f"Its output is in {folder.address(folder.output(first.number))}. {_RETRY_HINT}{retry}"
    )


def _no_winner_error(state: SearchState) -> str:
    if state.scored(1):
        remedy = ". A larger budget goes on searching" if len(state.trials) > 1 else ""
        return wording.describe_unmet_constraints(state) + remedy
    if state.trials and all(trial.stopped for trial in state.trials):
        return "every trial was stopped with `tunekit stop` before it had a score"
    if state.trials and all(trial.pruned_by_scheduler for trial in state.trials):
        return "every trial raised TrialPruned before it had reported a score"
    took = format_duration(state.latest.elapsed)
    return f"no trial had a score after {took}; give a search.time that is well above that"
