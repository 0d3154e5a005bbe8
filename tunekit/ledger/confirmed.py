"""What a confirmation found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Self

from tunekit.ledger.events import WinnerConfirmed


@dataclass(frozen=True)
class Candidate:
    number: int
    mean: float
    values: list[float]
    """For each seed."""


@dataclass(frozen=True)
class Confirmed:
    """The winner's score on fresh seeds. Its intervals hold the true value 95% of the time."""

    number: int
    mean: float
    interval: list[float]
    gain: float | None
    """Over the baseline's mean, and positive if better. None if the baseline failed."""
    gain_interval: list[float] | None
    within_noise: bool | None
    """Whether the gain could be none."""
    seeds: list[int]
    candidates: list[Candidate]
    failed: list[int]
    """Trials that failed on one of the seeds, and are out."""
    missed: list[int] = field(default_factory=list)
    """Trials that missed the constraints on most seeds. One of them wins only if no other can."""

    @classmethod
    def of(cls, event: WinnerConfirmed, missed: Sequence[int] = ()) -> Self:
        scored = zip(event.candidates, event.scores, strict=True)
        return cls(
            number=event.trial,
            mean=event.mean,
            interval=event.interval,
            gain=event.gain,
            gain_interval=event.gain_interval,
            within_noise=event.gain_interval[0] <= 0 if event.gain_interval else None,
            seeds=event.seeds,
            failed=event.failed,
            missed=list(missed),
            candidates=[Candidate(number, mean(values), values) for number, values in scored],
        )
