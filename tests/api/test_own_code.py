"""Whole searches of scripts, functions that pause, objects, and code for Ray Tune and Optuna."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from ray import tune
from support import own_spec
from support.runs import all_agree, study_of
from support.ways import LIGHT, check_a_whole_search

import tunekit


def search(task, space=None, out=None, tracking=False, **settings):
    spec = {"task": task, "space": space or {}, "tracking": tracking}
    return tunekit.search(spec | {"search": {"mode": "max", "confirm": False} | settings}, out=out)


@pytest.mark.parametrize("way", LIGHT)
def test_each_way_scores_prunes_and_gives_the_winner_back(way):
    check_a_whole_search(LIGHT[way])


@pytest.mark.usefixtures("mlflow_database")
def test_mlflow_has_a_function_s_files_and_checkpoint_once():
    result = tunekit.search(LIGHT["tune function"].spec({}, trials=1))
    all_agree(result.to_dict())
    assert result.best.files == ["checkpoint/epoch", "epochs.txt", "model.txt"]
    stored = [file.name for file in Path("mlruns").rglob("*")]
    assert stored.count("model.txt") == stored.count("epoch") == 1 and "epoch-9.pt" not in stored


def test_a_function_that_never_asks_for_its_checkpoint_is_never_paused():
    def function(params, context):
        for epoch in range(1, 10):
            checkpoint = {"epoch": epoch} if epoch % 4 == 0 else None
            context.report(params["x"] * epoch, checkpoint=checkpoint)

    result = search(function, {"x": {"uniform": [0, 1]}}, trials=8)
    assert all(trial.value == trial.params["x"] * trial.epochs for trial in result.trials)
    assert result.counts()["pruned"] and result.best.files == ["checkpoint.pt"]


def test_a_closure_takes_tune_s_space_and_a_change_of_its_data_is_noticed():
    def objective(weights, params):
        return float(weights @ [params["x"], params["n"]]) + offset

    offset, space = 1, {"x": tune.quniform(0, 1, 0.25), "n": tune.randint(1, 3), "sizes": [1, 2]}
    result = search(partial(objective, np.array([1.0, 2.0])), space, trials=20)
    assert len(result.trials) == 10 and result.best.value == 6
    assert tunekit.train(result.folder).best.value == 6
    table = result.dataframe()
    assert list(table["value"]) == list(table["params.x"] + 2 * table["params.n"] + 1)
    assert "winner" in result._repr_html_() and "score/x" in result.plots()
    with pytest.raises(tunekit.UserError, match="objective has changed"):
        search(partial(objective, np.array([1.0, 3.0])), space, trials=21)
    offset = 2
    with pytest.raises(tunekit.UserError, match="offset has changed"):
        search(partial(objective, np.array([1.0, 2.0])), space, trials=21)


def test_a_closure_that_holds_a_secret_or_a_socket_is_refused(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", login := "a-made-up-secret")
    with pytest.raises(tunekit.SpecError, match="MY_TOKEN is a secret"):
        search(lambda params: len(login))
    with os.scandir() as entries, pytest.raises(tunekit.SpecError, match="cannot be sent"):
        search(lambda params: len(list(entries)))
    assert not Path("runs").exists()


def test_a_tune_function_that_loads_its_weights_but_not_its_epoch_gets_no_more_epochs():
    def trainable(config):
        checkpoint = tune.get_checkpoint()
        steps = int(Path(checkpoint.path, "steps").read_text()) if checkpoint else 0
        Path("state").mkdir(exist_ok=True)
        for step in range(steps + 1, steps + 4):
            Path("state/steps").write_text(str(step))
            saved = tune.Checkpoint.from_directory("state")
            tune.report({"value": step * config["x"]}, checkpoint=saved)

    result = search(trainable, {"x": {"choice": [1, 2]}}, epochs=3)
    assert (result.best.value, result.best.epoch) == (6, 3)


def test_an_endless_tune_function_with_bound_parameters_ends_at_search_epochs():
    def trainable(config, step):
        total = 0
        while True:
            total += step * config["x"]
            tune.report({"sums": {"total": total}})

    bound = tune.with_parameters(trainable, step=2)
    result = search(bound, {"x": tune.grid_search([1, 2])}, metric="sums/total", epochs=3)
    assert [(t.state, t.value) for t in result.trials] == [("complete", 6), ("complete", 12)]


@pytest.mark.usefixtures("mlflow_database")
def test_an_objective_has_conditions_attributes_and_prunes_itself():
    def objective(trial):
        import optuna

        trial.set_user_attr("number", np.int64(trial.number))
        trial.report(100, step=0)  # As in Optuna, only what it returns counts.
        shape = trial.suggest_categorical("name", [(1,), (1, 2), abs])
        if shape is abs:
            raise optuna.TrialPruned
        most = trial.suggest_int("layer.most", 1, 9)
        least = trial.suggest_int("least", 0, most) if len(shape) == 2 else 0
        assert least <= most and trial.suggest_int("one", 1, 1) == 1
        return most + least

    result = search(objective, tracking={}, trials=14, scheduler="none")
    runs = MlflowClient(result.tracking_uri).search_runs(["1"], "params.one = '1'")
    logged = {int(run.data.tags["tunekit.trial"]): run.data for run in runs}
    for trial, frozen in zip(result.trials, study_of(result.folder).trials, strict=True):
        assert trial.state == ("pruned" if trial.params["name"] == "abs" else "complete")
        assert trial.user_attrs == frozen.user_attrs == {"number": trial.number}
        assert trial.params.keys() == frozen.params.keys()
        if trial.state == "complete":
            assert len(logged[trial.number].params) == len(trial.params)
            assert logged[trial.number].metrics["value"] == trial.value
        assert ("least" in trial.params) == (trial.params["name"] == [1, 2])
    assert result.counts()["pruned"] and any("least" in each.params for each in result.trials)
    best = result.best
    assert best.value == best.params["layer.most"] + best.params.get("least", 0)
    assert tunekit.train(result.folder, ["tracking=false"]).best.value == best.value


def test_an_objective_is_sampled_from_its_results_and_may_have_several_values():
    def objective(trial):
        x = trial.suggest_float("x", -10, 10)
        return -((x - 3) ** 2), trial.suggest_float("y", 5, 6)

    with pytest.raises(tunekit.SearchFailed, match=r"search\.objectives="):
        search(objective, out="one")
    objectives = {"near": "max", "y": "min"}
    result = search(objective, {"y": 1}, objectives=objectives, trials=20)
    assert result.best.value > -0.01 and result.best.metrics["y"] == 1


def test_a_script_that_never_prints_the_metric_ends_the_search_with_the_names_that_it_did():
    spec = own_spec("", metric="val_acc", trials=30) | {"command": "echo val_accuracy: {x} n=3"}
    del spec["task"]
    with pytest.raises(tunekit.SearchFailed, match="printed val_accuracy, n; did you") as failure:
        tunekit.search(spec)
    assert len(failure.value.result.trials) <= 2
