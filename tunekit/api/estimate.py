"""Estimates what a search will cost, by simulating it with the timings of a few batches.

Which trials get promoted cannot be known, so the search is simulated under several rankings.
"""

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import psutil

from tunekit.engine.dry_run import Cost, Params
from tunekit.engine.placement import Placement
from tunekit.goal import Goal
from tunekit.ledger.events import SearchOpened
from tunekit.ledger.state import SearchState
from tunekit.spec.model import FORMAT, Spec
from tunekit.spec.sampler import SamplerChoice
from tunekit.spec.space import Group, Range
from tunekit.strategy.simulation import Simulation, Workload
from tunekit.tasks.base.stages import TrialView, forecast
from tunekit.tasks.base.task import Prepared

_MAX_KINDS = 8
_RANKINGS = 21
_MAX_SIMULATED_TRIALS, _MAX_SIMULATED_EPOCHS = 100, 20_000
_MAX_MODELLED_TRIALS = 40
"""In longer searches the simulation proposes at random, which is quicker."""
_IMPORTS_IN_A_START_UP = 4.0
"""The imports of the driver, workers, Ray and MLflow take this many times the trainer's."""
_STAGED_START_SECONDS = 15.0
_SERVICES_BYTES = 650e6
"""The memory of Ray's and MLflow's processes."""


@dataclass(frozen=True)
class Estimate:
    """The time and memory that a search is expected to need on this machine."""

    seconds: float
    spread: tuple[float, float]
    """The range that holds four fifths of the simulated searches."""
    trials: int
    ends_by_time: bool
    """Whether `search.time` ends the search before `search.trials` does."""
    memory: int
    """The bytes that all processes need, with the data that they map."""
    device_memory: int
    """The bytes of GPU memory that each trial needs."""
    placement: str


def kinds_of_trials(spec: Spec, prepared: Prepared) -> dict[Hashable, Params]:
    """Return example parameters for each of the commonest cost classes, the baseline's first."""
    workload = Workload(lambda *_: 0, lambda _: 1)
    quick = replace(prepared, epochs=1)
    examples = [
        trial.params for trial in _simulate(spec, quick, workload, 60, "random").state.trials
    ]
    counts = Counter(map(prepared.cost_class, examples))
    counts[prepared.cost_class(examples[0])] = len(examples) + 1
    return {
        kind: next(params for params in examples if prepared.cost_class(params) == kind)
        for kind, _ in counts.most_common(_MAX_KINDS)
    }


