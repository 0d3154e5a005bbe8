"""Searches under Ray's own autoscalers, with stand-ins for Kubernetes and for AWS."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from support import ROOT, copy_trainers_for_logical_gpus, own_spec
from support.clusters import (
    ANY_PORTS,
    COMMANDS,
    HIDING,
    SMALL,
    Cluster,
    can_hide_folders,
    free_port,
    is_listening,
)
from support.commands import run, wait_for, write_spec
from support.kubernetes import NAME, NAMESPACE, Kubernetes

pytestmark = pytest.mark.slow

ONE_IDLE_WORKER = {"RAY_num_workers_soft_limit": "1", "RAY_prestart_worker_first_driver": "0"}
WITH_FEW_SERVERS = """
import runpy, sys
from unittest import mock
from ray._private.node import Node
from tunekit.engine.ray import compat
Node.start_api_server = Node.start_ray_client_server = Node.start_log_monitor = mock.Mock()
del sys.argv[0]
with compat.with_minimal_agent():
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
LIGHTLY = [sys.executable, "-c", WITH_FEW_SERVERS]
WITH_A_CLIENT = """
import sys, ray, tunekit
ray.init(sys.argv[1])
try:
    tunekit.search("spec.yaml", out="refused")
except tunekit.UserError as error:
    print(error)
"""


@pytest.fixture
def cluster(monkeypatch):
    with closing(Cluster()) as cluster:
        # Ray asks no cloud's metadata address who it is, if this file exists.
        (cluster.home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://"}
        variables |= {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "PYTHONUNBUFFERED": "1"}
        for name, value in (cluster.env | variables).items():
            monkeypatch.setenv(name, value)
        copy_trainers_for_logical_gpus()
        search = {"trials": 2, "epochs": 1, "confirm": False}
        write_spec(own_spec("Curve", **search) | {"task": "mine.py:Curve"})
        yield cluster


def launch(cluster, name, command, env):
    """Start a process that ends with the cluster, and return its log."""
    with (log := cluster.folder / f"{name}.log").open("w") as stream:
        cluster.nodes[name] = subprocess.Popen(
            command, env=os.environ | env, stdout=stream, stderr=stream, start_new_session=True
        )
    return log


def start_head(cluster, options, env, before=()):
    options = [f"--port={cluster.ports['ray']}", *options, *SMALL, *ANY_PORTS]
    ray = [*before, *LIGHTLY, Path(sys.executable).with_name("ray")]
    log = launch(cluster, "head", [*ray, "start", "--head", *options], env)
    wait_for(lambda: "runtime started" in log.read_text() or cluster.nodes["head"].poll())
    assert cluster.nodes["head"].poll() is None, log.read_text()


def search(cluster):
    return run("search", "spec.yaml", "--json", "--address", cluster.address)


def test_on_kubernetes_a_search_scales_from_zero_and_leaves_the_head_s_cpus_alone(cluster):
    if not can_hide_folders():
        pytest.skip("it needs mount namespaces")
    spec = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    spec["headGroupSpec"]["rayStartParams"] = {"num-cpus": "2"}
    spec["workerGroupSpecs"][0]["maxReplicas"] = 1
    account = cluster.folder / "run/secrets/kubernetes.io/serviceaccount"
    in_the_head_pod = [*HIDING, 'mount --bind "$0" /var/run && exec "$@"', cluster.folder / "run"]

    def start_pod(name, group):
        options = [f"--address={cluster.address}", "--num-cpus=7", "--num-gpus=1"]
        command = [*LIGHTLY, cluster.bin / "ray", "start", *options, *SMALL, *ANY_PORTS]
        launch(cluster, name, command, kubernetes.variables(name, group) | ONE_IDLE_WORKER)

    with closing(Kubernetes(spec, account, start_pod)) as kubernetes:
        env = kubernetes.variables("head", "headgroup") | ONE_IDLE_WORKER
        start_head(cluster, ["--num-cpus=2", "--no-monitor"], env, in_the_head_pod)
        names = [f"--cluster-name={NAME}", f"--cluster-namespace={NAMESPACE}"]
        sidecar = ["ray", "kuberay-autoscaler", *names, f"--gcs-address={cluster.address}"]
        log = launch(cluster, "autoscaler", [*in_the_head_pod, *sidecar], env)
        wait_for(lambda: "Fetched pod data" in log.read_text())
        assert len(kubernetes.pods) == 1

        done = search(cluster)
        assert done.returncode == 0, done.stderr
        assert "Waiting for the autoscaler" in done.stderr and "7 CPUs and 1 GPU" in done.stderr
        assert len(json.loads(done.stdout)["trials"]) == 2 and len(kubernetes.pods) == 2

        (account / "token").unlink()
        done = search(cluster)
        assert done.returncode == 2 and "service account" in done.stderr, done.stderr


def test_refused_launches_are_reported_another_type_is_tried_and_a_client_is_refused(cluster):
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    types = config["available_node_types"]
    types["ray.head.default"] = types.pop("head")
    for name in ("gpu", "gpu_l4", "gpu_l40s"):
        types[name]["resources"]["CPU"] = types[name]["max_workers"] = 1
    provider = {"type": "external", "module": "support.refusing_cloud.RefusingProvider"}
    provider |= {"gcs_address": cluster.address, "use_node_id_as_ip": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    config |= {"provider": provider, "head_node_type": "ray.head.default", "max_workers": 1}
    config |= {"file_mounts": {}, "cluster_synced_files": []}
    config |= {f"{kind}_commands": [] for kind in COMMANDS}
    (file := cluster.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    env = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
    env |= {"RAY_NODE_TYPE_NAME": "ray.head.default", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
    env |= {"PYTHONPATH": str(ROOT / "tests")} | ONE_IDLE_WORKER
    start_head(cluster, ["--num-cpus=0", f"--autoscaling-config={file}"], env)

    quota = "MaxSpotInstanceCountExceeded"
    refusals = dict.fromkeys(["g5.2xlarge", "g6.2xlarge", "g6e.2xlarge"], quota)
    (cluster.home / "refusals.json").write_text(json.dumps(refusals))
    done = search(cluster)
    assert done.returncode == 1 and "Raise the quota" in done.stderr, done.stderr
    assert f"\n  gpu_l40s: ({quota}): The cloud's own words." in done.stderr

    refusals = {"g5.2xlarge": "InsufficientInstanceCapacity"}
    (cluster.home / "refusals.json").write_text(json.dumps(refusals))
    done = search(cluster)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("gpu cannot be launched: (InsufficientInstanceCapacity)") == 1
    assert [trial["error"] for trial in json.loads(done.stdout)["trials"]] == [None, None]

    port = free_port()
    server = [sys.executable, "-m", "ray.util.client.server", "--mode=legacy", "--host=127.0.0.1"]
    launch(cluster, "client", [*server, f"--port={port}", f"--address={cluster.address}"], {})
    wait_for(lambda: is_listening(port))
    client = [sys.executable, "-c", WITH_A_CLIENT, f"ray://127.0.0.1:{port}"]
    told = subprocess.check_output(client, text=True, timeout=300)
    assert "Ray Client" in told and "ray job submit" in told and not Path("refused").exists()
