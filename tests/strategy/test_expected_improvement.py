import math
import statistics

import numpy as np
import optuna
import pytest
from support import own_spec
from support.replay import replay

from tunekit.driver.specs import read_spec
from tunekit.driver.warm_start import taken_from
from tunekit.strategy.samplers import ExpectedImprovementSampler
from tunekit.strategy.samplers.encoding import SpaceEncoder
from tunekit.strategy.samplers.history import History
from tunekit.strategy.samplers.surrogate import Kernel
from tunekit.strategy.study import conditions_of, distributions_of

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


def test_a_bad_default_does_little_harm():
    bad = {"default": (0, 1, 0), "trials": 30}
    assert mean_distance(**bad) < mean_distance(**bad, sampler="random") / 1.5


def test_without_epochs_it_finds_the_peak_precisely():
    state, _ = replay(spec(trials=35, epochs=1), lambda params, epoch: -(distance(params) ** 2))
    assert distance(state.winner().params) < 0.02


def test_with_rungs_its_best_trials_are_not_all_one_configuration():
    state, _ = replay(spec(trials=100), hill)
    best = [list(trial.params.values()) for trial in state.leaders(4)]
    assert min(math.dist(a, b) for n, a in enumerate(best) for b in best[:n]) > 0.01


def test_slots_that_are_filled_together_try_different_things():
    state, _ = replay(spec(trials=24), hill, slots=8)
    late = [[trial.params[name] for name in PEAK] for trial in state.trials[12:]]
    assert min(math.dist(a, b) for n, a in enumerate(late) for b in late[:n]) > 0.005


def test_under_a_time_budget_cheap_trials_come_first():
    space = {"freeze": {"choice": ["all", "none"]}, "y": {"uniform": [0, 1]}, "z": 0.6}
    costs = {"all": 1, "none": 30}

    def share_of_slow_ones(**budget):
        early = []
        for seed in SEEDS:
            searched = read_spec(own_spec("Curve", space, epochs=9, seed=seed, **budget))
            state, _ = replay(searched, hill, seconds=lambda params: costs[params["freeze"]])
            early += [trial.params["freeze"] for trial in state.trials[8:24]]
        return early.count("none") / len(early)

    assert share_of_slow_ones(trials=24, time=6000) < share_of_slow_ones(trials=24) / 2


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
    assert state.trials[2].params == {"x": 0.4, "y": "a", "new": 5}
    assert all(0 <= trial.params["x"] <= 0.4 for trial in state.trials)


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_a_warm_start_tries_a_new_option_at_once(sampler):
    earlier, _ = replay(spec(trials=12), hill)
    space = {name: {"uniform": [0, 1]} for name in PEAK} | {"new": {"choice": ["a", "b", "c"]}}
    wider = read_spec(own_spec("Curve", space, sampler=sampler))
    state, _ = replay(wider, hill, earlier=[taken_from(earlier, wider)])
    assert [trial.params["new"] for trial in state.trials[:4]] == ["a", "b", "c", "a"]
    assert state.trials[1].params["x"] == earlier.winner().params["x"]


@pytest.mark.parametrize("sampler", ["auto", "nsga2"])
def test_a_wider_space_tries_its_new_option_at_once_even_in_another_branch(sampler):
    def spec_with(options, trials):
        branches = {"good": {}, "poor": {"kind": {"choice": options}}}
        space = {name: {"uniform": [0, 1]} for name in PEAK} | {"model": {"choice": branches}}
        return read_spec(own_spec("Curve", space, trials=trials, sampler=sampler))

    def score(params, epoch):
        return hill(params, epoch) + (params["model"]["name"] == "good")

    state, _ = replay(spec_with(["a", "b"], 30), score)
    leader = state.winner()
    replay(spec_with(["a", "b", "c"], 31), score, state=state)
    assert state.trials[30].params == leader.params | {"model": {"name": "poor", "kind": "c"}}


