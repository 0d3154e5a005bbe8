"""The cluster files' scripts, from set-up to a submitted search that scales from zero."""

import json
import shutil
import site
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT, copy_trainers_for_logical_gpus, own_spec
from support.clusters import Cluster, is_listening, s3_server
from support.commands import run, wait_for, write_spec
from support.runs import artifacts, mirrored

pytestmark = pytest.mark.slow

GPU_NODES = {"gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2}}
COUNT_GPUS = "import ray; ray.init('auto'); print(ray.cluster_resources().get('GPU', 0))"


def call(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def set_up(home):
    """The dependencies are borrowed, so that only the checkout is installed."""
    venv.create(home / "tunekit-env")
    [packages] = home.glob("tunekit-env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    shutil.copytree(ROOT, home / "tunekit", ignore=shutil.ignore_patterns(".*", "runs", "*.db"))
    for role in ("head", "worker"):
        call("env", "PIP_NO_BUILD_ISOLATION=0", home / "tunekit/cluster/setup.sh", role)
    assert "\ntorch==" in (home / "tunekit/cluster/on-the-head.txt").read_text()
    assert (packages / "tunekit").is_dir() and "tunekit-env" in (home / ".bashrc").read_text()


def test_a_submitted_search_scales_from_zero_and_back_and_is_in_mlflow(monkeypatch):
    with s3_server() as s3, closing(Cluster()) as cluster:
        for name, value in (cluster.env | s3).items():
            monkeypatch.setenv(name, value)
        set_up(cluster.home)
        cluster.start_head("s3://bucket", GPU_NODES)
        wait_for(lambda: is_listening(cluster.ports["mlflow"]))

        def gpus():
            quiet = f"RAY_ADDRESS={cluster.address}", "RAY_SCHEDULER_EVENTS=0"
            return float(call("env", *quiet, sys.executable, "-c", COUNT_GPUS))

        assert gpus() == 0
        copy_trainers_for_logical_gpus()
        spec = own_spec("Tested", {"sleep": 1}, {}, trials=12) | {"task": "mine.py:Tested"}
        monkeypatch.setenv(
            "RAY_API_SERVER_ADDRESS", f"http://127.0.0.1:{cluster.ports['dashboard']}"
        )
        submit = [
            "ray",
            "job",
            "submit",
            "--no-wait",
            "--submission-id",
            "job",
            "--working-dir",
            ".",
        ]
        call(*submit, "--", "tunekit", "search", write_spec(spec))
        wait_for(lambda: gpus() == 2, 300)
        log = call("ray", "job", "logs", "--follow", "job")
        assert "Waiting for the autoscaler" in log and "2 trials at a time" in log, log
        result = json.loads(run("show", "s3://bucket/searches/test", "--json").stdout)
        assert (result["status"], len(result["trials"])) == ("finished", 12), log
        assert "MLflow is behind" not in log, log
        client, parent, _ = mirrored(result)
        assert "report.html" in artifacts(client, parent) and not Path("runs").exists()
        assert client.list_logged_model_artifacts(parent.outputs.model_outputs[0].model_id)
        wait_for(lambda: gpus() == 0, 300)
