"""The ranks of one trial find one another, and become torch's default process group."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil

_TIMEOUT = timedelta(minutes=30)
"""For a rank that is alive but never comes. One that dies is noticed by Ray at once."""


@dataclass(frozen=True)
class Rendezvous:
    """The store at which the ranks of one job meet, as one of them sees it."""

    host: str
    port: int
    name: str
    """It differs from job to job, since they use the same store."""
    own_address: str


def listen(host: str, size: int) -> Any:
    """Rank 0's store, which has a `port`. On its own, torch would listen on every interface."""
    server = socket.create_server((host, 0))
    port = server.getsockname()[1]
    return _connect(
        host, port, size, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
    )


def _connect(host: str, port: int, size: int, **options: Any) -> Any:
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(host, port, size, timeout=_TIMEOUT, **options)


def join(meeting: Rendezvous, rank: int, size: int, has_gpu: bool) -> None:
    """Each rank's own GPU is the first that it sees."""
    from torch import distributed

    # Gloo would go by the host's name, which often stands for loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if meeting.own_address in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": "0"}
    backend = "cpu:gloo,cuda:nccl" if has_gpu else "gloo"
    shared = _connect(meeting.host, meeting.port, size)
    store = distributed.PrefixStore(meeting.name, shared)  # type: ignore[attr-defined]
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
    )


def leave() -> None:
    """End the process group, if this process has one, so that its next job can join another."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
