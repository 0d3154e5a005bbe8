"""Builds the sampler that a spec asks for, and says if it does not suit the search."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from optuna import Trial, samplers
from optuna.samplers import BaseSampler

from tunekit.goal import Goal
from tunekit.ledger.events import EarlierSearch
from tunekit.spec.sampler import SamplerChoice
from tunekit.spec.space import Group, Range, searched
from tunekit.strategy.samplers.expected_improvement import ExpectedImprovementSampler
from tunekit.strategy.study import (
    conditions_of,
    distributions_of,
    new_study,
    quiet_optuna,
    suggest_point,
)

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "auto": ExpectedImprovementSampler,
    "tpe": samplers.TPESampler,
    "gp": samplers.GPSampler,
    "cmaes": samplers.CmaEsSampler,
    "qmc": partial(samplers.QMCSampler, scramble=True),
    # Optuna's population of 50 would be larger than most whole searches.
    "nsga2": partial(samplers.NSGAIISampler, population_size=10),
    "random": samplers.RandomSampler,
    "grid": samplers.RandomSampler,  # Every point of a grid is enqueued.
}
"""What builds the sampler, for each name that `search.sampler` takes."""

WITHOUT_MEMORY = (
    ExpectedImprovementSampler,
    samplers.TPESampler,
    samplers.GPSampler,
    samplers.RandomSampler,
)
"""These go by the trials alone. Any other may remember something of its earlier proposals."""

_TRIALS_OF_A_CHECK, _TRIALS_PAST_START_UP = 3, 12
"""A sampler of the user's making is tried for longer, since many begin with ten random trials."""


def create_sampler(
    choice: SamplerChoice, space: Group, seed: int, earlier: Sequence[EarlierSearch] = ()
) -> BaseSampler:
    """Return the sampler of `choice`. It gets `seed` if it takes one, and has none of its own."""
    if choice.is_instance:
        return choice.instance
    factory = choice.factory or SAMPLERS[choice.name]
    arguments: dict[str, Any] = {}
    if not choice.is_reference or "seed" in inspect.signature(factory).parameters:
        arguments["seed"] = seed
    if factory is ExpectedImprovementSampler:
        arguments["search_space"] = distributions_of(space)
        arguments["conditions"] = conditions_of(space)
        arguments["warm_starts"] = [list(zip(e.points, e.places, strict=True)) for e in earlier]
    return factory(**arguments | dict(choice.arguments))


@quiet_optuna()
def sampler_problem(choice: SamplerChoice, space: Group, goal: Goal) -> str | None:
    """Return why the sampler of `choice` cannot run this search, or None if it can."""
    if choice.is_instance and choice.instance is None:
        return f"{choice.name} was an object in Python; pass it again, or name another sampler"
    try:
        sampler = create_sampler(choice, space, seed=0)
        if not isinstance(sampler, BaseSampler):
            return f"{choice.name} should give an Optuna sampler, not a {type(sampler).__name__}"
        if isinstance(sampler, samplers.CmaEsSampler) and (problem := _cmaes_problem(space, goal)):
            return problem
        if not choice.is_instance:  # The user's own object has to stay as it was given.
            is_custom = choice.is_reference or choice.arguments
            trials = _TRIALS_PAST_START_UP if is_custom else _TRIALS_OF_A_CHECK
            _try_out(sampler, space, goal, trials)
    except ImportError as error:
        return f"{choice.name} needs a package that is not installed: {error}"
    except Exception as error:
        return f"{choice.name} cannot run this search: {type(error).__name__}: {error}"
    return None


def _cmaes_problem(space: Group, goal: Goal) -> str | None:
    if choices := [name for name, each in searched(space).items() if not isinstance(each, Range)]:
        named = ", ".join(choices)
        return f"CMA-ES searches ranges only; give one value to {named}, or use auto or tpe"
    if goal.others or goal.constraints:
        return "CMA-ES takes one objective and no constraints; use auto, tpe, gp or nsga2"
    return None if find_spec("cmaes") else "CMA-ES needs a package: pip install cmaes"


def _try_out(sampler: BaseSampler, space: Group, goal: Goal, trials: int) -> None:
    """Ask for a few trials, since samplers import and check much only when they are asked."""

    def objective(trial: Trial) -> list[float]:
        suggest_point(trial, space)
        return [trial.number] * len(goal.objectives)

    new_study(goal, sampler=sampler).optimize(objective, trials)
