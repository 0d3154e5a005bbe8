"""Whole searches of code that was written to run alone."""

from pathlib import Path

import pytest
from support import HABITS, own_spec
from support.runs import artifacts, mirrored

import tunekit


def habit(trainer, space=None, tracking=False, **search):
    return own_spec("", space, tracking, **search) | {"task": f"{HABITS}:{trainer}"}


def files_in(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


def test_each_score_is_the_trial_s_own_and_the_winner_s_file_is_shipped():
    import torch

    Path("best.pt").write_text("from a run by hand")
    space = {"x": {"int": [0, 5]}, "sleep": 0.2}
    spec = habit("early_stopping", space, epochs=1, confirm={"top": 2, "seeds": 2})
    result = tunekit.search(spec)
    assert all(trial.value == trial.params["x"] for trial in result.trials)
    assert result.best.confirmed.mean == 5 and files_in(result.folder / "winner") == {"best.pt"}
    assert torch.load(Path(result.best.model_uri, "best.pt")) == {"x": 5}
    assert Path("best.pt").read_text() == "from a run by hand"


def test_trials_that_share_a_file_stop_the_search_and_are_never_ranked():
    shared = Path("shared/best.pt").resolve()
    shared.parent.mkdir()
    spec = habit("early_stopping", {"file": str(shared), "sleep": 0.2}, epochs=1, trials=20)
    with pytest.raises(tunekit.SearchFailed, match=str(shared)) as failure:
        tunekit.search(spec)
    result = failure.value.result
    assert result.best is None and len(result.trials) < 6
    assert all(trial.value is None for trial in tunekit.show(result.folder).trials)


def test_files_last_across_pauses_and_keep_to_the_disk_budget():
    spec = habit("Remembering", {"size": 10**6}, trials=9, epochs=9, disk="3.5MB", concurrency=1)
    tunekit.search(spec, ["search.sampler=random"])
    result = tunekit.search(spec, ["search.sampler=random", "search.trials=15"])
    assert all(trial.value == trial.params["x"] * trial.epochs for trial in result.trials)
    assert len(list(result.folder.glob("trials/**/model.pt"))) == 3
    lines = (result.folder / "winner/epochs.txt").read_text().split()
    assert lines == [str(result.best.params["x"])] * 9


def test_a_function_whose_files_were_given_up_is_run_again_if_it_wins():
    code = "Path('model').write_text(str(x) * 1000); score = x if context.seed == 0 else -x"
    space = {"x": {"choice": [2, 1, 3]}, "code": code}
    result = tunekit.search(habit("script", space, epochs=1, disk=0, confirm={"seeds": 2}))
    assert (result.folder / "winner/model").read_text() == "1" * 1000
    assert len([*result.folder.glob("*/*/work/**/model")]) == 1


def test_a_function_that_reports_often_finishes_and_an_endless_one_is_named():
    code = (
        "for n in range(x): context.report(-x - 1 / (n + 1))\nPath('saved').touch(); score = None"
    )
    space = {"x": {"choice": [10**9, 7]}, "code": code}
    result = tunekit.search(habit("script", space, epochs=2, scheduler="none"))
    assert [(trial.state, trial.epochs) for trial in result.trials] == [
        ("complete", 100),
        ("complete", 7),
    ]
    assert "cut off" in result.trials[0].caution and result.trials[1].caution is None
    assert files_in(result.folder / "winner") == {"saved"}


LOGGING = """
import mlflow, os

mlflow.set_tracking_uri("sqlite:///elsewhere.db")

def objective(params, context):
    mlflow.log_params({"x": params["x"], "epochs": 99, "login": os.environ["LOGIN"]})
    mlflow.log_metrics({"score": -1, "mine": params["x"]})
    mlflow.log_text("notes", "notes.txt")
    with mlflow.start_run(run_name="fold", nested=True):
        mlflow.log_metric("mine", 7)
    if params["x"] == 1:
        raise RuntimeError
    return params["x"]
"""


def test_a_trial_s_own_calls_to_mlflow_land_in_its_run():
    Path("logs.py").write_text(LOGGING)
    spec = own_spec("", {"x": {"int": [0, 2]}, "epochs": 5}, {}, epochs=1, concurrency=1)
    result = tunekit.search(
        spec | {"task": "logs.py:objective"}, ["runtime.env.LOGIN=made-up-word"]
    )
    assert result.best.value == 2 and result.counts() == {"complete": 2, "failed": 1}
    client, parent, children = mirrored(result.to_dict())
    assert len(client.search_runs([parent.info.experiment_id])) == 4
    for trial, run in zip(result.trials, children, strict=True):
        own = {"mine": trial.params["x"], "logged/score": -1, "fold/mine": 7}
        assert run.data.metrics | own == run.data.metrics
        assert (run.data.params["epochs"], run.data.params["logged/epochs"]) == ("5", "99")
        assert set(run.data.params["login"]) == {"*"}
        assert "notes.txt" in artifacts(client, run)
    assert not Path("elsewhere.db").exists()
