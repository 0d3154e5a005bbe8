"""The contract that every sampler in `SAMPLERS` keeps, and what those with a model learn."""

import statistics
from collections import Counter

import optuna
import pytest
from support import own_spec
from support.replay import opening, replay
from support.trainers import true_score

from tunekit import SpecError
from tunekit.driver.specs import read_spec, with_checked_sampler
from tunekit.ledger.events import EpochFinished, JobEnded, JobStarted, TrialProposed
from tunekit.ledger.state import SearchState
from tunekit.spec.sampler import SAMPLER_NAMES
from tunekit.strategy.proposer import Proposer
from tunekit.strategy.samplers import registry
from tunekit.strategy.samplers.registry import SAMPLERS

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
    assert set(SAMPLER_NAMES) == set(SAMPLERS)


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
    ("sampler", "scheduler"),
    [("auto", "auto"), ("tpe", "auto"), ("tpe", "none"), ("gp", "auto"), ("cmaes", "auto")],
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


@every_sampler
def test_every_proposal_is_a_trial_that_a_study_was_asked_for(sampler, monkeypatch):
    ask, asked = optuna.Study.ask, []
    monkeypatch.setattr(optuna.Study, "ask", lambda study: asked.append(ask(study)) or asked[-1])
    space = {"x": {"uniform": [0, 1], "step": 1 / 64}}
    state, _ = replay(spec(space, trials=12, sampler=sampler, try_first={"x": 0.25}), curve)
    assert {trial.params["x"] for trial in asked} == {t.params["x"] for t in state.trials}


@pytest.mark.parametrize("sampler", ["tpe", "gp", "cmaes", "qmc", "nsga2", "random"])
def test_a_resumed_search_proposes_what_an_uninterrupted_one_would(sampler, monkeypatch):
    trials = 13 if sampler == "gp" else 36
    searched = spec({"y": {"loguniform": [0.01, 1]}}, trials=trials, sampler=sampler)
    uninterrupted, _ = replay(searched, curve)
    propose = Proposer.propose

    def after_a_resume(proposer, cost_weight):
        return propose(Proposer(searched.space, searched.search, proposer._state), cost_weight)

    monkeypatch.setattr(Proposer, "propose", after_a_resume)
    assert points(replay(searched, curve)[0]) == points(uninterrupted)


class Spy(optuna.samplers.RandomSampler):
    """Notes the states and values of the other trials, whenever it is asked."""

    def __init__(self, seed=None):
        super().__init__(seed)
        self.seen, self.told = [], []

    def before_trial(self, study, trial):
        self.seen = [(each.state.name, each.values) for each in study.trials[:-1]]

    def after_trial(self, study, trial, state, values):
        self.told.append(values)


def test_a_sampler_sees_running_paused_promoted_and_failed_trials():
    searched = spec(sampler=(spy := Spy()))
    state = SearchState(opening(searched))
    proposer = Proposer(searched.space, searched.search, state)
    for number in range(3):
        point = proposer.propose()
        state.apply(TrialProposed(trial=number, point=point, params=point))
        state.apply(JobStarted(trial=number, start=0, stop=1))
    state.apply(EpochFinished(trial=0, epoch=1, metrics={"score": 0.2}, seconds=1))
    state.apply(JobEnded(trial=0, state="paused"))
    state.apply(JobEnded(trial=1, state="failed"))
    proposer.propose()
    assert spy.seen == [("COMPLETE", [0.2]), ("COMPLETE", [-float("inf")]), ("RUNNING", None)]
    state.apply(JobStarted(trial=0, start=1, stop=3))
    state.apply(EpochFinished(trial=0, epoch=2, metrics={"score": 0.6}, seconds=1))
    proposer.propose()
    assert spy.seen[0] == ("COMPLETE", [0.6]) and spy.told == [[0.2], [-float("inf")]]


def test_a_proposer_for_a_part_of_the_space_sees_only_the_trials_within_it():
    state, _ = replay(spec(trials=12, sampler="random"), curve)
    part = spec({"x": {"uniform": [0.5, 1]}}, sampler=(spy := Spy()))
    proposer = Proposer(part.space, part.search, state)
    assert proposer.propose()["x"] >= 0.5
    assert 0 < len(spy.seen) == sum(point["x"] >= 0.5 for point in points(state)) < 12


def test_a_reference_gets_its_arguments_and_the_seed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import optuna\n"
        "def fixed(seed, x):\n"
        "    base = optuna.samplers.RandomSampler(seed)\n"
        "    return optuna.samplers.PartialFixedSampler({'x': x}, base)\n"
    )

    def sequence():
        sampler = {"name": "mine.py:fixed", "x": 0.25}
        searched = with_checked_sampler(spec({"y": {"uniform": [0, 1]}}, sampler=sampler))
        assert searched.resolved()["search"]["sampler"]["name"] == f"{tmp_path}/mine.py:fixed"
        return points(replay(searched, curve)[0])

    assert {point["x"] for point in sequence()[1:]} == {0.25} and sequence() == sequence()


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_sampler_that_runs_out_of_points_ends_with_the_space():
    space = {"x": {"choice": [0.1, 0.2, 0.3]}}
    searched = with_checked_sampler(spec(space, sampler="optuna.samplers:BruteForceSampler"))
    state, _ = replay(searched, curve)
    assert sorted(point["x"] for point in points(state)) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("sampler", "search", "message"),
    [
        (
            "cmaes",
            {"space": {"kind": {"choice": ["a", "b"]}}},
            r"ranges only; give one value to kind",
        ),
        ("cmaes", {"constraints": "size < 1"}, "one objective and no constraints"),
        ("optuna.samplers.TPESampler", {}, "did you mean 'optuna.samplers:TPESampler'"),
        ("optuna.samplers:TPESamplr", {}, "did you mean 'TPESampler'"),
        ("absent_package:Sampler", {}, "absent_package cannot be imported"),
        ("optuna.pruners:MedianPruner", {}, "should give an Optuna sampler, not a MedianPruner"),
        ({"name": "tpe", "startup": 3}, {}, "unexpected keyword argument 'startup'"),
        ({"name": "tpe", "gamma": 0.25}, {}, "'float' object is not callable"),
        ("samplers.py", {}, "a reference is written file.py:Name"),
        ({"name": "tpe", "seed": 3}, {}, "takes its seed from search.seed"),
        ({"name": "auto", "n_candidates": 0}, {}, "n_candidates has to be at least 1"),
        ({"n_startup_trials": 3}, {}, "should be a name such as tpe"),
        ("<TPESampler instance>", {}, "was an object in Python; pass it again"),
    ],
)
def test_a_sampler_that_cannot_run_the_search_is_refused(sampler, search, message):
    with pytest.raises(SpecError, match=message):
        with_checked_sampler(spec(sampler=sampler, **search))


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    with pytest.raises(SpecError, match="pip install cmaes"):
        with_checked_sampler(spec(sampler="cmaes"))
