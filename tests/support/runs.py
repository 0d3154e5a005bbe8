"""Read a search back from MLflow."""

from mlflow import MlflowClient

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED", "paused": "SCHEDULED"}


def mirrored(result):
    """The client, the parent run and the children, once they are seen to agree with `result`."""
    client = MlflowClient(result["tracking_uri"])
    parent = client.get_run(result["run_id"])
    runs = client.search_runs([parent.info.experiment_id])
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
