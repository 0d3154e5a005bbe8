"""A Ray node gets a spot notice from a stand-in for the metadata service."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from support import TRAINERS, own_spec
from support.clusters import ANY_PORTS, SMALL, Cluster, kill_family
from support.commands import start, wait_for, write_spec
from support.metadata_service import metadata_service

from tunekit.engine.spot import ENDPOINT_VARIABLE, SPOT_NOTICE
from tunekit.ledger.events import EpochFinished, JobStarted
from tunekit.ledger.log import LedgerReader

pytestmark = pytest.mark.slow

EPOCHS = 400


def test_trials_leave_the_node_and_repeat_no_epoch(monkeypatch):
    shutil.copy(TRAINERS.with_name("large_states.py"), "mine.py")
    space = {"peak": 2, "sleep": 0.5}
    spec = own_spec("", space, trials=2, epochs=EPOCHS, scheduler="none", confirm=False)
    spec |= {"task": "mine.py:Large", "resources": {"cpus": 1, "gpus": 0}}
    with metadata_service() as service, closing(Cluster()) as cluster:
        start_bare_head(cluster)
        with monkeypatch.context() as on_the_spot_node:
            on_the_spot_node.setenv(ENDPOINT_VARIABLE, service.url)
            cluster.add_worker("spot", cpus=2, gpus=0)
        for name, value in (cluster.env | {"RAY_ADDRESS": cluster.address}).items():
            monkeypatch.setenv(name, value)
        process = start("search", write_spec(spec), "--out", "search", "--json")
        try:
            wait_for(lambda: trials_past(4, cluster.cache("spot")) == 2, 300)
            assert len(events(EpochFinished)) == 2  # The later ones exist only on the node.
            service.status = 200
            wait_for(lambda: not runs_raylet(cluster.nodes["spot"]), 300)
            kill_family(cluster.nodes["spot"])
            shutil.rmtree(cluster.cache("spot"))
            cluster.add_worker("other", cpus=2, gpus=0)
            out, log = process.communicate(timeout=400)
        finally:
            kill_family(process)

    assert process.returncode == 0 and SPOT_NOTICE in log, log
    assert json.loads(out)["best"]["test"] == {"epoch": 2}
    for trial in (0, 1):
        resumed_at = [job.start for job in events(JobStarted) if job.trial == trial][-1]
        nodes = [epoch.node for epoch in events(EpochFinished) if epoch.trial == trial]
        assert resumed_at >= 4 and nodes.count(nodes[0]) == resumed_at < len(nodes) == EPOCHS
        lines = Path(f"search/trials/{trial:04}/output.log").read_text().splitlines()
        assert [line for line in lines if line.startswith("epoch")] == [
            f"epoch {epoch}" for epoch in range(1, EPOCHS + 1)
        ]


def start_bare_head(cluster):
    """It has no MLflow, and no API server, which is the part that asks real metadata addresses."""
    command = [sys.executable, "-u", "-m", "tunekit.engine.ray.node", "start", "--head"]
    command += ["--num-cpus=0", f"--port={cluster.ports['ray']}", *SMALL, *ANY_PORTS]
    with (log := cluster.folder / "head.log").open("w") as stream:
        options = {"stdout": stream, "stderr": stream, "start_new_session": True}
        head = subprocess.Popen(command, env=os.environ | cluster.env, **options)
    cluster.nodes["head"] = head
    wait_for(lambda: "runtime started" in log.read_text() or head.poll() is not None)
    assert head.poll() is None, log.read_text()


def events(kind):
    return [event for event in LedgerReader(Path("search/ledger")).read() if type(event) is kind]


def trials_past(epoch, cache):
    logs = cache.glob("jobs/*/trials/*/output.log")
    return sum(f"epoch {epoch}\n" in log.read_text() for log in logs)


def runs_raylet(node):
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(node.pid).children()
        return any(each.name() == "raylet" and each.status() != "zombie" for each in children)
    return False
