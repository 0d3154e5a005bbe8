"""One job after another in a child process, without Ray."""

import time
from contextlib import ExitStack, closing

from tunekit.contract import Job
from tunekit.engine.assignment import Assignment
from tunekit.engine.child import Child, ChildLost
from tunekit.engine.job_source import CANCELLED, HUNG, PROCESS_DIED, JobSource
from tunekit.engine.slots import Slots
from tunekit.engine.sync.exchange import run_anywhere


def run_jobs(director: JobSource, assignment: Assignment, slots: Slots) -> None:
    assert slots.first.slots == slots.first.workers == 1
    with ExitStack() as processes:
        child = None
        while job := director.next_job():
            child = child or processes.enter_context(closing(Child()))
            if reason := _run(child, job, director, assignment):
                processes.close()
                child = None
                director.lose(job, reason)


def _run(child: Child, job: Job, director: JobSource, assignment: Assignment) -> str | None:
    """Why it was lost, if it was."""
    heard = time.monotonic()

    def why_give_up() -> str | None:
        if director.cancels(job):
            return CANCELLED
        return HUNG if time.monotonic() - heard > director.patience(job) else None

    try:
        with closing(run_anywhere(child, job, assignment, give_up=why_give_up)) as reports:
            for report in reports:
                if not director.advance(job, report):
                    break
                heard = time.monotonic()
    except ChildLost:
        return why_give_up() or PROCESS_DIED
    return None
