import pytest
from support import own_spec
from support.replay import replay
from support.trainers import true_score

from tunekit import SpecError
from tunekit.driver.specs import prepare, read_spec
from tunekit.driver.warm_start import taken_from
from tunekit.goal import Constraint
from tunekit.ledger.events import ConfirmationPlanned, EpochFinished, JobEnded
from tunekit.report import wording
from tunekit.strategy.confirmation import Confirmer

BOTH = {"score": "max", "size": "min"}


def curve(params, epoch):
    return {"score": true_score(params["x"], epoch), "size": params["x"] + params.get("y", 0)}


def spec(space=None, **search):
    return read_spec(own_spec("Curve", space, **{"epochs": 9} | search))


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp", "nsga2", "random"])
def test_several_objectives_still_stop_early_and_give_a_wide_front(sampler):
    if sampler == "gp":  # Each of its own proposals takes a second.
        sampler = {"name": "gp", "n_startup_trials": 26}
    searched = spec({"y": {"uniform": [0, 1]}}, trials=30, objectives=BOTH, sampler=sampler)
    state, _ = replay(searched, curve, slots=2)
    assert sum(trial.epochs for trial in state.trials) < 30 * 9 * 0.6
    found = {t.number: (-t.value, t.best.metrics["size"]) for t in state.trials}
    unbeaten = {
        number
        for number, (a, b) in found.items()
        if not any(c <= a and d <= b and (c, d) != (a, b) for c, d in found.values())
    }
    assert {trial.number for trial in state.pareto()} == unbeaten
    assert state.pareto()[0] is state.winner()
    finished = [trial.params["x"] for trial in state.pareto() if trial.state == "complete"]
    assert max(finished) - min(finished) > 0.2


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp"])
def test_the_search_presses_against_a_constraint_and_the_winner_meets_it(sampler):
    trials = 16 if sampler == "gp" else 30
    state, _ = replay(spec(trials=trials, constraints=["size <= 0.4"], sampler=sampler), curve)
    assert 0.3 < state.winner().params["x"] <= 0.4 and state.winner().state == "complete"
    assert any(trial.params["x"] > 0.4 for trial in state.trials)


def test_there_is_no_winner_if_no_trial_meets_the_constraints():
    state, _ = replay(spec(constraints="size < 0"), curve)
    assert state.winner() is None and state.pareto() == [] and len(state.scored()) == 6


def test_a_trial_counts_with_its_best_epoch_that_meets_the_constraints():
    def growing(params, epoch):
        return {"score": epoch, "size": epoch}

    state, _ = replay(spec(trials=1, constraints="size < 5"), growing)
    assert state.winner().best.epoch == 4


@pytest.mark.parametrize(
    ("text", "met", "missed"),
    [("a <= 2", 2, 2.1), ("a<2", 1, 2), (" top 1 >= -1e3 ", -1000, -1001), ("a > 0", 1e-9, 0)],
)
def test_constraints_as_people_type_them(text, met, missed):
    constraint = Constraint.parse(text)
    assert constraint.excess(met) == 0 < constraint.excess(missed)
    assert Constraint.parse(str(constraint)) == constraint


def test_given_configurations_run_first_and_once():
    space = {"kind": {"choice": {"a": {}, "b": {"n": {"int": [1, 3]}}}}}
    given = [{"x": 0.1}, {"x": 0.3, "kind": "b"}, {"kind": {"name": "b", "n": 3}}]
    state, _ = replay(spec(space, try_first=given), curve)
    assert [trial.params for trial in state.trials[:3]] == [
        {"x": 0.1, "kind": {"name": "a"}},
        {"x": 0.3, "kind": {"name": "b", "n": 2}},
        {"x": 0.1, "kind": {"name": "b", "n": 3}},
    ]


def test_a_target_ends_the_search_and_a_higher_one_takes_it_up_again():
    state, _ = replay(spec(trials=100, target=0.7), curve)
    assert state.winner().value >= 0.7 and len(state.trials) < 15
    replay(spec(trials=100, target=0.89), curve, state=state)
    assert state.winner().value >= 0.89 and len(state.trials) < 100


