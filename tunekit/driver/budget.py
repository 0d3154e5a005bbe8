"""The time budget: how long training may go on, with time reserved for what has to follow it."""

import logging
import math

from tunekit.ledger.ledger import Ledger
from tunekit.ledger.trial import Trial
from tunekit.spec.durations import format_duration
from tunekit.strategy.confirmation import Confirmer
from tunekit.strategy.schedulers.base import Scheduler
from tunekit.tasks.base.task import Prepared

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 4.0
"""The time for writing the report, and for Ray and MLflow to finish."""
_SHUTDOWN_SECONDS_PER_TRIAL = 0.013
"""The time that a trial adds to the table, the study and the report, which are written anew."""
_FINAL_JOB_SECONDS, _EPOCHS_PER_FINAL_JOB = 0.5, 1 / 10
"""Testing and drawing are each a pass without gradients over a smaller split."""
_GRACE = 0.03
"""The share of the budget by which the leader or a rerun may be later than was planned."""
_MIN_OVERTIME_SECONDS = 300.0
"""A search without any score goes on past its budget for this long, or for the budget again."""
_OVERTIME_GRACE = 0.1
"""A first score that is late may have waited for a cache, and then the other epochs are quick. So
its trial goes on for this share of the wait."""
_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.05, 3.0
"""A search that leaves more than both unused says why."""


class TimeBudget:
    """Divides `search.time` among the trials, the confirmation, and the winner's test and export.

    All times are in seconds from now, and are infinite if the spec has no `search.time`.

    Args:
        illustrated: How many of the best trials get pictures at the end.
    """

    def __init__(
        self,
        ledger: Ledger,
        prepared: Prepared,
        confirmer: Confirmer,
        illustrated: int,
        scheduler: Scheduler,
    ) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._prepared = prepared
        self._confirmer = confirmer
        self._illustrated = illustrated
        self._scheduler = scheduler
        self._total: float = ledger.state.opened.spec["search"]["time"] or math.inf
        self._final_reserve = self._confirmation_reserve = 0.0
        self._last_without_score = 0.0
        """The latest elapsed time at which the search was seen to have no score."""
        self.update_reserves()

    def update_reserves(self) -> None:
        """Work the reserves out anew, since other trials may now be the ones that need them."""
        if self._total < math.inf:
            self._final_reserve = self._final_seconds()
            self._confirmation_reserve = self._confirmer.reserve(self._state, self.for_training())

    def for_trials(self) -> float:
        """Return the time until the confirmation has to begin."""
        return self.for_training() - self._confirmation_reserve

    def for_training(self) -> float:
        """Return the time until the winner's test and export have to begin."""
        return self._total - self._final_reserve - self._ledger.elapsed()

    def with_grace(self) -> float:
        """Return the time until even the leader and the reruns are cut short."""
        if self._last_without_score > self._total:
            return self._last_without_score * (1 + _OVERTIME_GRACE) - self._ledger.elapsed()
        return self.for_training() + _GRACE * self._total

    def seconds_left(self, trial: Trial) -> float:
        """Return the time until the job that trains `trial` is cancelled."""
        if self._total == math.inf or trial.in_repair:  # A winner without weights is of no use.
            return math.inf
        if not self._has_a_model():
            return self._for_a_first_score()
        if self._state.stage != "searching" or self._scheduler.leads(trial):
            return self.with_grace()
        return self.for_trials()

    def allows_another_epoch(self, trial: Trial) -> bool:
        """Whether a running trial has time for its next report, or may need less than usual."""
        timings = self._state.timings
        may_be_quicker = self._scheduler.leads(trial) and not timings.has_steady_pace(trial)
        may_return = not self._prepared.is_class and trial.epochs >= timings.length(trial)
        needed = 0 if may_be_quicker or may_return else timings.epoch(trial)
        return self.seconds_left(trial) >= needed

    def allows_overtime(self) -> bool:
        """Whether training may go on past the budget, so that the search does not end empty."""
        return not self._has_a_model() and self._for_a_first_score() > 0

    def unused_time_reason(self) -> str | None:
        """Return why training has ended well before the budget did, or None if it has not."""
        left = self.for_training()
        if left <= max(_NOTABLE_SECONDS, _NOTABLE_SHARE * self._total):
            return None
        unused = f"{format_duration(left)} of search.time"
        if self._state.confirmed:
            return f"the confirmation ended with {unused} to spare"
        return f"the last {unused} would not have finished another trial"

    def _has_a_model(self) -> bool:
        """Whether the best trial has something to export, or will gain nothing by a longer wait.

        A function saves its model at its end, which is due after `search.epochs` reports.
        """
        opened = self._state.opened
        return any(
            opened.is_class
            or best.state == "complete"
            or best.timed_out
            or best.epochs > opened.epochs
            for best in self._state.scored(1)
        )

    def _for_a_first_score(self) -> float:
        """Return the time until a search with no score gives up, and warn when overtime begins."""
        now = self._ledger.elapsed()
        left = self._total + max(_MIN_OVERTIME_SECONDS, self._total) - now
        if self._last_without_score <= self._total < now and left > 0:
            logger.warning(
                "search.time is used up, but no trial has a model yet. "
                "Training goes on until one has, for at most %s more",
                format_duration(left),
            )
        self._last_without_score = now
        return left

    def _final_seconds(self) -> float:
        """Estimate the time of all that follows training, by the trials that lead now."""
        state, timings = self._state, self._state.timings
        winner = state.winner()
        trials = state.leaders(self._illustrated)
        if winner and self._prepared.delivers:
            trials.append(winner)
        seconds = _SHUTDOWN_SECONDS + len(state.trials) * _SHUTDOWN_SECONDS_PER_TRIAL
        if (closing := self._scheduler.closing_seconds(self._illustrated)) is not None:
            return seconds + closing
        for trial in trials:
            seconds += _FINAL_JOB_SECONDS + timings.start_up
            seconds += timings.epoch(trial) * _EPOCHS_PER_FINAL_JOB
        export = self._prepared.delivery_epochs * timings.epoch(winner) if winner else 0
        return min(seconds, self._total / 5) + min(export, self._total / 2)
