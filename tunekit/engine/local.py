"""One job after another in a child process, without Ray."""

import time
from contextlib import ExitStack, closing

from tunekit.contract import Job
from tunekit.engine.host_client import HostClient, ProcessLost
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import CANCELLED, HUNG, PROCESS_DIED, JobSource
from tunekit.engine.slots import Slots
from tunekit.engine.sync.exchange import run_anywhere


def run_jobs(director: JobSource, assignment: JobConfig, slots: Slots) -> None:
    assert slots.initial.slots == slots.initial.workers == 1
    with ExitStack() as processes:
        child = None
        while job := director.next_job():
            child = child or processes.enter_context(closing(HostClient()))
            if reason := _run(child, job, director, assignment):
                processes.close()
                child = None
                director.lose(job, reason)


def _run(child: HostClient, job: Job, director: JobSource, assignment: JobConfig) -> str | None:
    """Why it was lost, if it was."""
    heard = time.monotonic()

    def why_give_up() -> str | None:
        if director.cancels(job):
            return CANCELLED
        return HUNG if time.monotonic() - heard > director.hang_timeout(job) else None

    try:
        with closing(run_anywhere(child, job, assignment, give_up=why_give_up)) as reports:
            for report in reports:
                if not director.advance(job, report):
                    break
                heard = time.monotonic()
    except ProcessLost:
        return why_give_up() or PROCESS_DIED
    return None
