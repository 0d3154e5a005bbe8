"""The real driver spends a time budget, with simulated workers and a simulated clock."""

from dataclasses import replace

import pytest
from support.timed import Costs, TimedSearch
from support.trainers import true_score

from tunekit.api.result import summarise
from tunekit.report import wording

PROFILES = {
    "even": Costs(),
    "the better are slower": Costs(epoch=lambda x: 0.5 + 2 * x),
    "a cache is filled once": Costs(once=30),
    "each job compiles": Costs(epoch=lambda x: 0.5, first_epoch=3),
    "each job loads its data": Costs(job=3),
    "a function": Costs(reports=9),
    "a function that reports often": Costs(epoch=lambda x: 0.3, reports=30),
}


def frozen_or_not(x):
    return 0.5 if x < 0.8 else 100


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("time", "slots", "confirm"), [(110, 1, False), (130, 2, "auto"), (300, 2, "auto")]
)
def test_the_time_is_used_and_the_winner_is_fully_trained(profile, time, slots, confirm):
    seed = list(PROFILES).index(profile)
    state = TimedSearch(PROFILES[profile], slots, time=time, confirm=confirm, seed=seed).run()
    assert state.winner().state == "complete"
    used = state.closed.elapsed / time
    assert 0.85 < used < 1.03 and (used > 0.9 or state.ended_early)
    assert state.confirmed or (time < 300 and "0s for" not in str(state.unconfirmed))


@pytest.mark.parametrize("seed", range(3))
def test_one_slow_trial_and_new_workers_do_not_cost_the_confirmation(seed):
    costs = Costs(epoch=frozen_or_not, score=true_score, command=20, worker=14)
    state = TimedSearch(costs, time=300, seed=seed, try_first=[{"x": 0.9}]).run()
    assert state.confirmed and 270 < state.closed.elapsed < 309


@pytest.mark.parametrize(("time", "share"), [(60, 1), (150, 0.25)])
def test_a_gpu_is_packed_only_if_there_is_time_to_start_new_workers(time, share):
    search = TimedSearch(Costs(worker=8, gpu_share=0.02), slots=4, time=time, confirm=False)
    search.run()
    assert search.jobs[0].gpus == 1 and min(job.gpus for job in search.jobs) == share


def test_a_late_leader_is_finished_with_the_time_of_the_confirmation():
    given = [{"x": 0.1 + n / 1000} for n in range(1, 45)] + [{"x": 0.7}]
    costs = Costs(
        epoch=lambda x: 5 if x == 0.7 else 0.5,
        score=lambda x, epoch: (x == 0.7) - x / 10 + epoch / 1000,
    )
    state = TimedSearch(costs, 1, time=115, try_first=given).run()
    assert (state.winner().params["x"], state.winner().state) == (0.7, "complete")
    assert "4 reruns take about" in state.unconfirmed and "at most 28s" in state.unconfirmed


@pytest.mark.parametrize("costs", [Costs(command=40), Costs(first_epoch=60)])
def test_a_budget_too_small_for_one_epoch_still_gives_a_winner(costs, caplog):
    search = TimedSearch(costs, time=20)
    best = summarise(search.folder, state := search.run()).best
    assert state.closed.outcome == "finished" and state.closed.elapsed < 90
    assert caplog.text.count("no trial has a model yet") == 1
    assert "would finish it" in best.unfinished and (
        "Caution",
        best.unfinished,
    ) in wording.facts(state)


@pytest.mark.parametrize(("reports", "state"), [(9, "complete"), (400, "pruned")])
def test_a_first_function_may_run_over_the_budget_to_save_its_model(reports, state):
    ended = TimedSearch(Costs(epoch=lambda x: 5, reports=reports), time=20).run()
    assert ended.winner().state == state and ended.closed.elapsed < 70


def test_a_leader_whose_first_epoch_filled_a_cache_goes_on_at_once():
    leader_seconds = iter([60, *[2] * 8])
    costs = Costs(epoch=lambda x: next(leader_seconds) if x == 0.7 else 0.5)
    state = TimedSearch(costs, 1, time=110, confirm=False, try_first=[{"x": 0.7}]).run()
    assert state.trials[1].state == "complete" and state.winner().state == "complete"


def test_quick_epochs_after_a_late_first_score_are_all_trained():
    state = TimedSearch(Costs(epoch=lambda x: 0.2, once=40), time=20).run()
    assert state.winner().state == "complete" and state.delivery()


def test_a_search_that_never_gets_a_score_still_ends():
    state = TimedSearch(Costs(first_epoch=10_000), time=20).run()
    assert "no trial had a score after 5m20s" in state.closed.error


@pytest.mark.parametrize("reports", [None, 9])
def test_a_trial_that_reaches_the_target_runs_to_its_end(reports):
    costs = Costs(score=true_score, reports=reports)
    state = TimedSearch(costs, trials=50, target=0.6, confirm=False).run()
    assert state.winner().state == "complete" and state.winner().value > 0.6
    assert "search.target" in state.ended_early and len(state.trials) < 15


def test_a_function_that_was_stopped_loses_to_one_that_ran_to_its_end():
    costs = Costs(epoch=lambda x: 10 if x == 0.7 else 1, reports=9)
    state = TimedSearch(costs, trials=2, time=60, try_first=[{"x": 0.7}]).run()
    baseline, stopped = state.trials
    assert stopped.value > baseline.value and state.winner() is baseline


def test_a_function_that_was_pruned_is_no_candidate():
    costs = replace(PROFILES["a function"], score=lambda x, epoch: -x)
    state = TimedSearch(costs, 1, trials=8, confirm={"top": 7, "seeds": 2}).run()
    assert any(trial.pruned_by_scheduler for trial in state.trials)
    assert all(state.trials[each.number].state == "complete" for each in state.confirmed.candidates)
