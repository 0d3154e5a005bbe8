"""How far `latency_ms` moves while other trials train on every core, beside a plain timing."""

import multiprocessing
import statistics
import timeit
from contextlib import contextmanager
from functools import partial

import timm
import torch
from loky import cpu_count

from tunekit.training.footprint import quickest_ms

BACKBONE, SHAPE, REPEATS = "resnet18", (3, 128, 128), 7


def train(started):
    torch.set_num_threads(1)
    model, images = timm.create_model(BACKBONE), torch.rand(8, *SHAPE)
    started.wait()
    while True:
        model(images).sum().backward()


@contextmanager
def other_trials(count):
    context = multiprocessing.get_context("spawn")
    started = context.Barrier(count + 1)
    trials = [context.Process(target=train, args=[started], daemon=True) for _ in range(count)]
    for trial in trials:
        trial.start()
    started.wait()
    yield
    for trial in trials:
        trial.terminate()


def by_the_clock(infer):
    """Return the milliseconds of the quickest of 20 runs on all cores."""
    return 1000 * min(timeit.repeat(infer, number=1, repeat=20))


def spread(measure):
    found = [measure() for _ in range(REPEATS)]
    return f"{statistics.median(found):.1f} ({min(found):.1f} to {max(found):.1f})"


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    infer = partial(timm.create_model(BACKBONE).eval(), torch.rand(1, *SHAPE))
    ways = partial(by_the_clock, infer), partial(quickest_ms, infer, torch.device("cpu"))
    print("| Milliseconds | By the clock, on all cores | `latency_ms` |\n|---|---|---|")
    for name, count in {"Alone": 0, "Beside a trial on each core": cpu_count()}.items():
        with other_trials(count):
            print("|", " | ".join([name, *map(spread, ways)]), "|", flush=True)
