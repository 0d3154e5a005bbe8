"""The contract that every sampler in `SAMPLERS` keeps, and what those with a model learn."""

import statistics
from collections import Counter
from typing import get_args

import pytest
from support import own_spec
from support.replay import replay
from support.trainers import true_score

from tunekit.driver.specs import read_spec
from tunekit.spec.sections import SearchSettings
from tunekit.strategy.samplers import SAMPLERS

TRIALS = 15
"""It is past the point at which each sampler begins to use its model."""

every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def curve(params, epoch):
    return true_score(params["x"], epoch)


def spec(space=None, **search):
    return read_spec(own_spec("Curve", space, **{"epochs": 9} | search))


def mixed_space(sampler):
    """Return a space with every kind of dimension that `sampler` takes."""
    rate = {"choice": [1e-5, 1]} if sampler == "grid" else {"loguniform": [1e-5, 1]}
    branches = {"a": {"n": {"int": [1, 64], "log": True}}, "b": {"rate": rate}}
    return {
        "x": {"uniform": [0, 1], "step": 0.05},
        "kind": {"choice": branches},
        "head": {"sizes": {"choice": [None, [8, 8]]}, "bias": True},
    }


def points(state):
    return [trial.point for trial in state.trials]


def test_the_spec_offers_exactly_these_samplers():
    assert set(get_args(SearchSettings.model_fields["sampler"].annotation)) == set(SAMPLERS)


@every_sampler
def test_proposals_start_at_the_defaults_stay_in_the_space_and_never_repeat(sampler):
    first = spec(mixed_space(sampler), trials=TRIALS - 3, sampler=sampler)
    state, _ = replay(first, curve, slots=3)
    extended = spec(mixed_space(sampler), trials=TRIALS, sampler=sampler)
    replay(extended, curve, slots=3, state=state)
    assert points(state)[0] == first.space.defaults()
    assert all(first.space.nearest(point) == point for point in points(state))
    assert len({frozenset(point.items()) for point in points(state)}) == TRIALS


@every_sampler
def test_one_seed_gives_one_sequence(sampler):
    def sequence(seed):
        space = mixed_space(sampler) if sampler == "grid" else None
        return points(replay(spec(space, trials=TRIALS, sampler=sampler, seed=seed), curve)[0])

    first = sequence(1)
    assert sequence(1) == first
    assert (sequence(2) == first) == (sampler == "grid")


@every_sampler
def test_a_finite_space_is_used_up_without_repeats(sampler):
    branches = {"a": {"n": {"int": [1, 3]}}, "b": {"n": {"choice": ["p", ["q"], None]}}}
    space = {"x": {"uniform": [0, 0.3], "step": 0.3}, "kind": {"choice": branches}}
    state, _ = replay(spec(space, trials=50, sampler=sampler), curve, slots=3)
    assert list(Counter(str(trial.params) for trial in state.trials).values()) == [1] * 12


@every_sampler
def test_a_space_of_constants_has_one_trial(sampler):
    state, _ = replay(spec({"x": 0.5}, trials=5, sampler=sampler), curve)
    assert [trial.params for trial in state.trials] == [{"x": 0.5}]


@pytest.mark.parametrize(
    ("sampler", "scheduler"), [("tpe", "auto"), ("tpe", "none"), ("gp", "auto")]
)
def test_samplers_learn_from_paused_trials_too(sampler, scheduler):
    def late_distance(sampler):
        state, _ = replay(spec(trials=30, sampler=sampler, scheduler=scheduler), curve)
        return statistics.median(abs(trial.params["x"] - 0.7) for trial in state.trials[15:])

    assert late_distance(sampler) < late_distance("random") / 1.5


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp"])
def test_samplers_leave_a_region_where_trials_fail(sampler):
    def diverging(params, epoch):
        return float("nan") if params["x"] > 0.4 else curve(params, epoch)

    state, _ = replay(spec(trials=30, sampler=sampler), diverging)
    assert sum(trial.state == "failed" for trial in state.trials[10:]) <= 10
