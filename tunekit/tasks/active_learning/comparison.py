"""A campaign beside random labelling with the same model, and the labels that it saves."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunekit.data.splits import Rows
from tunekit.tasks.active_learning.campaign import Plan
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.settings import RANDOM_RUNS


@dataclass(frozen=True)
class Comparison:
    metric: str
    """With its split, as in `test acc1`."""
    labels: list[int]
    picked: list[float]
    random: list[list[float]]
    """A curve for each run."""

    @property
    def random_mean(self) -> list[float]:
        return np.mean(self.random, axis=0).tolist()

    @property
    def level(self) -> float:
        """The highest final score that both curves reach."""
        return min(self.picked[-1], self.random_mean[-1])

    def labels_needed(self) -> tuple[int, int]:
        """For `level`: by the campaign, and by random labelling."""
        own, random = (
            labels_to_reach(self.level, self.labels, curve)
            for curve in (self.picked, self.random_mean)
        )
        return own, random

    def labels_saved(self) -> int:
        """Negative where random labelling needs fewer."""
        own, random = self.labels_needed()
        return random - own

    def findings(self) -> dict[str, str]:
        (own, random), ends = self.labels_needed(), [run[-1] for run in self.random]
        spread = f"{min(ends):.3f} to {max(ends):.3f} in {len(ends)} runs"
        saved = f"{random - own} labels" if own < random else "no labels"
        needs = f"for {self.level:.3f} the winner needs {own}, and random {random}"
        is_clear = sum(self.picked) > max(map(sum, self.random))
        doubt = (
            "; that may be chance, as a random run did as well"
            if own < random and not is_clear
            else ""
        )
        return {
            "Random": f"{self.metric} {self.random_mean[-1]:.3f} at {self.labels[-1]} labels "
            f"({spread}), against the winner's {self.picked[-1]:.3f}",
            "Saved": f"{saved}: {needs}{doubt}",
        }

    def write(self, file: Path) -> None:
        runs = [f"random_{run}" for run in range(1, len(self.random) + 1)]
        rows = zip(self.labels, self.picked, self.random_mean, *self.random, strict=True)
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([["labels", "winner", "random", *runs], *rows])


def labels_to_reach(target: float, labels: Sequence[int], curve: Sequence[float]) -> int:
    """From where on `curve` stays at `target` or above, so that a lucky peak does not count."""
    below = max((place for place, value in enumerate(curve) if value < target), default=None)
    if below is None:
        return labels[0]
    return math.ceil(
        round(np.interp(target, curve[below : below + 2], labels[below : below + 2]), 6)
    )


def compare(learner: Learner, plan: Plan, picked: Rows, split: str, seed: int) -> Comparison:
    """`learner` has been trained on all of `picked`, and is left as it was trained last here."""
    last = learner.measure(split)[learner.pool.accuracy]
    own = [*_curve(learner, plan, picked, split, plan.milestones[:-1]), last]
    first, rng = picked[: plan.first], np.random.default_rng([seed, RANDOM_RUNS])
    others = np.setdiff1d(learner.pool.splits["train"], first)
    orders = (np.concatenate([first, rng.permutation(others)]) for _ in range(RANDOM_RUNS))
    random = [_curve(learner, plan, order, split, plan.milestones) for order in orders]
    return Comparison(f"{split} {learner.pool.accuracy}", plan.milestones, own, random)


def _curve(learner: Learner, plan: Plan, order: Rows, split: str, at: list[int]) -> list[float]:
    """Where a trunk is never reset, the rounds between the milestones train too."""
    rounds = plan.rounds(learner.params.round_size) if learner.params.reset == "head" else []
    learner.forget()
    found = {}
    for labels in sorted({*at, *(start for start in rounds if start < at[-1])}):
        learner.fit(order[:labels])
        if labels in rounds:
            learner.keep_trunk()
        if labels in at:
            found[labels] = learner.measure(split)[learner.pool.accuracy]
    return [found[labels] for labels in at]