def test_a_plateau_ends_the_search_with_its_leader_finished():
    state, _ = replay(spec(trials=100, plateau=5), lambda params, epoch: float(params["x"] > 0.5))
    first = next(trial for trial in state.trials if trial.value)
    assert len(state.trials) == first.number + 1 + 5
    assert state.winner().state == "complete"


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"constraints": ["size = 3"]}, "such as 'latency_ms <= 20'"),
        ({"constraints": ["size <= 20ms"]}, "such as 'latency_ms <= 20'"),
        ({"objectives": ["score", "size"]}, "size needs a mode"),
        ({"objectives": {"size": "min"}}, "should be the first of search.objectives"),
        ({"try_first": [{"x": 2}]}, "2 is not in the space's range, 0 to 1"),
        ({"try_first": [{"xx": 1}]}, "no such setting"),
        ({"trial_timeout": "soon"}, "trial_timeout"),
    ],
)
def test_controls_that_make_no_sense_are_refused(search, message):
    with pytest.raises(SpecError, match=message):
        spec(**search)


def test_a_built_in_task_knows_its_objectives():
    goal = read_spec("quickstart", ["search.objectives=[acc1, latency_ms, parameters]"]).goal
    assert [each.mode for each in goal.objectives] == ["max", "min", "min"]
    with pytest.raises(SpecError, match="did you mean 'latency_ms'"):
        read_spec("quickstart", ["search.constraints=latency <= 20"])


def test_a_class_needs_no_metric_beside_its_objectives():
    assert prepare(spec(metric=None, mode=None, objectives=BOTH)).is_class


def test_a_plateau_spares_given_configurations_and_a_front_that_grows():
    given = [{"x": x / 10} for x in (1, 2, 3, 4)]
    state, _ = replay(spec(trials=20, plateau=2, try_first=given), lambda params, epoch: 0.0)
    assert {0.1, 0.2, 0.3, 0.4} < {trial.params["x"] for trial in state.trials}
    assert len(state.trials) == 1 + 4 + 2
    opposed = spec(trials=20, plateau=2, objectives=BOTH)
    state, _ = replay(opposed, lambda params, epoch: dict.fromkeys(BOTH, params["x"]))
    assert len(state.trials) == 20


def test_a_warm_start_finds_the_nearest_choice_and_a_branch_by_its_name():
    space = {"n": {"int": [20, 22]}, "kind": {"choice": {"b": {"m": 1}}}}
    earlier, _ = replay(spec(space), curve)
    changed = spec({"n": {"choice": [8, 24, 48]}, "kind": {"choice": ["a", "b"]}})
    assert taken_from(earlier, changed).points[0].items() >= {"n": 24, "kind": "b"}.items()


@pytest.mark.parametrize(("missing", "winner"), [([1], 2), ([0, 1, 2], 1)])
def test_a_candidate_that_misses_on_fresh_seeds_wins_only_if_all_do(missing, winner):
    given = [{"x": 0.7}, {"x": 0.6}]
    searched = spec(trials=3, epochs=1, try_first=given, constraints="size < 1")
    state, _ = replay(searched, curve)
    state.apply(ConfirmationPlanned(candidates=[0, 1, 2], seeds=[1, 2]))
    for rerun in state.planned_reruns():
        metrics = curve(rerun.params, 1) | {"size": float(rerun.rerun_of in missing)}
        state.apply(EpochFinished(trial=rerun.number, epoch=1, metrics=metrics, seconds=1))
        state.apply(JobEnded(trial=rerun.number, state="complete"))
    state.apply(Confirmer(searched.search, 1, 1).conclude(state))
    assert (state.winner().number, state.confirmed.missed) == (winner, missing)
    assert "trial 1 missed the constraints" in dict(wording.facts(state))["Confirmed"]
