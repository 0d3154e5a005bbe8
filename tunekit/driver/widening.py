"""Lets a search go on in a wider space, with its trials so far as results and as evidence."""

import json
import logging
import math
import re
from dataclasses import replace

from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted
from tunekit.report.formatting import format_extent
from tunekit.spec.model import Spec
from tunekit.spec.space_changes import SpaceChange, space_changes
from tunekit.spec.space_reader import space_of

logger = logging.getLogger(__name__)

_LEAST_TIME_SHARE = 1 / 4
"""Once a search's trials are over, less of its time would not pay for more and a confirmation."""
_MAX_NAMED_CHANGES = 8


def changes_of_space(earlier: SearchState, spec: Spec) -> list[SpaceChange]:
    """Return how the space of `spec` differs from the one that the search last ran in."""
    before, now = earlier.opened.spec, {"space": json.loads(json.dumps(spec.space.as_written()))}
    return [] if before["space"] == now["space"] else space_changes(space_of(before), space_of(now))


def is_wider(earlier: SearchState, spec: Spec) -> bool:
    """Whether the space of `spec` has a setting that is new or wider."""
    return any(change.is_wider for change in changes_of_space(earlier, spec))


def in_stored_space(earlier: SearchState, spec: Spec) -> Spec:
    """Return `spec` with the space that the search last ran in."""
    return replace(spec, space=space_of(earlier.opened.spec))


def budget_overrides(earlier: SearchState, spec: Spec) -> list[str]:
    """Return an override for each limit of `spec` that leaves no room for a new trial."""
    search, used = spec.search, earlier.latest.elapsed
    overrides = []
    if len(earlier.trials) >= (search.trials or math.inf):
        overrides.append(f"search.trials={2 * len(earlier.trials)}")
    if search.time:
        has_finished = earlier.closed is not None and earlier.closed.outcome == "finished"
        is_over = has_finished or earlier.stage != "searching"
        is_raised = earlier.extension(search.model_dump()).raises_limit("time")
        least = _LEAST_TIME_SHARE * search.time if is_over and not is_raised else 0
        if search.time - used <= least:
            overrides.append(f"search.time={math.ceil(2 * max(search.time, used) / 60)}m")
    return overrides


def within_budget(earlier: SearchState, spec: Spec) -> Spec:
    """Return `spec`, but in the stored space if it has no budget to try its wider one.

    The ledger then never has the wider space, so the search's results and its confirmation stand,
    and its former spec still resumes it.
    """
    if not (is_wider(earlier, spec) and (overrides := budget_overrides(earlier, spec))):
        return spec
    logger.warning(
        "The budget is spent, so the search keeps its old space. "
        "Add %s to go on in the wider one, where %s",
        " ".join(overrides),
        _describe(changes_of_space(earlier, spec)),
    )
    return in_stored_space(earlier, spec)


def announce_widening(earlier: SearchState, spec: Spec) -> None:
    """Log in one line what is wider in the space of `spec`, if anything is."""
    if changes := changes_of_space(earlier, spec):
        kept = counted(len(earlier.trials), "earlier trial")
        logger.info("Widening the space, and keeping %s: %s", kept, _describe(changes))


def missing_parameter_error(trial: Trial, error: str) -> str | None:
    """Return what to tell the user if `error` says that the code needs what `trial` never had."""
    for keys in trial.lacks:
        if re.search(rf"""['"]{re.escape(keys[-1])}['"]""", error):
            return (
                f"{trial} is from before {'.'.join(keys)} was added to the space, and the code now "
                f"requires it ({error}). The search has stopped, so that its earlier trials keep "
                "their scores. Let the code fall back on what it did before, as with "
                f"params.get({keys[-1]!r}, OLD_VALUE), and repeat the command with --accept-changes"
            )
    return None


def _describe(changes: list[SpaceChange]) -> str:
    texts = [
        f"{change.key} is now {format_extent(change.now)} (was {format_extent(change.before)})"
        if change.before and change.now
        else f"{change.key} is new"
        for change in changes
    ]
    more = len(texts) - _MAX_NAMED_CHANGES
    return "; ".join(texts[:_MAX_NAMED_CHANGES]) + (f"; and {more:,} more" if more > 0 else "")
