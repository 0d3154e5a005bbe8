"""The ways to run jobs. Each is a context manager that yields an `Engine`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import JobSource
from tunekit.engine.placement import Machine, this_machine
from tunekit.engine.slots import Slots


@dataclass(frozen=True)
class Engine:
    """What the driver needs of whatever runs its jobs."""

    list_machines: Callable[[], list[Machine]]
    """Returns the nodes that are up, and those that can be launched."""
    run_jobs: Callable[[JobSource, JobConfig, Slots], None]
    """Runs the source's jobs, and returns once it has no more and all have ended."""
    is_reachable: Callable[[], bool] = lambda: True
    """Says whether the cluster is still there. It answers at once, and in any thread."""


def cluster_address() -> str | None:
    """Return the address that `ray job submit` leaves for its job. A URL is only for submitting."""
    address = os.environ.get("RAY_ADDRESS", "local")
    return None if address in ("", "local") or "://" in address else address


def is_connected() -> bool:
    """Whether this process is connected to a Ray. Asking does not import Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def on_ray(address: str | None = None) -> Iterator[Engine]:
    """Use the Ray that this process is connected to, else the one at `address`, else a new one."""
    from tunekit.engine.ray import autoscaler, cluster

    with cluster.joined_ray(address) if address else cluster.local_ray():
        is_cluster = not cluster.is_local()
        autoscaling = autoscaler.autoscaling_config() if is_cluster else {}
        autoscaler.wait_for_fixed_workers(autoscaling)
        yield Engine(
            list_machines=partial(cluster.list_machines, autoscaling),
            run_jobs=partial(_run_on_ray, is_cluster, autoscaling),
            is_reachable=partial(cluster.is_listening, cluster.head_address()),
        )


def _run_on_ray(
    is_cluster: bool,
    autoscaling: Mapping[str, Any],
    source: JobSource,
    config: JobConfig,
    slots: Slots,
) -> None:
    from tunekit.engine.ray.dispatch import run_jobs  # Tune is slow to load.

    run_jobs(source, config, slots, is_cluster, autoscaling)


@contextmanager
def without_ray() -> Iterator[Engine]:
    """Run one job at a time on this machine."""
    from tunekit.engine.local import run_jobs

    yield Engine(this_machine, run_jobs)
