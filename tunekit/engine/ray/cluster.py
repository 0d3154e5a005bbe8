"""Start a Ray that stays on this machine and contacts nothing, or join a cluster."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services, utils, worker
from ray._private.node import Node
from ray.exceptions import RayError

from tunekit.engine.ray.reaper import reaping
from tunekit.environment import is_writable, private_folder, with_room_for_sockets
from tunekit.errors import UserError
from tunekit.shielding import shielded

logger = logging.getLogger(__name__)

_ENVIRONMENT = {
    # Despite its name, this keeps every port on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_preload_python_modules": "tunekit.engine.ray.unshielded",
}
# Ray's API server asks cloud metadata addresses who its provider is, even with the dashboard and
# usage statistics off, and no setting stops it. So it is never started. The other two serve only an
# autoscaler and the forwarding of output. If Ray renames one, patching fails before Ray starts.
_NEVER_STARTED = ["start_api_server", "start_monitor", "start_log_monitor"]
# Only small records pass through Ray's object store.
_OBJECT_STORE_BYTES = 100 * 2**20
_CONNECT_SECONDS = 10
_SOCKET_NAME = "/ray/session_2000-01-01_00-00-00_000000_0000000/sockets/plasma_store"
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
            starting.enter_context(mock.patch.object(services, "ConsolePopen", _RayProcess))
            starting.enter_context(_own_sigterm())
            os.environ.update(mark)
            for name in mark:
                starting.callback(os.environ.pop, name)
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                _temp_dir=str(_session_folder()),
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


def head_address() -> str:
    return ray.get_runtime_context().gcs_address


def is_listening(address: str) -> bool:
    """Only a refusal says that the head has gone. One that is silent may just be slow."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return True


def _session_folder() -> Path:
    """Return Ray's usual folder, by a name that leaves room for its sockets below it."""
    usual = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    if not is_writable(usual / "ray"):  # It may be another user's.
        usual = private_folder(Path(tempfile.gettempdir()))
    return with_room_for_sockets(usual, len(_SOCKET_NAME)) / "ray"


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


class _RayProcess(services.ConsolePopen):
    """One of Ray's own processes, which only this driver or its reaper can end.

    A clean stop needs Ray to be there, while shells signal a whole group and SLURM every process.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        with shielded():
            super().__init__(*arguments, **options, start_new_session=True)

    def terminate(self) -> None:
        self.kill()


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """`ray.init` would install handlers, in Python and in C++, that end the search uncleanly."""
    with (
        mock.patch.object(utils, "set_sigterm_handler", lambda _: None),
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


# Ray reads its token once in each process, so every start must use the same one.
_PROCESS_TOKEN = secrets.token_hex(32)
