"""How a driver's turn ended, and what a user is told of a search that failed."""

import re
from collections import Counter

from tunekit.ledger.events import SearchClosed
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import formatting
from tunekit.spec.durations import format_duration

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
