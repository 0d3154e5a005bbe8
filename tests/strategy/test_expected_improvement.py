import math
import statistics

import numpy as np
import pytest
from support import own_spec
from support.replay import replay

from tunekit.driver.specs import read_spec
from tunekit.driver.warm_start import taken_from
from tunekit.strategy.samplers.encoding import SpaceEncoder
from tunekit.strategy.samplers.surrogate import Inputs, Kernel

PEAK = {"x": 0.7, "y": 0.25, "z": 0.6}
SEEDS = range(6)


def distance(params):
    return math.dist(PEAK.values(), [params[name] for name in PEAK])


def hill(params, epoch):
    return (2 - distance(params)) * epoch / (epoch + 1)


def spec(default=(0.5, 0.5, 0.5), **search):
    space = {name: {"uniform": [0, 1], "default": x} for name, x in zip(PEAK, default, strict=True)}
    return read_spec(own_spec("Curve", space, **{"epochs": 9} | search))


def mean_distance(earlier=None, **options):
    """The winner's mean distance from the peak."""
    specs = [spec(seed=seed, **options) for seed in SEEDS]
    found = [replay(s, hill, 2, earlier=[taken_from(earlier, s)] if earlier else []) for s in specs]
    return statistics.mean(distance(state.winner().params) for state, _ in found)


def test_it_beats_random_search():
    assert mean_distance(trials=30) < mean_distance(trials=30, sampler="random") / 2


def test_a_good_default_helps_early_and_a_bad_one_does_little_harm():
    good, bad = (0.65, 0.3, 0.65), (0, 1, 0)
    assert mean_distance(default=good, trials=8) < mean_distance(trials=8) / 2
    assert (
        mean_distance(default=bad, trials=30)
        < mean_distance(default=bad, trials=30, sampler="random") / 1.5
    )


def test_slots_that_are_filled_together_try_different_things():
    state, _ = replay(spec(trials=24), hill, slots=8)
    late = [[trial.params[name] for name in PEAK] for trial in state.trials[12:]]
    assert min(math.dist(a, b) for n, a in enumerate(late) for b in late[:n]) > 0.005


def test_under_a_time_budget_cheap_trials_come_first():
    space = {"freeze": {"choice": ["all", "none"]}, "y": {"uniform": [0, 1]}, "z": 0.6}
    costs, early = {"all": 1, "none": 30}, []
    for seed in SEEDS:
        searched = read_spec(own_spec("Curve", space, trials=None, time=600, epochs=9, seed=seed))
        state, _ = replay(searched, hill, seconds=lambda params: costs[params["freeze"]])
        early += [trial.params["freeze"] for trial in state.trials[8:24]]
    assert early.count("none") < len(early) / 5


def test_a_warm_start_helps_and_a_misleading_one_is_overcome():
    earlier, _ = replay(spec(trials=30, seed=99), hill)
    assert mean_distance(earlier, trials=6) < mean_distance(trials=12) / 1.5
    misleading, _ = replay(spec(trials=30, seed=99), lambda params, epoch: distance(params))
    assert mean_distance(misleading, trials=30) < mean_distance(trials=30, sampler="random")


def test_a_warm_start_fits_what_it_takes_into_a_space_that_has_changed():
    earlier, _ = replay(spec(trials=20), hill)
    space = {"x": {"uniform": [0, 0.4]}, "y": {"choice": ["a", "b"]}, "new": {"int": [1, 9]}}
    changed = read_spec(own_spec("Curve", space, trials=10))
    state, _ = replay(changed, lambda p, epoch: p["x"], earlier=[taken_from(earlier, changed)])
    assert state.trials[1].params == {"x": 0.4, "y": "a", "new": 5}
    assert all(0 <= trial.params["x"] <= 0.4 for trial in state.trials)


def test_every_position_in_the_cube_is_a_configuration_that_comes_back_as_itself():
    branches = {"a": {"n": {"int": [1, 64], "log": True}}, "b": {"r": {"loguniform": [1e-5, 1]}}}
    space = {"x": {"uniform": [0, 1], "step": 0.25}, "kind": {"choice": branches}}
    encoder = SpaceEncoder(read_spec(own_spec("Curve", space)).space)
    positions = np.random.default_rng(0).random((200, len(encoder.default)))
    points = list(map(encoder.decode, positions))
    assert {point["x"] for point in points} == {0, 0.25, 0.5, 0.75, 1}
    again = np.array(list(map(encoder.encode, points)))
    assert encoder.features(again) == pytest.approx(encoder.features(positions))


@pytest.mark.parametrize("predicts", [True, False])
def test_the_model_learns_whether_an_early_rung_predicts_the_last(predicts):
    rng = np.random.default_rng(0)
    x = rng.random((40, 1))
    late = np.sin(6 * x[:, 0])
    early = late if predicts else rng.normal(size=40)
    inputs = Inputs.of(x, 0, np.arange(40)) + Inputs.of(x, 1, np.arange(40))
    kernel = Kernel.default(np.array([0]), rungs=2).fitted(inputs, np.r_[early, late])
    first, last = Inputs.of(x[:1], 0, 0), Inputs.of(x[:1], 1, 0)
    apart = kernel.variance(first) + kernel.variance(last) - 2 * kernel.covariance(first, last)[0]
    assert (apart[0] < 0.5) == predicts
