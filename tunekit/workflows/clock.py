"""How much of a time budget is left for training, with what has to follow it set aside."""

import math

from tunekit.ledger.events import EpochFinished
from tunekit.ledger.ledger import Ledger
from tunekit.strategy.confirmation import Confirmer
from tunekit.tasks.task import Prepared

_CLOSING_SECONDS = 6.0
"""For the report, and for Ray and MLflow to finish."""
_CLOSING_SECONDS_A_TRIAL = 0.013
"""For the table, the study and the report, which are written anew."""
_EPOCHS_IN_A_CLOSING_JOB = 1 / 10
"""Testing and drawing are each a pass without gradients over a smaller split."""


class Clock:
    def __init__(
        self, ledger: Ledger, prepared: Prepared, confirmer: Confirmer, illustrated: int
    ) -> None:
        self._ledger, self._state, self._confirmer = ledger, ledger.state, confirmer
        self._budget = ledger.state.opened.spec["search"]["time"]
        self._closing_jobs = prepared.delivers + illustrated
        self._delivery_epochs = prepared.delivery_epochs
        epochs = (epoch for trial in ledger.state.trials for epoch in trial.history[-1:])
        self._slowest_epoch = max((epoch.seconds for epoch in epochs), default=0.0)
        self._for_reruns = 0.0
        self.reconsider()

    def observe(self, epoch: EpochFinished) -> None:
        self._slowest_epoch = max(self._slowest_epoch, epoch.seconds)

    def reconsider(self) -> None:
        """After a job, since other trials may be the ones to confirm now."""
        self._for_reruns = self._confirmer.reserve(self._state) if self._budget else 0

    def for_trials(self) -> float:
        return self.for_reruns() - self._for_reruns

    def for_reruns(self) -> float:
        if self._budget is None:
            return math.inf
        closing = self._closing_jobs * (0.5 + self._slowest_epoch * _EPOCHS_IN_A_CLOSING_JOB)
        closing += _CLOSING_SECONDS + len(self._state.trials) * _CLOSING_SECONDS_A_TRIAL
        kept = min(closing, self._budget / 5) + min(self._delivery(), self._budget / 2)
        return self._budget - kept - self._ledger.elapsed()

    def _delivery(self) -> float:
        """The seconds of training that the present leader's export would take."""
        leader = self._state.winner() if self._delivery_epochs else None
        return self._delivery_epochs * leader.seconds / leader.epochs if leader else 0
