"""Starts a Ray that stays on this machine, or joins a cluster, and lists the nodes of either."""

import logging
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray.exceptions import RayError

from tunekit.data.parallel import usable_cores
from tunekit.engine.placement import Machine, launchable_machines
from tunekit.engine.ray import compat
from tunekit.engine.ray.reaper import reaping
from tunekit.environment import is_writable, private_folder, with_room_for_sockets
from tunekit.errors import UserError
from tunekit.shielding import shielded

logger = logging.getLogger(__name__)

_OBJECT_STORE_BYTES = 100 * 2**20
"""Only small records pass through Ray's object store."""
_CONNECT_SECONDS = 10
_LONGEST_SOCKET_NAME = "/ray/session_2000-01-01_00-00-00_000000_0000000/sockets/plasma_store"
_GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_PROCESS_TOKEN = secrets.token_hex(32)
"""Ray reads its token once in each process, so every start must use the same one."""
_HOW_TO_SUBMIT = "From elsewhere, run `ray job submit --working-dir . -- tunekit search ...`"

_is_local = ContextVar("is_local", default=False)


@contextmanager
def local_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Run a Ray that listens on loopback and contacts nothing, for the length of the block.

    A Ray that this process already uses is left as it is.
    """
    compat.check_ray()
    _refuse_client()
    if ray.is_initialized():
        yield
        return
    compat.keep_bound_parameters()
    variables = compat.OFFLINE_VARIABLES | {
        "RAY_USAGE_STATS_ENABLED": "0",
        # A token of its own locks other users out, and Ray then writes none in the home folder.
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _PROCESS_TOKEN),
    }
    with ExitStack() as stack:
        reaper_variables = stack.enter_context(reaping())
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(compat.loopback_only())
        stack.enter_context(compat.redirecting_messages(_log_autoscaler_message))
        stack.callback(ray.shutdown)
        stack.callback(_is_local.reset, _is_local.set(True))
        with (
            compat.without_api_server(),
            compat.without_signal_handlers(),
            compat.starting_processes_with(_ShieldedProcess),
            _temporary_variables(reaper_variables | {"RAY_TMPDIR": str(_temporary_folder())}),
        ):
            ray.init(
                address="local",
                num_cpus=usable_cores() if cpus is None else cpus,  # Ray ignores the affinity.
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        yield


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Connect to the cluster at `address` for the length of the block, unless already connected."""
    compat.check_ray()
    _refuse_client()
    if ray.is_initialized():
        yield
        return
    _require_ray_at(address)
    compat.keep_bound_parameters()
    with ExitStack() as stack:
        stack.enter_context(compat.redirecting_messages(_log_autoscaler_message))
        stack.callback(ray.shutdown)
        try:
            with compat.without_signal_handlers():
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, RayError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UserError(f"the cluster at {address} cannot be joined: {cause}") from None
        yield


def is_local() -> bool:
    """Whether `local_ray` started the Ray in use, which then has one node for good."""
    return _is_local.get()


def head_address() -> str:
    """Return the `HOST:PORT` of the head that this process is connected to."""
    return ray.get_runtime_context().gcs_address


def is_listening(address: str) -> bool:
    """Whether the head may still be there. One that is silent and does not refuse may be slow."""
    try:
        _connect(address).close()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return True


def list_machines(autoscaling: Mapping[str, Any]) -> list[Machine]:
    """Return the nodes that are up, and then those that the autoscaler can add."""
    machines, workers = [], []
    for node in ray.nodes():
        if node["Alive"]:
            machine = Machine.from_resources(node["Resources"], node["NodeID"])
            machines.append(machine)
            if compat.HEAD_RESOURCE not in node["Resources"]:
                workers.append(machine)
    return machines + launchable_machines(autoscaling, workers)


class _ShieldedProcess(subprocess.Popen[Any]):
    """One of Ray's own processes, which only this driver or its reaper can end.

    A clean stop needs Ray to be there, while shells signal a whole group and SLURM every process.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["start_new_session"] = True
        with shielded():
            super().__init__(*arguments, **options)

    def terminate(self) -> None:
        self.kill()


@contextmanager
def _temporary_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` for the block. Unlike `mock.patch.dict`, keep those that Ray sets in it."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _temporary_folder() -> Path:
    """Return the folder in which Ray makes its own, by a name that leaves room for its sockets."""
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    if not is_writable(folder / "ray"):  # It may be another user's.
        folder = private_folder(Path(tempfile.gettempdir()))
    return with_room_for_sockets(folder, len(_LONGEST_SOCKET_NAME))


def _log_autoscaler_message(line: str) -> None:
    """Drop Ray's other messages, since the search itself tells of lost workers and nodes."""
    if "autoscaler" in line.lower():
        logger.warning("%s", line)


def _connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS)


def _refuse_client() -> None:
    """Refuse Ray Client, which lacks most of what the driver asks of Ray."""
    if compat.is_client():
        raise UserError(
            "this process is connected through Ray Client (ray://), but a search has to run on one "
            f"of the cluster's nodes. {_HOW_TO_SUBMIT}. To search on this machine, call "
            "`ray.shutdown()` first"
        )


def _require_ray_at(address: str) -> None:
    """Refuse a wrong address at once, which Ray would keep trying for minutes."""
    if "://" in address:
        raise UserError(
            f"--address is auto or HOST:PORT, on one of the cluster's nodes. "
            f"{_HOW_TO_SUBMIT}, and not {address}"
        )
    if address == "auto":
        return
    try:
        with _connect(address) as peer:
            peer.sendall(_GRPC_GREETING)
            answer = peer.recv(5)
    except (OSError, ValueError, OverflowError):
        raise UserError(f"no Ray answers at {address}; give auto, or HOST:PORT") from None
    if answer == b"HTTP/":
        raise UserError(f"{address} is a web page; give auto, or Ray's own port, such as 6379")
