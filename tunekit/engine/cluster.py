"""Start a Ray that stays on this machine and contacts nothing."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node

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
        with ExitStack() as starting:
            for method in _NEVER_STARTED:
                starting.enter_context(mock.patch.object(Node, method, lambda *_, **__: None))
            if threading.current_thread() is threading.main_thread():
                starting.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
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


def cluster_size() -> tuple[float, float]:
    """The CPUs and GPUs of the running Ray."""
    if sum(node["Alive"] for node in ray.nodes()) > 1:
        raise UserError("this process is connected to several Ray nodes; a search needs just one")
    resources = ray.cluster_resources()
    return resources.get("CPU", 0), resources.get("GPU", 0)


# Ray reads its token once in each process, so every start must use the same one.
_PROCESS_TOKEN = secrets.token_hex(32)
