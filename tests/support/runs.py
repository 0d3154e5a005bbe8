"""Read a search back from MLflow, Optuna and its table."""

from pathlib import Path

import optuna
import pyarrow.parquet as pq
from mlflow import MlflowClient
from optuna.storages.journal import JournalFileBackend, JournalStorage

STATUS = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED", "paused": "SCHEDULED"}


def mirrored(result):
    """The client, the parent run and the children, once they are seen to agree with `result`."""
    client = MlflowClient(result["tracking_uri"])
    parent = client.get_run(result["run_id"])
    ours = f"tags.`tunekit.search` = '{parent.data.tags['tunekit.search']}'"
    runs = client.search_runs([parent.info.experiment_id], ours)
    children = [run for run in runs if run.info.run_id != parent.info.run_id]
    children.sort(key=lambda run: int(run.data.tags["tunekit.trial"]))
    for trial, run in zip(result["trials"], children, strict=True):
        assert run.data.tags["mlflow.parentRunId"] == result["run_id"]
        assert run.data.tags["tunekit.state"] == trial["state"]
        assert run.info.status == STATUS[trial["state"]]
        history = client.get_metric_history(run.info.run_id, result["metric"])
        assert sorted(point.step for point in history) == list(range(1, trial["epochs"] + 1))
    return client, parent, children


def artifacts(client, run, folder=None):
    return {artifact.path for artifact in client.list_artifacts(run.info.run_id, folder)}


def study_of(folder):
    storage = JournalStorage(JournalFileBackend(str(Path(folder, "optuna.journal"))))
    return optuna.load_study(study_name=None, storage=storage)


def all_agree(result):
    """The ledger, Optuna, the table and MLflow."""
    values = [trial["value"] for trial in result["trials"]]
    assert [trial.value for trial in study_of(result["folder"]).trials] == values
    assert pq.read_table(Path(result["folder"], "trials.parquet"))["value"].to_pylist() == values
    assert mirrored(result)[1].info.status == "FINISHED"
