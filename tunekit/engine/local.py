"""Runs one job after another in a child process, without Ray."""

import time
from contextlib import ExitStack, closing

from tunekit.contract import Job
from tunekit.engine.host_client import HostClient, ProcessLost
from tunekit.engine.job_config import JobConfig
from tunekit.engine.job_source import CANCELLED, HUNG, PROCESS_DIED, JobSource
from tunekit.engine.slots import Slots
from tunekit.engine.sync.exchange import run_anywhere


def run_jobs(source: JobSource, config: JobConfig, slots: Slots) -> None:
    """Run the jobs of `source` until it has no more. There must be one slot, with one worker."""
    assert slots.initial.slots == slots.initial.workers == 1
    with ExitStack() as stack:
        host = None
        while job := source.next_job():
            host = host or stack.enter_context(closing(HostClient()))
            if reason := _run_job(host, job, source, config):
                stack.close()
                host = None
                source.lose(job, reason)


def _run_job(host: HostClient, job: Job, source: JobSource, config: JobConfig) -> str | None:
    """Run `job`, and return why it was lost, if it was."""
    heard_at = time.monotonic()

    def reason_to_abandon() -> str | None:
        if source.cancels(job):
            return CANCELLED
        return HUNG if time.monotonic() - heard_at > source.hang_timeout(job) else None

    try:
        with closing(run_anywhere(host, job, config, give_up=reason_to_abandon)) as reports:
            for report in reports:
                if not source.advance(job, report):
                    break
                heard_at = time.monotonic()
    except ProcessLost:
        return reason_to_abandon() or PROCESS_DIED
    return None
