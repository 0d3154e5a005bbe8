import json
from pathlib import Path

import pytest
from support import own_spec
from support.runs import artifacts, mirrored

import tunekit
from tunekit.api.ui import mlflow_ui
from tunekit.redaction import without_secrets
from tunekit.tracking.stores import resolve_uri


def test_mlflow_holds_the_search_and_follows_its_extension(tmp_path):
    space = {"fault": "raise", "above": 0.85, "optimizer": {"choice": {"sgd": {"momentum": 0.9}}}}
    spec = own_spec("Chatty", space, {"keep": 2}, trials=9, epochs=9, sampler="random", seed=1)
    for trials in (9, 20):
        result = tunekit.search(spec, {"search.trials": trials})
        client, parent, children = mirrored(result.to_dict())
        ranked = sorted(result.trials, key=lambda trial: -(trial.value or 0))
        kept = [n for n, run in enumerate(children) if "checkpoint" in artifacts(client, run)]
        assert kept == sorted(trial.number for trial in ranked[:2])
        assert parent.data.metrics["best_score"] == result.best.value

    assert result.tracking_uri == f"sqlite:///{tmp_path}/mlflow.db"
    for folder in (result.folder, None):
        key = mlflow_ui(folder, port=None).url.rpartition("viewStateShareKey=")[2]
        tags = client.get_experiment(parent.info.experiment_id).tags
        assert json.loads(tags[f"mlflow.sharedViewState.{key}"])["orderByAsc"] is False
    assert result.counts().keys() == {"complete", "pruned", "failed"}
    assert parent.info.status == "FINISHED" and "spec.yaml" in artifacts(client, parent)
    assert {"report.html", "narrowed.yaml", "provenance.json"} <= artifacts(client, parent)
    assert f"Trial {result.best.number} beats the" in parent.data.tags["mlflow.note.content"]
    winner = children[result.best.number]
    assert winner.info.run_name.startswith(f"trial-{result.best.number} (winner) x=0.")
    assert [run for run in children if "winner" in run.info.run_name] == [winner]
    assert {run.data.tags["tunekit.rung"] for run in children} == {"1", "3", "9"}
    assert [run for run in children if "tunekit.winner" in run.data.tags] == [winner]
    assert artifacts(client, winner) == {"checkpoint", "pictures", "output.log"}
    assert winner.data.params["optimizer"] == "sgd"
    assert winner.data.params["optimizer.momentum"] == "0.9"
    assert winner.data.metrics.keys() == {
        "score",
        "best_score",
        "host",
        "noise",
        "acc_1",
        "step/loss",
        "system/cpu_cores",
        "system/memory_megabytes",
        "confirmed_score",
        "rerun/score/seed_2",
        "rerun/score/seed_3",
    }
    failed = next(run for run in children if run.info.status == "FAILED")
    output = client.download_artifacts(failed.info.run_id, "output.log", str(tmp_path))
    assert "Traceback" in Path(output).read_text()


def test_a_store_that_cannot_be_opened_costs_nothing_and_another_catches_up(caplog, monkeypatch):
    Path("broken.db").write_text("not a database, " * 100)
    spec = own_spec("Tested", tracking={"uri": "sqlite:///broken.db"})
    result = tunekit.search(spec)
    assert result.best and result.run_id is None and "MLflow is behind" in caplog.text

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///new folder/runs.db")
    result = tunekit.search(spec | {"tracking": {}})
    client, parent, _ = mirrored(result.to_dict())
    assert parent.data.metrics["test_score"] == result.best.test["score"]
    model = client.get_logged_model(result.best.model_uri.removeprefix("models:/"))
    assert [file.path for file in client.list_logged_model_artifacts(model.model_id)] == ["x.txt"]
    assert model.name == f"test-trial-{result.best.number}" and "x" in model.params
    scores = {"best_score": result.best.value, "test_score": result.best.test["score"]}
    assert scores.items() <= {(each.key, each.value) for each in model.metrics}
    assert "winner" not in artifacts(client, parent)
    assert len(client.get_metric_history(result.run_id, "test_score")) == 1
    assert Path("new folder/mlruns").is_dir() and not Path("mlruns").exists()

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert tunekit.search(spec | {"tracking": {}}).run_id == result.run_id


@pytest.mark.parametrize("uri", ["file:///runs", "./mlruns", "sqlite://"])
def test_stores_that_mlflow_refuses_are_refused_first(uri):
    with pytest.raises(ValueError, match="such as sqlite"):
        resolve_uri(uri)


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_before_anything_starts(uri, monkeypatch):
    monkeypatch.setattr("tunekit.driver.launch.Tracker", None)  # It would call the workspace.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(tunekit.UserError, match=r"Databricks.*set tracking\.uri"):
        tunekit.search(own_spec("plain", tracking={}))
    assert not Path("runs").exists()


def test_a_store_whose_folder_has_moved_gives_way_to_the_usual_one(tmp_path):
    remembered = f"sqlite:///{tmp_path}/old/mlflow.db"
    assert resolve_uri(None, remembered) == resolve_uri(None)
    (tmp_path / "old").mkdir()
    assert resolve_uri(None, remembered) == remembered


def test_secrets_leave_a_uri_wherever_they_stand():
    uri = "postgresql://me:p@ss@host/db?password=x&sslmode=require"
    assert without_secrets(uri) == "postgresql://host/db?sslmode=require"
