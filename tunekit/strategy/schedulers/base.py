"""What every scheduler has in common."""

from dataclasses import dataclass

from tunekit.spec.space import Point

MARGIN = 1.15
"""Jobs are planned to take this much longer than their trial's epochs so far."""


@dataclass(frozen=True)
class Plan:
    trial: int
    stop: int
    point: Point | None = None
    """Given for a new trial."""
