"""The ranks of one trial find one another, and become torch's default process group."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil

_TIMEOUT = timedelta(minutes=30)
"""The wait for a rank that is alive but never comes. Ray notices at once if one dies."""


@dataclass(frozen=True)
class Rendezvous:
    """The store at which the ranks of one job meet, as one of them sees it."""

    host: str
    port: int
    prefix: str
    """The prefix of the job's keys, which sets it apart from other jobs in the same store."""
    own_address: str
    """The IP address at which the other ranks reach this one."""


def listen(host: str, size: int) -> Any:
    """Start rank 0's store for `size` ranks on `host`, and return it. It has a `port`."""
    server = socket.create_server((host, 0))  # On its own, torch would listen on every interface.
    port = server.getsockname()[1]
    return _connect(
        host, port, size, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
    )


def _connect(host: str, port: int, size: int, **options: Any) -> Any:
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(host, port, size, timeout=_TIMEOUT, **options)


def join(rendezvous: Rendezvous, rank: int, size: int, has_gpu: bool) -> None:
    """Join the process group of `size` ranks. Each rank's own GPU is the first that it sees."""
    from torch import distributed

    # Gloo would go by the host's name, which often stands for loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if rendezvous.own_address in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": "0"}
    backend = "cpu:gloo,cuda:nccl" if has_gpu else "gloo"
    shared = _connect(rendezvous.host, rendezvous.port, size)
    store = distributed.PrefixStore(rendezvous.prefix, shared)  # type: ignore[attr-defined]
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
    )


def leave() -> None:
    """End the process group, if this process has one, so that its next job can join another."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
