"""The ways to run jobs. Each is a context manager that gives an `Engine`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import JobSource
from tunekit.engine.placement import Machine, this_machine
from tunekit.engine.slots import Slots


@dataclass(frozen=True)
class Engine:
    list_machines: Callable[[], list[Machine]]
    run_jobs: Callable[[JobSource, JobConfig, Slots], None]
    is_reachable: Callable[[], bool] = lambda: True
    """It answers at once, and in any thread, even when the cluster has gone."""


def cluster_address() -> str | None:
    """The one that `ray job submit` leaves for its job. A URL is only for submitting."""
    address = os.environ.get("RAY_ADDRESS", "local")
    return None if address in ("", "local") or "://" in address else address


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def on_ray(address: str | None = None) -> Iterator[Engine]:
    """The Ray that this process is connected to, else the one at `address`, else a new one."""
    from tunekit.engine.ray import autoscaler, cluster

    with cluster.joined_ray(address) if address else cluster.local_ray():
        from tunekit.engine.ray.dispatch import run_jobs

        is_cluster = not cluster.is_local()
        config = autoscaler.autoscaling_config() if is_cluster else {}
        autoscaler.await_fixed_workers(config)
        yield Engine(
            partial(autoscaler.survey, config),
            partial(run_jobs, is_cluster=is_cluster),
            partial(cluster.is_listening, cluster.head_address()),
        )


@contextmanager
def without_ray() -> Iterator[Engine]:
    """It fills one slot."""
    from tunekit.engine.local import run_jobs

    yield Engine(this_machine, run_jobs)
