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
from functools import partial
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services, worker
from ray._private.node import Node
from ray.exceptions import RayError

from tunekit.engine.reaper import reaping
from tunekit.errors import UserError

logger = logging.getLogger(__name__)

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
_CONNECT_SECONDS = 10
_GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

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
        mark = stack.enter_context(reaping())
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT | token))
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(mock.patch.object(worker, "print_to_stdstream", _relay))
        stack.callback(ray.shutdown)
        stack.callback(_is_local.reset, _is_local.set(True))
        with ExitStack() as starting:
            for method in _NEVER_STARTED:
                starting.enter_context(mock.patch.object(Node, method, lambda *_, **__: None))
            # `timeout` and shells signal a whole group, and a clean stop needs Ray to be there.
            apart = partial(services.ConsolePopen, start_new_session=True)
            starting.enter_context(mock.patch.object(services, "ConsolePopen", apart))
            starting.enter_context(_own_sigterm())
            os.environ.update(mark)
            for name in mark:
                starting.callback(os.environ.pop, name)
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
        stack.enter_context(mock.patch.object(worker, "print_to_stdstream", _relay))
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


def _relay(message: Mapping[str, Any], **_: Any) -> None:
    """Ray would print its news among the results. Of lost workers and nodes, the search tells."""
    for line in message["lines"]:
        if "autoscaler" in line.lower():
            logger.warning("%s", line)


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
            with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as peer:
                peer.sendall(_GRPC_GREETING)
                answer = peer.recv(5)
        except (OSError, ValueError, OverflowError):
            raise UserError(f"no Ray answers at {address}; give auto, or HOST:PORT") from None
        if answer == b"HTTP/":
            raise UserError(f"{address} is a web page; give auto, or Ray's own port, such as 6379")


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
