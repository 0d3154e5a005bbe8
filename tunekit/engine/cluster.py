"""Start a Ray that stays on this machine and contacts nothing, or join a cluster."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.exceptions import RayError
from ruamel.yaml import YAML

from tunekit.engine.machines import Machine, launchable
from tunekit.errors import UserError

_ENVIRONMENT = {
    # Despite its name, this keeps every port on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}
# Ray's API server asks cloud metadata addresses who its provider is, even with the dashboard and
# usage statistics off, and no setting stops it. So it is never started. The other two serve only an
# autoscaler and the forwarding of output. If Ray renames one, patching fails before Ray starts.
_NEVER_STARTED = ["start_api_server", "start_monitor", "start_log_monitor"]
# Only small records pass through Ray's object store.
_OBJECT_STORE_BYTES = 100 * 2**20
_HEAD = "node:__internal_head__"
_CONNECT_SECONDS = 10

_is_local = ContextVar("is_local", default=False)


@contextmanager
def local_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Run Ray for the length of the block. One that this process already uses is left as it is."""
    if ray.is_initialized():
        yield
        return
    # A token of its own locks other users out, and spares Ray from writing one in the home folder.
    token = {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _PROCESS_TOKEN)}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT | token))
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.callback(ray.shutdown)
        stack.callback(_is_local.reset, _is_local.set(True))
        with ExitStack() as starting:
            for method in _NEVER_STARTED:
                starting.enter_context(mock.patch.object(Node, method, lambda *_, **__: None))
            starting.enter_context(_own_sigterm())
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        yield


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Be connected for the length of the block, unless this process already is."""
    if ray.is_initialized():
        yield
        return
    _require_listening(address)
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            with _own_sigterm():
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, RayError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UserError(f"the cluster at {address} cannot be joined: {cause}") from None
        yield


def is_local() -> bool:
    """Whether `local_ray` started the Ray in use, which then has one node for good."""
    return _is_local.get()


def survey(autoscaling: Mapping[str, Any]) -> list[Machine]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    machines = [Machine.of(node["Resources"], node["NodeID"]) for node in nodes]
    workers = [m for m, node in zip(machines, nodes, strict=True) if _HEAD not in node["Resources"]]
    return machines + launchable(autoscaling, workers)


def autoscaling_config() -> dict[str, Any]:
    """Empty without an autoscaler. Ray has no call for it, so the head's own file is read."""
    read = ray.remote(num_cpus=0, resources={_HEAD: 0.001})(_config_on_the_head)
    return ray.get(read.remote())


def _config_on_the_head() -> dict[str, Any]:
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        file = options.get("--autoscaling-config")
        if file and options.get("--gcs-address", "").endswith(f":{port}"):
            config = YAML(typ="safe").load(Path(file).expanduser())
            kinds = config.get("available_node_types", {})
            kinds.get(config.get("head_node_type"), {}).setdefault("max_workers", 0)
            return {"max_workers": config.get("max_workers", 0), "available_node_types": kinds}
    return {}


def _require_listening(address: str) -> None:
    """Ray would keep trying for minutes."""
    if "://" in address:
        raise UserError(
            f"--address is auto or HOST:PORT, on one of the cluster's nodes. From elsewhere, run "
            f"`ray job submit --working-dir . -- tunekit search ...`, and not {address}"
        )
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, ValueError, OverflowError):
            raise UserError(f"no Ray answers at {address}; give auto, or HOST:PORT") from None


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """`ray.init` installs a handler that would end the search uncleanly."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


# Ray reads its token once in each process, so every start must use the same one.
_PROCESS_TOKEN = secrets.token_hex(32)
