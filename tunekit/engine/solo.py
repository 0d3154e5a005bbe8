"""One job after another in a child process, without Ray."""

from contextlib import ExitStack, closing
from functools import partial

from tunekit.engine.assignment import Assignment
from tunekit.engine.child import Child, ChildLost
from tunekit.engine.director import CANCELLED, PROCESS_DIED, Director
from tunekit.engine.shipping.exchange import run_anywhere
from tunekit.engine.slots import Slots


def run_jobs(director: Director, assignment: Assignment, slots: Slots) -> None:
    assert slots.first.slots == slots.first.workers == 1
    with ExitStack() as processes:
        child = None
        while job := director.next_job():
            child = child or processes.enter_context(closing(Child()))
            cancelled = partial(director.cancels, job)
            try:
                for report in child.run(run_anywhere, job, assignment, give_up=cancelled):
                    if not director.advance(job, report):
                        break
            except ChildLost:
                processes.close()
                child = None
                director.lose(job, CANCELLED if cancelled() else PROCESS_DIED)
