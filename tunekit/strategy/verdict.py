"""Which of several candidates is best, and by how much, from their scores on fresh seeds."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from tunekit.contract import Goal
from tunekit.ledger.events import WinnerConfirmed

LEVEL = 0.95
BASELINE = 0


def judge(
    scores: Mapping[int, Sequence[float]],
    seeds: list[int],
    goal: Goal,
    barred: Set[int] = frozenset(),
) -> WinnerConfirmed:
    """`scores` has a value for each of at least two `seeds`, by trial. A tie goes to the first.
    Those that are `barred` are only there to compare with."""
    losses = {trial: np.array([goal.loss(v) for v in values]) for trial, values in scores.items()}
    winner = min(losses, key=lambda trial: (trial in barred, losses[trial].mean()))
    freedom = len(losses) * (len(seeds) - 1)
    # A few seeds say little about one candidate's noise, so all share theirs.
    noise = float(np.mean([each.var(ddof=1) for each in losses.values()])) / len(seeds)

    merit = -float(losses[winner].mean())
    low, high = _interval(merit, noise, freedom, rivals=len(losses))
    gain = gain_interval = None
    if BASELINE in losses:
        gain = merit + float(losses[BASELINE].mean())
        variance = 0 if winner == BASELINE else 2 * noise
        gain_interval = _interval(gain, variance, freedom, rivals=max(1, len(losses) - 1))
    return WinnerConfirmed(
        trial=winner,
        seeds=seeds,
        candidates=list(scores),
        scores=[list(values) for values in scores.values()],
        mean=goal.loss(-merit),
        interval=sorted([goal.loss(-low), goal.loss(-high)]),
        gain=gain,
        gain_interval=gain_interval,
    )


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
