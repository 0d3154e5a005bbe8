"""Keep idle actors for a while. Tune would end them, and the next ones take seconds to start."""

import time
from collections.abc import Collection
from typing import Any

from ray.tune.experiment import Trial

_KEPT_SECONDS = 120.0
"""After the latest job began. Then their nodes are free to leave."""
_ANY_NUMBER = 10**6


class Spares:
    def __init__(self) -> None:
        self._wanted: Any = None
        self._held: Any = None
        self._until = 0.0

    def want_like(self, trial: Trial) -> None:
        self._wanted, self._until = trial.placement_group_factory, time.monotonic() + _KEPT_SECONDS

    def update(self, tune_controller: Any, pending: Collection[Trial]) -> None:
        """They give way to a job that needs other resources."""
        is_in_the_way = any(trial.placement_group_factory != self._wanted for trial in pending)
        wanted = None if is_in_the_way or time.monotonic() > self._until else self._wanted
        if wanted != self._held:
            if self._held:
                tune_controller._actor_cache.decrease_max(self._held, _ANY_NUMBER)
            if wanted:
                tune_controller._actor_cache.increase_max(wanted, _ANY_NUMBER)
            self._held = wanted
