"""What grows between 1,000 and 10,000 trials of a trainer that does nothing.

python benchmarks/long_searches.py
"""

import signal
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import psutil
from speed import HERE, TUNEKIT, search

import tunekit
from tunekit.ledger.events import EpochFinished, TrialProposed

SPEC, SIZES, WINDOW = HERE / "specs/idle.yaml", (1_000, 10_000), 500
KEYS = ["search.epochs=3", "search.sampler=auto", "search.scheduler=auto", "tracking=false"]


def grow():
    marks, results = {}, 0

    def watch(state, event):
        nonlocal results
        if isinstance(event, EpochFinished):
            results += 1
        if isinstance(event, TrialProposed) and (count := event.trial + 1) % WINDOW == 0:
            marks[count] = event.elapsed, results
            if count in SIZES:
                seconds, before = marks[count - WINDOW]
                cost = (event.elapsed - seconds) / (results - before) * 1000
                memory = psutil.Process().memory_info().rss / 1e6
                print(f"{count} trials: {cost:.1f} ms a result, {memory:.0f} MB", flush=True)

    tunekit.search(SPEC, [*KEYS, f"search.trials={SIZES[-1]}"], out="long", watch=watch)


def show_resume_and_stop(out):
    began = time.time()
    subprocess.run([TUNEKIT, "show", out], check=True, capture_output=True)
    shown, began = time.time() - began, time.time()
    command = search(SPEC, *KEYS, f"search.trials={2 * SIZES[-1]}", "--out", out)
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Resuming"))
        resumed = time.time() - began
        next(line for line in process.stderr if line.startswith("trial"))
        first, began = time.time() - began, time.time()
        process.send_signal(signal.SIGTERM)
        process.communicate()
    print(
        f"{out}: show takes {shown:.1f} s; a resume has Ray up after {resumed:.1f} s and a result "
        f"after {first:.1f}; a stop takes {time.time() - began:.1f} s"
    )


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
        grow()
        tunekit.search(SPEC, [*KEYS, "search.trials=10"], out="short")
        for out in ("short", "long"):
            show_resume_and_stop(out)


if __name__ == "__main__":
    main()