def estimate(
    spec: Spec,
    prepared: Prepared,
    placement: Placement,
    costs: Mapping[Hashable, Cost],
    import_seconds: float,
) -> Estimate:
    """Estimate a search from the `costs` of its kinds of trial and the trainer's import time."""
    if prepared.adapter == "optuna":  # This stands for the parameters that it will ask for.
        spec = replace(spec, space=Group({**spec.space.members, "suggested": Range(0, 1, 0)}))
    median_cost = sorted(costs.values(), key=lambda cost: cost.epoch)[len(costs) // 2]

    def cost(params: Params) -> Cost:
        return costs.get(prepared.cost_class(params), median_cost)

    wanted = _wanted_trials(spec)
    simulated = min(wanted, _MAX_SIMULATED_TRIALS, max(4, _MAX_SIMULATED_EPOCHS // prepared.epochs))
    sampler = "grid" if spec.search.sampler.name == "grid" else "random"
    if spec.search.sampler.name in ("auto", "tpe") and wanted <= _MAX_MODELLED_TRIALS:
        sampler = "tpe"
    paces = []
    for ranking in range(_RANKINGS):
        score = _synthetic_scores(prepared, ranking)
        timings = (lambda params: cost(params).epoch), (lambda params: cost(params).job)
        workload = Workload(score, *timings, placement.slots)
        run = _simulate(spec, prepared, workload, simulated, sampler)
        paces.append(run.now / len(run.state.trials))

    shared = sum(cost.shared_seconds for cost in costs.values()) / placement.slots
    fixed = _IMPORTS_IN_A_START_UP * import_seconds + shared
    low, *_, high = statistics.quantiles(paces, n=10)
    pace = statistics.median(paces)
    limit = spec.search.time or float("inf")
    seconds, *spread = (min(limit, fixed + each * wanted) for each in (pace, low, high))
    return Estimate(
        seconds=seconds,
        spread=(spread[0], spread[1]),
        trials=wanted if seconds < limit else max(1, round((limit - fixed) / pace)),
        ends_by_time=seconds >= limit,
        memory=_memory(prepared, placement, costs),
        device_memory=max(cost.device_memory for cost in costs.values()),
        placement=str(placement),
    )


def estimate_stages(
    spec: Spec, prepared: Prepared, placement: Placement, first: TrialView, cost: Cost
) -> tuple[Estimate, list[str]]:
    """Estimate a search in stages from its first trial and that one's cost, and name its steps."""
    planner, limit = prepared.planner, spec.search.time or math.inf
    assert planner is not None
    trials = [first]
    seconds = _STAGED_START_SECONDS + planner.training_seconds(trials[0].params, trials)
    likely = forecast(planner, trials, seconds, limit, placement.slots)
    steps = list(islice(likely, (spec.search.trials or _MAX_SIMULATED_TRIALS) - 1))
    if steps:
        trials = planner.with_likely_result(steps[-1][0].params, trials)
        seconds = steps[-1][1]
    seconds = min(limit, seconds + planner.closing_seconds(trials, 1))
    found = Estimate(
        seconds=seconds,
        spread=(seconds, seconds),
        trials=1 + len(steps),
        ends_by_time=seconds >= limit,
        memory=_memory(prepared, placement, {None: cost}),
        device_memory=cost.device_memory,
        placement=str(placement),
    )
    counts = Counter(stage.description for stage, _ in steps)
    return found, [text if n == 1 else f"{text}, {n} times" for text, n in counts.items()]


def _wanted_trials(spec: Spec) -> int:
    """Return the most trials that the search can have, or a million if only time ends it."""
    most = spec.search.trials or 10**6
    if spec.space.continuous():
        return most
    points = sum(1 for _ in islice(spec.space.grid(), min(most, 100_000)))
    return points if points < 100_000 else most


def _synthetic_scores(prepared: Prepared, ranking: int) -> Callable[[Params, int], float]:
    """Return random scores to which a trial's kind matters as much as all its parameters."""

    def score(params: Params, epoch: int) -> float:
        traits = prepared.cost_class(params), params
        return sum(random.Random(f"{ranking} {trait}").gauss() for trait in traits)

    return score


def _simulate(
    spec: Spec, prepared: Prepared, workload: Workload, trials: int, sampler: str
) -> Simulation:
    changes = {"trials": trials, "sampler": SamplerChoice(sampler)}
    changes |= dict.fromkeys(["time", "target", "plateau", "constraints"])
    goal = Goal(spec.goal.metric, spec.goal.mode)
    spec = replace(spec, goal=goal, search=spec.search.model_copy(update=changes))
    opened = SearchOpened(
        format=FORMAT,
        search_id="",
        spec=spec.resolved(),
        epochs=prepared.epochs,
        fingerprint=None,
        pausable=prepared.is_class,
    )
    simulation = Simulation(spec, workload, SearchState(opened))
    simulation.run()
    return simulation


def _memory(prepared: Prepared, placement: Placement, costs: Mapping[Hashable, Cost]) -> int:
    """Estimate the bytes that all processes need. This process stands for the driver."""
    trials = placement.slots * max(cost.memory for cost in costs.values())
    mapped = prepared.data_bytes + sum(cost.shared_bytes for cost in costs.values())
    return round(psutil.Process().memory_info().rss + _SERVICES_BYTES + trials + mapped)
