"""How a task leads a search through stages, such as racing backbones and then tuning the best."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from tunekit.contract import Metrics
from tunekit.spec.space import Group

Params = Mapping[str, Any]

SPEED = "images_per_second"
"""The metric in which a probe reports how fast its backbone runs."""
DEPTHS = ("67%", "33%", "none")
"""The values of `freeze` for fine-tuning, from the cheapest."""
BACKWARD = 2.1
"""A backward pass takes this many times the forward pass of the layers that it trains."""
TRAININGS_FOR_RUNGS = 8
"""With time for fewer trainings, each one runs to its end."""


class TrialView(NamedTuple):
    """A trial, as far as a planner needs to know it."""

    params: Params
    metrics: Metrics | None
    """The metrics of its best epoch, or None if it has no score."""
    is_running: bool = False
    epoch_seconds: float = 0


@dataclass(frozen=True)
class Stage:
    """A part of the search's space that is to be tried next."""

    space: Group
    """It lacks the settings that its trials do not use. Its first trial has its defaults."""
    description: str
    """What it does, as the end of "The next step is to ..."."""
    seconds: float
    """The time that one of its trials is expected to take."""
    is_pruned: bool = False
    """Whether its trials are compared at rungs. Otherwise each runs to its end."""

    @cached_property
    def params(self) -> Params:
        """The parameters of its first trial."""
        return self.space.baseline()


class StagePlanner(Protocol):
    """Decides from the trials alone, so that a resumed search goes on as it would have.

    Each method gets all trials so far, with the best first.
    """

    def next_stage(
        self, trials: Sequence[TrialView], seconds_left: float, budget: float, slots: int
    ) -> Stage | None:
        """Return the stage of the next trial, or None if none fits or a result has to be awaited.

        `budget` is the whole of `search.time`. Both times are infinite if there is none.
        """

    def training_seconds(self, params: Params, trials: Sequence[TrialView]) -> float:
        """Return the time of a whole trial with `params`."""

    def closing_seconds(self, trials: Sequence[TrialView], illustrated: int) -> float:
        """Return the time to test and export the best trial, and to illustrate so many."""

    def with_likely_result(self, params: Params, trials: Sequence[TrialView]) -> list[TrialView]:
        """Return `trials` and one more that does as is usual, for a forecast."""

    def is_exact(self, params: Params) -> bool:
        """Whether such a trial comes out the same on every seed."""


class Costs(Protocol):
    """A task's prediction of the seconds that a trial's jobs take."""

    def training_seconds(self, params: Params) -> float: ...

    def delivery_seconds(self, params: Params) -> float: ...

    def picture_seconds(self, params: Params) -> float: ...


class PlannerByCosts(ABC):
    """The part of a `StagePlanner` that follows from its `costs`."""

    @abstractmethod
    def costs(self, trials: Sequence[TrialView]) -> Costs:
        """Return the predictions that the speeds of `trials` give."""

    def training_seconds(self, params: Params, trials: Sequence[TrialView]) -> float:
        return self.costs(trials).training_seconds(params)

    def closing_seconds(self, trials: Sequence[TrialView], illustrated: int) -> float:
        costs, best = self.costs(trials), [trial.params for trial in trials if trial.metrics]
        pictures = sum(map(costs.picture_seconds, best[:illustrated]))
        return pictures + sum(map(costs.delivery_seconds, best[:1]))


def forecast(
    planner: StagePlanner, trials: Sequence[TrialView], used: float, budget: float, slots: int
) -> Iterator[tuple[Stage, float]]:
    """Yield the stage of each trial that is likely to follow, and the seconds used by its end.

    Trials that may be pruned run side by side, and take a third of a training on average.
    """
    while stage := planner.next_stage(
        trials, budget - used - planner.closing_seconds(trials, 1), budget, slots
    ):
        trials = planner.with_likely_result(stage.params, trials)
        used += stage.seconds / (3 * slots if stage.is_pruned else 1)
        yield stage, used


def trained_share(params: Params) -> float:
    """Return the share of the backbone that is trained. A named layer is taken to be half way."""
    cut = params["freeze"]
    if cut.endswith("%"):
        return 1 - float(cut[:-1]) / 100
    return {"all": 0.0, "none": 1.0}.get(cut, 0.5)
