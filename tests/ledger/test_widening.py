"""Simulated searches that go on in a wider space, or are refused another one."""

from pathlib import Path

import pytest
from support import own_spec
from support.replay import opening, replay

from tunekit.cli.summary import searched_keys
from tunekit.driver.resume import check_same_spec, has_work
from tunekit.driver.specs import fit_defaults, read_spec
from tunekit.driver.successor import successor_of
from tunekit.driver.widening import budget_overrides
from tunekit.errors import IncompatibleSearch, SpecError
from tunekit.ledger.events import SearchClosed
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.report import page, wording
from tunekit.spec.reading import read_document

FOLDER = SearchFolder(Path("/runs/test"))
WIDER = {"x": {"uniform": [0, 2], "default": 0.1}}


def spec(space=None, **search):
    return read_spec(own_spec("Curve", space, **{"sampler": "random"} | search))


def score(params, epoch):
    return params["x"]


def test_old_points_are_those_of_the_present_space():
    state, _ = replay(spec({"n": 2, "w": 0, "size": {"value": [1, 2]}}, trials=3), score)
    params = [dict(trial.params) for trial in state.trials]
    space = {"n": {"choice": [1.0, 2.0]}, "w": {"uniform": [0, 1]}}
    space |= {"size": {"choice": [[3], [1, 2]]}, "new": {"choice": {"a": {"k": {"int": [1, 3]}}}}}
    state.apply(opening(spec(space)))
    assert repr(state.trials[0].point) == repr({"x": 0.1, "n": 2.0, "w": 0.0, "size": "[1, 2]"})
    assert [trial.params for trial in state.trials] == params
    assert {trial.lacks for trial in state.trials} == {(("new",),)}


def test_a_constant_that_came_later_stays_unknown_for_the_trials_before_it():
    state, _ = replay(spec(trials=2), score)
    replay(spec({"n": 2}, trials=3), score, state=state)
    state.apply(opening(spec({"n": {"int": [1, 3]}})))
    assert [trial.point.get("n") for trial in state.trials] == [None, None, 2]


def test_a_used_up_space_goes_on_with_only_the_new_configurations():
    state, _ = replay(spec({"x": {"choice": [1, 2]}, "n": 1}), score)
    wider = spec({"x": {"choice": [1, 2]}, "n": {"choice": [1, 2]}})
    assert has_work(state, wider, retry_failed=False)
    replay(wider, score, state=state)
    tried = sorted((trial.params["n"], trial.params["x"]) for trial in state.trials)
    assert tried == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_plateau_counts_anew():
    state, _ = replay(spec(trials=50, plateau=3), lambda params, epoch: 0.0)
    before = len(state.trials)
    replay(spec(WIDER, trials=50, plateau=3), lambda params, epoch: 0.0, state=state)
    assert len(state.trials) == before + 3


def test_a_new_default_is_no_work_and_renames_the_baseline():
    state, _ = replay(spec(), lambda params, epoch: -abs(params["x"] - 0.1))
    assert "beat the defaults" in wording.headline(state)
    moved = spec({"x": {"uniform": [0, 1], "default": 0.9}})
    check_same_spec(FOLDER, state, moved)
    assert not has_work(state, moved, retry_failed=False)
    replay(moved, score, state=state)
    assert "beat the original defaults" in wording.headline(state)


def test_a_spent_budget_names_the_overrides_that_give_more():
    state, _ = replay(spec(time=600), score)
    assert budget_overrides(state, spec(WIDER, time=600)) == ["search.trials=12"]
    assert not has_work(state, spec(WIDER, time=600), retry_failed=False)
    state.apply(SearchClosed(outcome="finished", elapsed=590))
    assert budget_overrides(state, spec(WIDER, trials=9, time=600)) == ["search.time=20m"]
    assert not budget_overrides(state, spec(WIDER, trials=9, time=700))


def test_the_report_copes_with_a_winner_that_lacks_a_parameter():
    def lower_with_new(params, epoch):
        return params["x"] - 5 * ("new" in params)

    state, _ = replay(spec(trials=10, epochs=1), lower_with_new)
    wider = spec(WIDER | {"new": {"loguniform": [1, 9]}}, trials=20, epochs=1)
    replay(wider, lower_with_new, state=state)
    files = page.build_report(FOLDER, state, running=False, place=FOLDER.path)
    assert b"trials 0 to 9: trained without new" in files[FOLDER.report]
    assert b"gain over the original defaults" in files[FOLDER.report]
    Path("narrowed.yaml").write_bytes(files[FOLDER.narrowed])
    assert read_spec("narrowed.yaml").space.defaults()["x"] == state.winner().params["x"]


def test_the_leaderboard_shows_a_new_parameter_that_has_had_one_value():
    state, _ = replay(spec(trials=2), score)
    replay(spec({"head": {"width": 8}}, trials=4), score, state=state)
    assert searched_keys(state.trials) == ["x", "head.width"]


def test_a_built_in_task_widens_its_defaults_but_not_its_stored_images():
    def check(space):
        wider = read_spec({"task": "classification", "space": space})
        check_same_spec(FOLDER, state, fit_defaults(wider, state))

    first = read_spec({"task": "classification"})
    state, size = SearchState(opening(first)), first.space.baseline()["image_size"]
    check({"lr": {"loguniform": [1e-6, 1]}, "image_size": {"choice": [size // 2, size]}})
    with pytest.raises(IncompatibleSearch, match="images that are stored at"):
        check({"image_size": {"choice": [size, 2 * size]}})
    with pytest.raises(IncompatibleSearch, match=r"space\.lr was"):
        check({"lr": {"uniform": [0.5, 1]}})
    with pytest.raises(SpecError, match="searching it cannot change"):
        check({"metric": {"choice": ["none", f"{Path(__file__)}:score"]}})


def test_a_successor_has_a_free_name_and_overrides_that_read_back():
    folder = SearchFolder(Path("it's: #1", "test").resolve())
    folder.path.with_name("test-2").mkdir(parents=True)
    state, _ = replay(spec(), score)
    successor = successor_of(folder, state, spec(epochs=5), has_out=False)
    read = read_document({}, successor.overrides).data
    assert read == {"name": "test-3", "search": {"warm_start": str(folder.path)}}
    assert successor_of(folder, state, spec(epochs=5), has_out=True).out == f"{folder.path}-3"
    assert successor_of(folder, state, spec(mode="min"), has_out=False) is None
    assert successor_of(folder, state, spec({"x": 0.5}), has_out=False) is None
