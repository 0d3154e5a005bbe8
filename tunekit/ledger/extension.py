"""What the `search` section of a resumed search asks for, beyond the one that it has run with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunekit.ledger.trial import Trial


@dataclass(frozen=True)
class Extension:
    """Compares the `search` section that a search has run with, `before`, and a later one."""

    before: Mapping[str, Any]
    now: Mapping[str, Any]
    trials: list[Trial]

    def adds_work(self) -> bool:
        """Whether there is a larger budget, another reason to end, or a new confirmation."""
        if any(self.now.get(key) != self.before.get(key) for key in ("target", "plateau")):
            return True
        is_larger = self.raises_limit("trials") or self.raises_limit("time")
        return is_larger or self.has_new_confirm() or bool(self.revived())

    def raises_limit(self, key: str) -> bool:
        """Whether the limit `key`, such as `time`, has been raised or removed."""
        return (self.now.get(key) or math.inf) > (self.before.get(key) or math.inf)

    def revived(self) -> list[Trial]:
        """Return the trials that ran out of time, if `trial_timeout` now gives them more."""
        has_grown = self.raises_limit("trial_timeout")
        return [trial for trial in self.trials if trial.timed_out] if has_grown else []

    def has_new_confirm(self) -> bool:
        """Whether a confirmation is asked for that has not been asked for before."""
        before, now = self.before["confirm"], self.now["confirm"]
        return now != before if isinstance(now, dict) else bool(now and not before)
