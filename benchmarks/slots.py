"""How busy the driver keeps many slots, and what a job costs it. See docs/benchmarks.md.

python benchmarks/slots.py [--slots 32] [--simulated 300] [--start SECONDS]
"""

import argparse
import os
import tempfile
import threading
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil

import tunekit
from tunekit.engine.ray.cluster import local_ray
from tunekit.ledger.events import EpochFinished, Event, JobStarted, TrialProposed

TRAINER = f"{Path(__file__).resolve().parent}/specs/sleeper.py:Sleeper"
EPOCHS = 9


class Moment(NamedTuple):
    """An event, and the seconds that the driver had spent by then."""

    event: Event
    loop: float
    """The CPU time of the thread that runs Tune's loop, the scheduler and the ledger."""
    cpu: float
    """The CPU time of all its threads, which include those of Ray's client."""
    disk: float
    """The time for which it waited, without the CPU, for the ledger to reach the disk."""


class Recorder:
    """Watches a search, and the process that mirrors it to MLflow."""

    def __init__(self):
        self.moments, self.disk, self.mirror_cpu = [], 0.0, 0.0
        self._fsync = os.fsync

    def watch(self, state, event):
        if state.opened.spec["tracking"] and isinstance(event, TrialProposed) and not event.trial:
            threading.Thread(target=self._watch_mirror, daemon=True).start()
        self.moments.append(Moment(event, time.thread_time(), time.process_time(), self.disk))

    def fsync(self, descriptor):
        before = time.monotonic() - time.thread_time()
        self._fsync(descriptor)
        self.disk += time.monotonic() - time.thread_time() - before

    def _watch_mirror(self):
        children = psutil.Process().children()
        mirror = next(each for each in children if "tunekit.tracking.follower" in each.cmdline())
        with suppress(psutil.NoSuchProcess):
            while True:
                self.mirror_cpu = sum(mirror.cpu_times()[:2])
                time.sleep(0.5)


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def search(slots, trials, tracking):
    """Run a search of one-second epochs, and return its `Recorder`."""
    spec = {
        "task": TRAINER,
        "space": {"x": {"uniform": [0, 1]}},
        "search": {"metric": "score", "mode": "max", "sampler": "random", "epochs": EPOCHS}
        | {"trials": trials, "concurrency": slots},
        "resources": {"cpus": min(1, int(os.cpu_count() / slots * 1e4) / 1e4), "gpus": 0},
        "tracking": tracking,
    }
    recorder = Recorder()
    no_report = mock.patch("tunekit.driver.run.write_report")  # It follows what is measured.
    with mock.patch("os.fsync", recorder.fsync), no_report:
        tunekit.search(spec, watch=recorder.watch)
    return recorder


def steady(moments, slots):
    """Return those from when every slot has reported, until the last trial is proposed."""
    last = max(n for n, each in enumerate(moments) if isinstance(each.event, TrialProposed))
    reported = set()
    for first, (event, *_) in enumerate(moments[:last]):
        reported |= {event.metrics["slot"]} if isinstance(event, EpochFinished) else set()
        if len(reported) == slots:
            return moments[first + 1 : last]
    raise SystemExit(f"Only {len(reported)} slots had started when the last trial began")


def summarize(title, recorder, slots):
    """Print the figures of a search, and return the seconds for which a job left its slot idle."""
    moments = steady(recorder.moments, slots)
    first, last = moments[0], moments[-1]
    slept = sum(isinstance(each.event, EpochFinished) for each in moments)
    jobs = sum(isinstance(each.event, JobStarted) for each in moments)
    seconds = last.event.elapsed - first.event.elapsed
    idle = (slots * seconds - slept) / jobs
    loop, cpu, disk = ((b - a) / jobs * 1e3 for a, b in zip(first[1:], last[1:], strict=True))
    print(
        f"{slots} {title}, all started after {first.event.elapsed:.0f} s\n"
        f"  Busy: {slept / (slots * seconds):.1%} over {seconds:.0f} s and {jobs} jobs\n"
        f"  A job: {slept / jobs:.1f} epochs, and {idle * 1e3:.0f} ms of an idle slot\n"
        f"  The driver's CPU for a job: {loop:.1f} ms in its loop, {cpu:.1f} ms in all threads\n"
        f"  Its wait for the disk: {disk:.1f} ms a job",
        flush=True,
    )
    if recorder.mirror_cpu:
        all_jobs = sum(isinstance(each.event, JobStarted) for each in recorder.moments)
        print(f"  MLflow's mirror: {recorder.mirror_cpu / all_jobs * 1e3:.1f} ms of CPU a job")
    return idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=32, help="real slots, or 0 for none")
    parser.add_argument("--simulated", type=int, default=300, help="simulated slots, or 0")
    parser.add_argument("--start", type=float, help="a simulated job's seconds before its epochs")
    options = parser.parse_args()
    idle = options.start
    if options.simulated and not options.slots and idle is None:
        parser.error("without real slots to measure it on, give --start")
    if slots := options.slots:
        with scratch_folder():
            measured = summarize(
                "slots", search(slots, 20 * slots, {"uri": "sqlite:///mlflow.db"}), slots
            )
        idle = measured if idle is None else idle
    if slots := options.simulated:
        from simulated_actors import simulated_actors

        with scratch_folder(), local_ray(), simulated_actors(idle):
            summarize("simulated slots", search(slots, 10 * slots, False), slots)


if __name__ == "__main__":
    main()
