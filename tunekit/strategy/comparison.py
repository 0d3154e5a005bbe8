"""Which of several candidates is best, and by how much, from their scores on fresh seeds."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from tunekit.goal import Goal
from tunekit.ledger.events import WinnerConfirmed

LEVEL = 0.95
BASELINE = 0


def compare_candidates(
    scores: Mapping[int, Sequence[float]],
    seeds: list[int],
    goal: Goal,
    barred: Set[int] = frozenset(),
) -> WinnerConfirmed:
    """`scores` has a value for each of at least two `seeds`, by trial. A tie goes to the first.
    Those that are `barred` are only there to compare with."""
    # The squares of very large or small scores are out of a float's range, unlike those in `unit`.
    unit = unit_of(value for values in scores.values() for value in values)
    losses = {n: np.array([goal.loss(v) / unit for v in values]) for n, values in scores.items()}

    def as_score(units: float) -> float:
        return min(max(units * unit, -sys.float_info.max), sys.float_info.max)

    winner = min(losses, key=lambda trial: (trial in barred, losses[trial].mean()))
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
        gain, gain_interval = as_score(lead), list(map(as_score, bounds))
    return WinnerConfirmed(
        trial=winner,
        seeds=seeds,
        candidates=list(scores),
        scores=[list(values) for values in scores.values()],
        mean=goal.loss(-as_score(merit)),
        interval=sorted([goal.loss(-as_score(low)), goal.loss(-as_score(high))]),
        gain=gain,
        gain_interval=gain_interval,
    )


def unit_of(values: Iterable[float]) -> float:
    """A power of two near the largest of `values`. Dividing by it loses no precision."""
    return 2.0 ** (math.frexp(max(map(abs, values), default=1))[1] - 1)


def as_fraction(verdict: WinnerConfirmed) -> WinnerConfirmed:
    """For a score that cannot leave the range from 0 to 1."""
    return replace(verdict, interval=np.clip(verdict.interval, 0, 1).tolist())


def _interval(estimate: float, variance: float, freedom: int, rivals: int) -> list[float]:
    """For the highest of so many `rivals`. Picking it errs upward only, so only the lower bound
    has to hold for all of them at once."""
    from scipy.special import stdtrit

    tail, error = (1 - LEVEL) / 2, variance**0.5
    below, above = (float(stdtrit(freedom, 1 - p) * error) for p in (tail / rivals, tail))
    return [estimate - below, estimate + above]
