import shutil

import optuna
import pyarrow.parquet as pq
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from support import own_spec

import tunekit
from tunekit.ledger.storage.folders import folder_at


@pytest.fixture
def blank_charts():
    """These reports have their charts."""


def test_objectives_and_constraints_reach_every_view_of_a_search():
    given = [{"x": x} for x in (0.3, 0.5, 0.7)]
    goal = {"objectives": {"score": "max", "size": "min"}, "constraints": ["size <= 0.5"]}
    spec = own_spec("Sized", trials=4, scheduler="none", try_first=given, **goal)
    result = tunekit.search(spec, ["search.confirm={top: 2, seeds: 2}"])
    assert result.best.params == {"x": 0.5} and result.best.confirmed
    assert [each.values["size"] for each in result.pareto] == [0.5, 0.3, 0.1]
    table = pq.read_table(result.folder / "trials.parquet")
    assert table["meets_constraints"].to_pylist() == [True, True, True, False]
    storage = JournalStorage(JournalFileBackend(str(result.folder / "optuna.journal")))
    study = optuna.load_study(study_name="test", storage=storage)
    assert {trial.number for trial in study.best_trials} == {0, 1, 2}
    assert "Pareto front" in result.report.read_text()
    assert tunekit.train(result.folder, ["search.confirm=false"], trial=1).best.params == {"x": 0.3}


def test_a_search_says_when_no_trial_met_its_constraints():
    with pytest.raises(tunekit.SearchFailed, match="size < 0") as failure:
        tunekit.search(own_spec("Sized", trials=2, constraints="size < 0"))
    result = failure.value.result
    assert result.best is None and all(trial.value for trial in result.trials)


def test_a_warm_start_outlives_the_folder_that_it_came_from():
    first = tunekit.search(own_spec("Curve", trials=3, try_first={"x": 0.7}), out="first")
    spec = own_spec("Curve", trials=1, warm_start="first", seed=1)
    tunekit.search(spec)
    shutil.rmtree("first")
    assert tunekit.search(spec, ["search.trials=2"]).trials[1].params == first.best.params
    shutil.copytree("runs/test", "second")
    tunekit.search(spec, ["search.warm_start=[first, second]"])
    assert len(folder_at("runs/test").read_state().earlier) == 2
    with pytest.raises(tunekit.UserError, match="there is no search in"):
        tunekit.search(spec, out="third")


def test_a_timeout_keeps_what_a_trial_has_and_fails_one_that_has_nothing():
    space = {"x": 0.5, "sleep": {"choice": [0, 0.5, 600]}}
    spec = own_spec("Curve", space, epochs=9, scheduler="none", sampler="grid", trial_timeout=4)
    quick, slow, stuck = tunekit.search(spec).trials
    assert (quick.state, slow.state, stuck.state) == ("complete", "pruned", "failed")
    assert slow.value and "trial_timeout" in stuck.error
    assert tunekit.search(spec, ["search.trial_timeout=1m"]).trials[1].state == "complete"


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_sampler_given_in_python_proposes_and_its_search_can_be_extended_and_retrained():
    def sampler():
        return optuna.samplers.PartialFixedSampler({"x": 0.25}, optuna.samplers.RandomSampler(0))

    spec = own_spec("Curve", {"y": {"uniform": [0, 1]}}, trials=2, epochs=1, confirm=False)
    tunekit.search(spec, {"search.sampler": sampler()})
    result = tunekit.search(spec, {"search.sampler": sampler(), "search.trials": 4})
    assert [trial.params["x"] for trial in result.trials] == [0.1, 0.25, 0.25, 0.25]
    assert len({trial.params["y"] for trial in result.trials}) == 4
    assert tunekit.train(result.folder).best.params == result.best.params
    with pytest.raises(tunekit.SpecError, match="an object in Python; pass it again"):
        tunekit.search(f"{result.folder}/spec.yaml", out=result.folder)
