"""One job after another in a child process, without Ray."""

from contextlib import ExitStack, closing
from functools import partial

from loky import cpu_count

from tunekit.engine.child import Child, ChildLost
from tunekit.engine.director import CANCELLED, PROCESS_DIED, Director
from tunekit.engine.placement import Placement
from tunekit.engine.worker import Assignment, run_job


def machine_size() -> tuple[float, float]:
    """The CPUs and GPUs that this process may use."""
    import torch

    return cpu_count(), torch.cuda.device_count()


def run_jobs(director: Director, assignment: Assignment, placement: Placement) -> None:
    assert placement.slots == 1
    with ExitStack() as processes:
        child = None
        while job := director.next_job():
            child = child or processes.enter_context(closing(Child()))
            cancelled = partial(director.cancels, job)
            try:
                for report in child.run(run_job, job, assignment, give_up=cancelled):
                    if not director.advance(job, report):
                        break
            except ChildLost:
                processes.close()
                child = None
                director.lose(job, CANCELLED if cancelled() else PROCESS_DIED)
