"""The ranks of one trial find one another, and become torch's default process group."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil

_TIMEOUT = timedelta(minutes=30)
"""For a rank that is alive but never comes. One that dies is noticed by Ray at once."""


def listen(host: str, size: int) -> Any:
    """Rank 0's store, which has a `port`. On its own, torch would listen on every interface."""
    server = socket.create_server((host, 0))
    port = server.getsockname()[1]
    return connect(
        host, port, size, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
    )


def connect(host: str, port: int, size: int, **options: Any) -> Any:
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(host, port, size, timeout=_TIMEOUT, **options)


def join(store: Any, rank: int, size: int, own_address: str, has_gpu: bool) -> None:
    """Each rank's own GPU is the first that it sees."""
    import torch
    from torch import distributed

    # Gloo would go by the host's name, which often stands for loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if own_address in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": "0"}
    backend = "cpu:gloo,cuda:nccl" if has_gpu and torch.cuda.is_available() else "gloo"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT
    )
