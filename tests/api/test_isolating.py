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


@pytest.mark.usefixtures("mlflow_database")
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


SAVING = """
import os, subprocess, time
from pathlib import Path

PLACE = {place}

def objective(params):
    subprocess.run(f"echo {{params['x']}} > {{PLACE}}/best.pkl; sleep 0.3", shell=True, check=True)
    return float(subprocess.check_output(["cat", f"{{PLACE}}/best.pkl"]))
"""


def saving_search(place, monkeypatch):
    for folder in ("project/store", "exp1"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("project")
    Path("saves.py").write_text(SAVING.format(place=place))
    spec = own_spec("", {"x": {"int": [0, 7]}}, epochs=1, trials=8, confirm=False)
    return tunekit.search(spec | {"task": "saves.py:objective"})


@pytest.mark.parametrize("place", ["'../exp1'", "os.path.abspath('store')"])
def test_relative_paths_are_private_to_other_processes_and_on_import(place, monkeypatch):
    result = saving_search(place, monkeypatch)
    assert all(trial.value == trial.params["x"] for trial in result.trials)
    assert next((result.folder / "winner").rglob("best.pkl")).read_text() == "7\n"
    assert not [*Path("store").iterdir(), *Path("../exp1").iterdir()]


def test_weights_that_other_processes_save_into_the_project_stop_the_search(monkeypatch):
    with pytest.raises(tunekit.SearchFailed, match=r"store/best\.pkl") as failure:
        saving_search("Path(__file__).parent / 'store'", monkeypatch)
    assert failure.value.result.best is None


def test_weights_with_a_name_for_each_trial_are_no_fault():
    code = f"for n in range(3): torch.save(n, f'{Path.cwd()}/{{x}}.pt'); time.sleep(0.05 + x / 20)"
    result = tunekit.search(habit("script", {"x": {"int": [0, 5]}, "code": code}, epochs=1))
    assert result.counts() == {"complete": 6}


def test_a_function_that_stumbles_over_its_last_attempt_starts_in_an_empty_folder():
    code = f"os.mkdir('out'); mark = Path('{Path.cwd()}/died')\n"
    code += "if not mark.exists(): mark.touch(); os._exit(1)"
    result = tunekit.search(habit("script", {"x": 1, "code": code}, epochs=1, trials=1))
    assert result.counts() == {"complete": 1}


def test_the_winner_s_log_outlasts_the_constructor_that_its_test_needs():
    result = tunekit.search(habit("Logging", {"x": 1}, epochs=3, trials=1))
    assert (result.folder / "winner/history.csv").read_text() == "epoch\n" * 3


def test_secrets_that_a_trial_sets_or_logs_are_in_no_file():
    code = "os.environ['LATE_API_KEY'] = key = 'made' + '-up-key'; print(key); import mlflow\n"
    code += "mlflow.log_params({'key': key, 'login': os.environ['LOGIN']})"
    spec = habit("script", {"x": 1, "code": code}, epochs=1, trials=1)
    result = tunekit.search(spec, ["runtime.env.LOGIN=made-up-word"])
    assert "***" in (result.folder / "trials/0000/output.log").read_text()
    assert next(result.folder.rglob("params/key")).read_text() == "*" * 11
    files = filter(Path.is_file, result.folder.rglob("*"))
    assert not [file for file in files if b"made-up" in file.read_bytes()]
