from collections import Counter

import pytest
from support import own_spec
from support.replay import opening, replay
from support.trainers import true_score

from tunekit.driver.specs import read_spec
from tunekit.ledger.events import EpochFinished, TrialProposed
from tunekit.ledger.state import SearchState
from tunekit.strategy.rungs import rungs_for
from tunekit.strategy.schedulers import create_scheduler


def curve(params, epoch):
    return true_score(params["x"], epoch)


def spec(space=None, **search):
    return read_spec(own_spec("Curve", space, **{"epochs": 9, "sampler": "random"} | search))


def test_rungs():
    assert [rungs_for(n) for n in (1, 2, 3, 9, 50)] == [
        *([1], [1, 2], [1, 3], [1, 3, 9], [1, 2, 6, 17, 50])
    ]


@pytest.mark.parametrize("slots", [1, 4])
def test_halving_finishes_the_best_and_the_baseline_for_little(slots):
    state, jobs = replay(spec(trials=27), curve, slots)
    best = min(state.trials, key=lambda trial: abs(trial.params["x"] - 0.7))
    assert jobs[0] == (0, 0, 9) and state.trials[0].params["x"] == 0.1
    assert state.winner() is best and best.state == "complete"
    assert len(state.trials) == 27
    assert {trial.state for trial in state.trials} == {"complete", "pruned"}
    assert sum(trial.epochs for trial in state.trials) < 27 * 9 / 2.5


def test_a_paused_trial_is_promoted_after_others_have_run():
    _, jobs = replay(spec(trials=27), curve)
    assert any(start and jobs[n - 1][0] != trial for n, (trial, start, _) in enumerate(jobs))


def test_lower_is_better_when_asked():
    state, _ = replay(spec(trials=12, mode="min"), lambda params, epoch: -curve(params, epoch))
    assert state.winner().state == "complete"
    assert state.winner().value == min(trial.value for trial in state.trials)


def test_without_a_scheduler_every_trial_runs_to_the_end():
    state, _ = replay(spec(scheduler="none"), curve, slots=2)
    assert [trial.epochs for trial in state.trials] == [9] * 6


def test_a_trial_goes_on_until_it_has_been_evaluated():
    state, _ = replay(spec(trials=9), lambda params, epoch: None if epoch < 2 else params["x"])
    assert min(trial.epochs for trial in state.trials) == 3


@pytest.mark.parametrize("seed", range(8))
def test_as_time_runs_out_the_best_are_finished_first(seed):
    def flat(params, epoch):
        return curve(params, 1)

    state, _ = replay(spec(trials=None, time=100, seed=seed), flat, slots=2)
    assert state.winner().state == "complete"
    assert all(trial.epochs == trial.target for trial in state.trials)
    assert state.latest.elapsed > 85


def test_a_costly_leader_is_finished_while_cheap_trials_could_still_start():
    space = {"x": {"choice": [0.1, 0.7], "default": 0.1}, "y": {"uniform": [0, 1]}}
    costs = {0.1: 0.1, 0.7: 10}
    state, _ = replay(spec(space, trials=None, time=130), curve, seconds=lambda p: costs[p["x"]])
    assert (state.winner().params["x"], state.winner().state) == (0.7, "complete")


def test_a_larger_budget_goes_on_with_new_configurations():
    state, _ = replay(spec(trials=6, sampler="tpe"), curve)
    assert replay(spec(trials=6, sampler="tpe"), curve, state=state)[1] == []
    replay(spec(trials=20, sampler="tpe"), curve, state=state)
    assert len({trial.params["x"] for trial in state.trials}) == 20


def test_a_function_that_time_cut_short_runs_again_in_an_extension_unlike_a_pruned_one():
    state, _ = replay(spec(trials=None, time=5), curve, pausable=False)
    assert [(trial.state, trial.epochs) for trial in state.trials] == [("pruned", 5)]
    _, jobs = replay(spec(trials=12, time=1000), curve, state=state, pausable=False)
    assert jobs == [(number, 0, 9) for number in range(12)]
    assert Counter(trial.state for trial in state.trials)["pruned"] > 2
    assert replay(spec(trials=12, time=2000), curve, state=state, pausable=False)[1] == []


@pytest.mark.parametrize(
    ("node", "promoted"), [(None, 5), ("node 5", 5), ("node 4", 4), ("node 0", 5)]
)
def test_of_the_trials_due_a_node_gets_the_one_whose_checkpoint_it_has(node, promoted):
    searched = spec(trials=9)
    state = SearchState(opening(searched))
    for n in range(6):
        state.apply(TrialProposed(trial=n, point={"x": n / 9}, params={"x": n / 9}))
        state.apply(
            EpochFinished(trial=n, epoch=1, metrics={"score": n}, seconds=1, node=f"node {n}")
        )
    scheduler = create_scheduler(searched.space, searched.search, state)
    assert scheduler.next_plan(node=node).trial == promoted


@pytest.mark.parametrize(("first_epoch_tells", "lowest"), [(True, 1), (False, 2)])
def test_the_lowest_rung_counts_only_if_it_predicts_the_next(first_epoch_tells, lowest):
    def score(params, epoch):
        return curve(params, epoch) if first_epoch_tells or epoch > 1 else -params["x"] * 97 % 0.01

    _, jobs = replay(spec(trials=30, epochs=50, sampler="random"), score)
    assert jobs[1] == (1, 0, 2) and {stop for n, start, stop in jobs if n > 20 and not start} == {
        lowest
    }


def test_a_trial_that_later_ones_have_outrun_is_not_finished():
    given = [{"x": x} for x in (0.2, 0.15, 0.12, 0.11, 0.7)]
    state, _ = replay(spec(trials=6, try_first=given), lambda params, epoch: curve(params, 1))
    assert [(trial.params["x"], trial.epochs) for trial in state.trials[1::4]] == [
        (0.2, 3),
        (0.7, 9),
    ]
