"""How busy the driver keeps many slots, and what a job costs it. See docs/benchmarks.md.

python benchmarks/slots.py [SLOTS]
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import tunekit
from tunekit.ledger.events import EpochFinished, JobStarted, TrialProposed

TRAINER = f"{Path(__file__).resolve().parent}/specs/sleeper.py:Sleeper"
TRIALS_A_SLOT, EPOCHS = 30, 9


def recorded(slots):
    """Each event, with the CPU time that the driver's thread had used by then."""
    events = []
    spec = {
        "task": TRAINER,
        "space": {"x": {"uniform": [0, 1]}},
        "search": {"metric": "score", "mode": "max", "trials": TRIALS_A_SLOT * slots},
        "resources": {"cpus": min(1, os.cpu_count() / slots), "gpus": 0},
    }
    overrides = {"search.epochs": EPOCHS, "search.concurrency": slots}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        tunekit.search(spec, overrides, watch=lambda _, e: events.append((e, time.thread_time())))
    return events


def steady(events, slots):
    """Measure from when every slot has reported, until the last trial is proposed."""
    processes, first = set(), 0
    while len(processes) < slots:
        event, first = events[first][0], first + 1
        processes |= {event.metrics["slot"]} if isinstance(event, EpochFinished) else set()
    last = max(n for n, (event, _) in enumerate(events) if isinstance(event, TrialProposed))
    return events[first:last]


def main(slots=32):
    events = steady(recorded(slots), slots)
    (first, cpu_before), (last, cpu_after) = events[0], events[-1]
    slept = sum(isinstance(event, EpochFinished) for event, _ in events)
    jobs = sum(isinstance(event, JobStarted) for event, _ in events)
    offered, cost = slots * (last.elapsed - first.elapsed), (cpu_after - cpu_before) / jobs
    print(f"{slots} slots, started after {first.elapsed:.0f} s, were {slept / offered:.1%} busy")
    length, idle = slept / jobs, (offered - slept) / jobs
    print(f"{jobs} jobs of {length:.1f} epochs left their slots idle for {idle * 1e3:.0f} ms each")
    print(f"A job takes {cost * 1e3:.1f} ms of the driver: enough for {length / cost:.0f} slots")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
