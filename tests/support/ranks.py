"""What runs in the process of a rank."""

import os

import torch

from support.building import weights_digest
from support.cases import CASES
from tunekit.engine import rendezvous

HOST = "127.0.0.1"
stores = []


def listen():
    stores.append(rendezvous.listen(HOST, 2))
    return stores[0].port


def join(port, rank):
    torch.set_num_threads(1)
    rendezvous.join(rendezvous.Rendezvous(HOST, port, "test", HOST), rank, 2, has_gpu=False)


def trained(cache, task, space, overrides, **context):
    os.environ["TUNEKIT_CACHE"] = cache
    trainer = CASES[task].builder(task, space, overrides)(**context)
    return [trainer.step() | {"latency_ms": 0} for _ in range(3)], weights_digest(trainer)
