"""How much of a time budget is left for training, with what has to follow it set aside."""

import logging
import math

from tunekit.ledger.ledger import Ledger
from tunekit.spec.durations import format_duration
from tunekit.strategy.confirmation import Confirmer
from tunekit.tasks.base.task import Prepared

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 4.0
"""For the report, and for Ray and MLflow to finish."""
_CLOSING_SECONDS_A_TRIAL = 0.013
"""For the table, the study and the report, which are written anew."""
_CLOSING_JOB_SECONDS, _EPOCHS_IN_A_CLOSING_JOB = 0.5, 1 / 10
"""Testing and drawing are each a pass without gradients over a smaller split."""
_GRACE = 0.03
"""The share of the budget by which the leader or a rerun may be later than was planned."""
_LEAST_OVERTIME = 300.0
"""A search without any score goes on past its budget for this long, or for the budget again."""
_OVERTIME_GRACE = 0.1
"""A first score that is late may have waited for a cache, and then the other epochs are quick. So
its trial goes on for this share of the wait."""
_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.05, 3.0
"""A search that leaves more than both unused says why."""


class Clock:
    """All its times are in seconds from now, and infinite without `search.time`."""

    def __init__(
        self, ledger: Ledger, prepared: Prepared, confirmer: Confirmer, illustrated: int
    ) -> None:
        self._ledger, self._state, self._confirmer = ledger, ledger.state, confirmer
        self._budget: float = ledger.state.opened.spec["search"]["time"] or math.inf
        self._prepared, self._illustrated = prepared, illustrated
        self._closing = self._confirming = 0.0
        self._without_a_score = 0.0
        """The latest time at which the search was seen to have none."""
        self.reconsider()

    def reconsider(self) -> None:
        """Work the reserves out anew, since other trials may now be the ones that need them."""
        if self._budget < math.inf:
            self._closing = self._closing_seconds()
            self._confirming = self._confirmer.reserve(self._state, self.for_training())

    def for_trials(self) -> float:
        """The time until the confirmation has to begin."""
        return self.for_training() - self._confirming

    def for_training(self) -> float:
        """The time until the winner's test and export have to begin."""
        return self._budget - self._closing - self._ledger.elapsed()

    def with_grace(self) -> float:
        """The time until even the leader and the reruns are cut short."""
        if self._without_a_score > self._budget:
            return self._without_a_score * (1 + _OVERTIME_GRACE) - self._ledger.elapsed()
        return self.for_training() + _GRACE * self._budget

    def for_a_first_score(self) -> float:
        """The time until a search gives up that has no score yet."""
        now = self._ledger.elapsed()
        left = self._budget + max(_LEAST_OVERTIME, self._budget) - now
        if self._without_a_score <= self._budget < now and left > 0:
            logger.warning(
                "search.time is used up, but no trial has a model yet. "
                "Training goes on until one has, for at most %s more",
                format_duration(left),
            )
        self._without_a_score = now
        return left

    def why_unused(self) -> str | None:
        """What to tell of a search whose training ends well before its time does."""
        left = self.for_training()
        if left <= max(_NOTABLE_SECONDS, _NOTABLE_SHARE * self._budget):
            return None
        unused = f"{format_duration(left)} of search.time"
        if self._state.confirmed:
            return f"the confirmation ended with {unused} to spare"
        return f"the last {unused} would not have finished another trial"

    def _closing_seconds(self) -> float:
        """The time of the closing jobs goes by the trials that would get them now."""
        state, prepared, timings = self._state, self._prepared, self._state.timings
        winner = state.winner()
        used = state.leaders(self._illustrated)
        if winner and prepared.delivers:
            used.append(winner)
        seconds = _CLOSING_SECONDS + len(state.trials) * _CLOSING_SECONDS_A_TRIAL
        for trial in used:
            seconds += _CLOSING_JOB_SECONDS + timings.start_up
            seconds += timings.epoch(trial) * _EPOCHS_IN_A_CLOSING_JOB
        export = prepared.delivery_epochs * timings.epoch(winner) if winner else 0
        return min(seconds, self._budget / 5) + min(export, self._budget / 2)
