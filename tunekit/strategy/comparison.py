"""Which of several candidates is best, and by how much, from their scores on fresh seeds."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from tunekit.goal import Goal
from tunekit.ledger.events import WinnerConfirmed

CONFIDENCE = 0.95
BASELINE = 0
"""The number of the trial that has the defaults."""


def compare_candidates(
    scores: Mapping[int, Sequence[float]],
    seeds: list[int],
    goal: Goal,
    ineligible: Set[int] = frozenset(),
) -> WinnerConfirmed:
    """Return the candidate with the best mean, and intervals for its score and its gain.

    `scores` has a value for each of at least two `seeds`, by the trial's number. A tie goes to the
    first. Candidates that are `ineligible` are only there to compare with.
    """
    # The squares of very large or small scores would be out of a float's range.
    scale = scale_of(value for values in scores.values() for value in values)
    losses = {n: np.array([goal.loss(v) / scale for v in values]) for n, values in scores.items()}

    def unscaled(value: float) -> float:
        return min(max(value * scale, -sys.float_info.max), sys.float_info.max)

    winner = min(losses, key=lambda trial: (trial in ineligible, losses[trial].mean()))
    freedom = len(losses) * (len(seeds) - 1)
    # A few seeds say little about one candidate's noise, so all share theirs.
    noise = float(np.mean([each.var(ddof=1) for each in losses.values()])) / len(seeds)

    merit = -float(losses[winner].mean())
    low, high = _interval(merit, noise, freedom, rivals=len(losses))
    gain = gain_interval = None
    if BASELINE in losses:
        lead = merit + float(losses[BASELINE].mean())
        variance = 0 if winner == BASELINE else 2 * noise
        bounds = _interval(lead, variance, freedom, rivals=max(1, len(losses) - 1))
        gain, gain_interval = unscaled(lead), list(map(unscaled, bounds))
    return WinnerConfirmed(
        trial=winner,
        seeds=seeds,
        candidates=list(scores),
        scores=[list(values) for values in scores.values()],
        mean=goal.loss(-unscaled(merit)),
        interval=sorted([goal.loss(-unscaled(low)), goal.loss(-unscaled(high))]),
        gain=gain,
        gain_interval=gain_interval,
    )


def scale_of(values: Iterable[float]) -> float:
    """Return a power of two near the largest of `values`. Dividing by it loses no precision."""
    return 2.0 ** (math.frexp(max(map(abs, values), default=1))[1] - 1)


def as_fraction(result: WinnerConfirmed) -> WinnerConfirmed:
    """Return `result` with its interval clipped, for a score that lies between 0 and 1."""
    return replace(result, interval=np.clip(result.interval, 0, 1).tolist())


def _interval(estimate: float, variance: float, freedom: int, rivals: int) -> list[float]:
    """Return the confidence interval of the highest of so many `rivals`.

    Picking the highest errs upward only, so only the lower bound has to hold for all at once.
    """
    from scipy.special import stdtrit

    tail, error = (1 - CONFIDENCE) / 2, variance**0.5
    below, above = (float(stdtrit(freedom, 1 - p) * error) for p in (tail / rivals, tail))
    return [estimate - below, estimate + above]
