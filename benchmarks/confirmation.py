"""How often a confirmation's intervals hold the truth, and what its pick gains, in simulation.

python benchmarks/confirmation.py
"""

import numpy as np

from tunekit.goal import Goal
from tunekit.strategy.comparison import compare_candidates

SEARCHES, TRIALS, TOP = 10_000, 32, 3
WORLDS = {
    "all alike": (0, (1, 1)),
    "merits as spread as the noise": (1, (1, 1)),
    "the same, with noises from 0.3 to 2": (1, (0.3, 2)),
    "merits ten times as spread": (10, (1, 1)),
}


def simulate(rng, spread, noises, seeds):
    """Whether each interval covers, and the true merits of the raw best and of the winner."""
    truth, noise = rng.normal(0, spread, TRIALS), rng.uniform(*noises, TRIALS)
    order = np.argsort(-rng.normal(truth, noise))
    scores = {n: rng.normal(truth[n], noise[n], seeds) for n in [0, *order[order != 0][:TOP]]}
    verdict = compare_candidates(scores, list(range(seeds)), Goal("score", "max"))
    merit, (low, high) = truth[verdict.trial], verdict.gain_interval
    gain_covered = low <= merit - truth[0] <= high if verdict.trial else np.nan
    return verdict.interval[0] <= merit <= verdict.interval[1], gain_covered, truth[order[0]], merit


if __name__ == "__main__":
    for name, world in WORLDS.items():
        for seeds in (2, 3):
            rng = np.random.default_rng(0)
            searches = [simulate(rng, *world, seeds) for _ in range(SEARCHES)]
            mean, gain, raw, confirmed = np.nanmean(searches, axis=0)
            print(f"{name}, {seeds} seeds: the intervals cover {mean:.1%} and {gain:.1%};", end=" ")
            print(f"the raw best's merit is {raw:.2f}, and the winner's {confirmed:.2f}")