def study_of(results):
    """Return the history of a study with these pairs of a value and a constraint."""
    study = optuna.create_study()
    space = {"x": optuna.distributions.FloatDistribution(0, len(results))}
    for x, (value, violation) in enumerate(results):
        options = {"params": {"x": x}, "distributions": space, "constraints": {"c": violation}}
        study.add_trial(optuna.create_trial(value=value, **options))
    study.ask()
    return History(study, study.trials[-1])


def test_of_many_trials_the_model_keeps_the_best_that_is_feasible():
    history = study_of([(value, 301.5 - value) for value in range(600)])
    assert len(history.finished) <= 200 and history.losses[history.leaders(1)] == [302]


def test_a_failure_stays_worse_when_all_scores_tie():
    (scores,) = study_of([(1, 0)] * 5 + [(math.inf, 0)]).objective_scores()
    assert len(set(scores[:5])) == 1 and scores[5] > scores[0]


def test_every_position_in_the_cube_is_a_configuration_that_comes_back_as_itself():
    branches = {"a": {"n": {"int": [1, 64], "log": True}}, "b": {"r": {"loguniform": [1e-5, 1]}}}
    written = {"x": {"uniform": [0, 1], "step": 0.25}, "kind": {"choice": branches}}
    space = read_spec(own_spec("Curve", written)).space
    encoder = SpaceEncoder(distributions_of(space), conditions_of(space))
    positions = encoder.snap(np.random.default_rng(0).random((200, 4)))
    points = [space.nearest(encoder.decode(position)) for position in positions]
    assert {point["x"] for point in points} == {0, 0.25, 0.5, 0.75, 1}
    assert encoder.features(encoder.encode(points)) == pytest.approx(encoder.features(positions))


def test_the_kernel_learns_which_column_matters_and_how_noisy_the_scores_are():
    rng = np.random.default_rng(0)
    x = rng.random((60, 2))
    exact, noisy = (
        Kernel.fitted(np.arange(2), x, np.sin(6 * x[:, 0]) + rng.normal(0, deviation, 60))
        for deviation in (0, 0.5)
    )
    assert exact.noise < 1e-3 and 0.1 < noisy.noise < 0.5
    assert exact.log_params[1] > exact.log_params[0] + 1


def test_it_works_in_a_plain_study_with_pruning_conditions_and_failures():
    def objective(trial):
        loss = (trial.suggest_float("x", -1, 1) - 0.3) ** 2
        if trial.suggest_categorical("kind", ["a", None]) == "a":
            loss += trial.suggest_int("n", 1, 64, log=True) / 10
        if loss > 3:
            raise OverflowError
        for step in range(3):
            trial.report(loss + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    study = optuna.create_study(sampler=ExpectedImprovementSampler(seed=0))
    study.optimize(objective, 40, catch=[OverflowError])
    assert study.best_value < 2e-3
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED", "FAIL"}


def test_in_a_plain_study_it_spreads_along_a_constrained_front():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("half", 0.5 - x)
        return x, x - y

    sampler = ExpectedImprovementSampler(seed=0)
    study = optuna.create_study(directions=["minimize", "maximize"], sampler=sampler)
    study.optimize(objective, 25)
    front = [trial.params for trial in study.best_trials if trial.params["y"] < 0.02]
    assert len(front) >= 8 and 0.5 <= min(each["x"] for each in front) < 0.55
    assert max(each["x"] for each in front) > 0.9


def test_in_a_plain_study_it_repeats_no_configuration_and_takes_infinite_constraints():
    def objective(trial):
        n = trial.suggest_int("n", 0, 19)
        trial.set_constraint("c", {0: math.inf, 1: -math.inf}.get(n % 4, n - 15))
        return n * trial.suggest_float("fixed", 1, 1)

    study = optuna.create_study(sampler=ExpectedImprovementSampler(seed=0, n_startup_trials=4))
    study.optimize(objective, 16)
    assert len({trial.params["n"] for trial in study.trials}) == 16
    assert study.best_params["n"] == 1
