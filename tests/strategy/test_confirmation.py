import numpy as np
import pytest
from support import own_spec
from support.replay import opening, replay
from support.trainers import true_score

from tunekit.driver.specs import read_spec
from tunekit.goal import Goal
from tunekit.ledger.events import (
    ConfirmationSkipped,
    EpochFinished,
    JobEnded,
    JobStarted,
    SearchClosed,
)
from tunekit.strategy.comparison import compare_candidates
from tunekit.strategy.confirmation import Confirmer

SEARCHES, TRIALS = 2000, 32


def noisy_searches(spread, seeds, noises=(1, 1), mode="max"):
    """Each search's true merits, its raw leader, and the verdict on the top three and trial 0."""
    rng, goal = np.random.default_rng(0), Goal("score", mode)
    for _ in range(SEARCHES):
        truth, noise = rng.normal(0, spread, TRIALS), rng.uniform(*noises, TRIALS)
        order = np.argsort(-rng.normal(truth, noise))
        candidates = [0, *order[order != 0][:3]]
        scores = {
            n: [-goal.loss(v) for v in rng.normal(truth[n], noise[n], seeds)] for n in candidates
        }
        yield truth, order[0], compare_candidates(scores, list(range(seeds)), goal)


@pytest.mark.parametrize(
    ("spread", "seeds", "noises", "mode"),
    [(0, 3, (1, 1), "max"), (1, 2, (1, 1), "min"), (1, 3, (0.3, 2), "max"), (10, 3, (1, 1), "max")],
)
def test_intervals_cover_as_often_as_they_claim(spread, seeds, noises, mode):
    means, gains = [], []
    for truth, _, verdict in noisy_searches(spread, seeds, noises, mode):
        true = truth[verdict.trial]
        means.append(
            verdict.interval[0] <= (true if mode == "max" else -true) <= verdict.interval[1]
        )
        if verdict.trial:
            gains.append(verdict.gain_interval[0] <= true - truth[0] <= verdict.gain_interval[1])
    assert 0.95 <= np.mean(means) < 0.99 and 0.95 <= np.mean(gains) < 0.99


def test_the_confirmed_pick_is_better_than_the_raw_best():
    gains = [truth[verdict.trial] - truth[raw] for truth, raw, verdict in noisy_searches(1, 3)]
    assert np.mean(gains) > 5 * np.std(gains) / SEARCHES**0.5


def searched(slots=1, **search):
    spec = read_spec(own_spec("Curve", **{"epochs": 4, "scheduler": "none"} | search))
    unhurried = read_spec(own_spec("Curve", epochs=4, scheduler="none", sampler="random"))
    state, _ = replay(unhurried, lambda params, epoch: true_score(params["x"], epoch))
    state.apply(opening(spec))
    state.extended = 0
    return state, Confirmer(spec.search, 4, slots)


@pytest.mark.parametrize(
    ("search", "candidates", "seeds"),
    [
        ({"trials": 100}, 4, 3),
        ({"trials": 32}, 4, 2),
        ({"trials": 16}, 2, 2),
        ({"confirm": {"top": 2, "seeds": 5}}, 3, 5),
        ({"trials": None, "time": 120}, 3, 2),
        ({"trials": None, "time": 120, "slots": 2}, 4, 3),
    ],
)
def test_a_confirmation_shrinks_to_a_quarter_of_the_budget(search, candidates, seeds):
    state, confirmer = searched(**search)
    reserve = confirmer.reserve(state, 1000)
    plan = confirmer.plan(state, reserve)
    assert plan.candidates == [0, *(trial.number for trial in state.leaders(candidates - 1))]
    assert plan.seeds == list(range(1, seeds + 1))
    assert 0 < reserve <= search.get("time", 1000) / 4


@pytest.mark.parametrize(
    ("search", "reason"),
    [({"trials": 15}, "quarter of the trials"), ({"trials": 99, "time": 60}, "at most 15s")],
)
def test_one_that_does_not_fit_is_skipped_and_takes_no_time(search, reason):
    state, confirmer = searched(**search)
    assert reason in confirmer.plan(state, 0).reason and confirmer.reserve(state, 1000) == 0


@pytest.mark.parametrize(("trials", "is_reserved"), [(15, False), (16, True)])
def test_a_search_in_stages_sets_no_time_aside_while_it_has_few_trials(trials, is_reserved):
    unhurried = read_spec(own_spec("Curve", epochs=4, scheduler="none", trials=trials))
    state, _ = replay(unhurried, lambda params, epoch: true_score(params["x"], epoch))
    search = unhurried.search.model_copy(
        update={"scheduler": "stages", "trials": None, "time": 999}
    )
    search = search.model_copy(update={"confirm": "auto"})
    assert bool(Confirmer(search, 4, 1).reserve(state, 999)) == is_reserved


def test_time_that_the_trials_have_left_over_goes_to_the_confirmation():
    state, confirmer = searched(trials=99, time=60)
    plan = confirmer.plan(state, 50)
    assert (len(plan.candidates), plan.seeds) == (3, [1, 2, 3])


def rerun(state, confirmer, scores):
    """None fails."""
    for score in scores:
        number = confirmer.next_plan(state, 1000).trial
        if score is not None:
            state.apply(EpochFinished(trial=number, epoch=1, metrics={"score": score}, seconds=1))
        state.apply(JobEnded(trial=number, state="failed" if score is None else "complete"))


def test_a_failed_candidate_and_an_unfinished_seed_are_left_out():
    state, confirmer = searched(confirm={"top": 2, "seeds": 3})
    state.apply(plan := confirmer.plan(state, 1000))
    rerun(state, confirmer, [1, 9, 2])
    assert isinstance(confirmer.conclude(state), ConfirmationSkipped)
    rerun(state, confirmer, [2, None, 3, 100])
    state.apply(confirmer.conclude(state))
    assert state.winner().number == plan.candidates[2] and state.ranked()[0] is state.winner()
    confirmed = state.confirmed
    assert (confirmed.seeds, confirmed.mean, confirmed.gain) == ([1, 2], 2.5, 1)
    assert confirmed.within_noise and confirmed.failed == [plan.candidates[1]]


def test_an_extension_without_new_work_keeps_the_confirmed_winner():
    state, confirmer = searched(trials=50, confirm={"top": 2, "seeds": 2})
    state.apply(plan := confirmer.plan(state, 1000))
    rerun(state, confirmer, [1, 2, 3] * 2)
    state.apply(confirmer.conclude(state))
    state.apply(SearchClosed(outcome="finished"))
    for trials, is_finished in [(32, True), (50, True), (64, False)]:
        spec = read_spec(own_spec("Curve", epochs=4, trials=trials))
        assert state.is_finished_with(spec.search.model_dump()) == is_finished
        state.apply(opening(spec))
        state.apply(SearchClosed(outcome="finished"))
    state.apply(ConfirmationSkipped(reason="no time"))
    assert state.confirmed and not state.unconfirmed
    state.stage = "searching"
    state.apply(JobStarted(trial=0, start=4, stop=4, time=1))
    assert not state.confirmed and state.winner().number == plan.candidates[2]
