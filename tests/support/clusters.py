"""Ray nodes on this machine, started by the cluster's own scripts, and an S3 server."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pyarrow.fs import S3FileSystem
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from support import ROOT
from support.commands import wait_for

SMALL = ["--object-store-memory", str(200 * 2**20), "--block"]
ANY_PORTS = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
HIDING = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
COMMANDS = ["setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
COMMANDS += ["initialization"]
FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
FIRST_PORT = 20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
UNUSED_PORTS = iter(range(FIRST_PORT, FIRST_PORT + 500))


def free_port():
    """Return a port that nothing else will take before the test's server binds it.

    Ray's processes ask the kernel for any port, so these lie below those that it hands out.
    """
    for port in UNUSED_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("This worker has used all of its ports.")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def can_hide_folders():
    return shutil.which("unshare") and not subprocess.run([*HIDING, "true"]).returncode


def kill_family(process):
    """Kill a process and all that it started, at once, as when a machine is taken away."""
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
    with suppress(ProcessLookupError):  # What it left behind, if it had died by itself.
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def s3_server():
    """Yield the variables by which clients find a server that has a bucket called `bucket`."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_DEFAULT_REGION": "us-east-1"}
    env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "a-dummy/secret"}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL_S3": env["AWS_ENDPOINT_URL"]}
    server = subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port))
        s3_client(env).create_dir("bucket")
        yield env
    finally:
        kill_family(server)


def s3_client(env):
    return S3FileSystem(
        access_key=env["AWS_ACCESS_KEY_ID"],
        secret_key=env["AWS_SECRET_ACCESS_KEY"],
        region=env["AWS_DEFAULT_REGION"],
        endpoint_override=env["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
    )


class Cluster:
    """Each node has a cache of its own. Workers see an empty folder in the place of `hidden`."""

    def __init__(self, hidden=None):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.home = self.folder / "home"
        self.bin = self.folder / "bin"
        self.hidden = hidden
        self.nodes = {}
        self.ports = {name: free_port() for name in ("ray", "mlflow", "dashboard")}
        self.address = f"127.0.0.1:{self.ports['ray']}"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HF_HUB_OFFLINE": "1",
            "PIP_NO_INDEX": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(self.folder),
            "TUNEKIT_RAY_PORT": str(self.ports["ray"]),
            "TUNEKIT_MLFLOW_PORT": str(self.ports["mlflow"]),
        }
        self.home.mkdir()
        self.bin.mkdir()
        (self.bin / "ray").symlink_to(Path(__file__).with_name("loopback_ray.py"))

    def start_head(self, storage, node_types=None):
        """Start the head. With `node_types`, its autoscaler starts workers as its own processes."""
        head = {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}}}
        config = {
            "cluster_name": "test",
            "provider": {"type": "external", "module": FAKE_PROVIDER, "gcs_address": self.address}
            | {"use_node_id_as_ip": True, "disable_node_updaters": True}
            | {"disable_launch_config_check": True},
            "max_workers": sum(kind["max_workers"] for kind in (node_types or {}).values()),
            "available_node_types": head | (node_types or {}),
            "head_node_type": "ray.head.default",
            "idle_timeout_minutes": 0.2,
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
        } | {f"{kind}_commands": [] for kind in COMMANDS}
        # Ray asks no cloud's metadata address who it is, since this file says so.
        (self.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
        options = ["--num-cpus=0", f"--dashboard-port={self.ports['dashboard']}"]
        options += ["--ray-client-server-port", str(free_port())]
        if not node_types:
            options.append("--no-monitor")
        fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= {"RAY_enable_autoscaler_v2": "1", "RAY_NODE_TYPE_NAME": "ray.head.default"}
        fake |= {"RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
        self._start("head", ["head.sh", storage, *options], fake if node_types else {})

    def add_worker(self, name, cpus=2, gpus=2, accelerator="T4"):
        options = [f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        options += ["--resources", json.dumps({f"accelerator_type:{accelerator}": 1})]
        env = {"RAY_HEAD_IP": "127.0.0.1", "PATH": f"{self.bin}{os.pathsep}{self.env['PATH']}"}
        hide = [*HIDING, 'mount -t tmpfs none "$0" && exec "$@"', self.hidden]
        self._start(name, ["worker.sh", *options], env, hide if self.hidden else [])

    def cache(self, name):
        return self.folder / name

    def listening_hosts(self):
        nodes = [psutil.Process(node.pid) for node in self.nodes.values() if node.poll() is None]
        family = {each.pid for node in nodes for each in [node, *node.children(True)]}
        listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        return {each.laddr.ip.removeprefix("::ffff:") for each in listening if each.pid in family}

    def close(self):
        for process in self.nodes.values():
            kill_family(process)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, name, words, env, before=()):
        log = self.folder / f"{name}.log"
        command = [*before, ROOT / "cluster" / words[0], *words[1:], *SMALL, *ANY_PORTS]
        env = os.environ | self.env | env | {"TUNEKIT_CACHE": str(self.cache(name))}
        env["PYTHONUNBUFFERED"] = "1"
        with log.open("w") as stream:
            self.nodes[name] = process = subprocess.Popen(
                command, env=env, stdout=stream, stderr=stream, cwd="/", start_new_session=True
            )
        with suppress(AssertionError):  # The log says more than the wait does.
            wait_for(lambda: "runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None and "runtime started" in log.read_text(), log.read_text()
