"""The two ways to run jobs. Each is a context manager that gives an `Engine`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tunekit.engine.director import Director
from tunekit.engine.placement import Placement
from tunekit.engine.worker import Assignment


@dataclass(frozen=True)
class Engine:
    cpus: float
    gpus: float
    run_jobs: Callable[[Director, Assignment, Placement], None]


@contextmanager
def on_ray() -> Iterator[Engine]:
    from tunekit.engine.cluster import cluster_size, local_ray

    with local_ray():
        from tunekit.engine.dispatch import run_jobs

        yield Engine(*cluster_size(), run_jobs)


@contextmanager
def without_ray() -> Iterator[Engine]:
    """It fills one slot."""
    from tunekit.engine.solo import machine_size, run_jobs

    yield Engine(*machine_size(), run_jobs)
