"""The share of a fine-tuning epoch that goes into logging losses, rates, times and norms.

It is far below the noise between two epochs, so the calls are timed themselves.
"""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from flowers import split_flowers
from speed import HERE
from trials import build, trial_of

from tunekit.adapters.recording import TrialRecorder
from tunekit.training import diagnostics, loop

spent = [0.0]


def timed(function):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        spent[0] += time.perf_counter() - began
        return result

    return call


def stopwatch_seconds(context, spans):
    stopwatch, began = diagnostics.Stopwatch(context.device), time.perf_counter()
    for _ in range(spans):
        with stopwatch.timing("nothing"):
            pass
    return time.perf_counter() - began


def main():
    loop.norms = timed(loop.norms)
    for name in ("add", "read", "end_epoch"):
        setattr(diagnostics.LossLogger, name, timed(getattr(diagnostics.LossLogger, name)))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEKIT_CACHE"] = f"{folder}/cache"
        data = split_flowers(Path(folder, "flowers"))
        for every in (20, 1):
            overrides = {"training.log_every": every}
            reference, params, context = trial_of(HERE / "specs/fine-tuned.yaml", overrides, data)
            trainer = build(
                reference, params, replace(context, recorder=TrialRecorder(Path(folder)))
            )
            spent[0], began = 0, time.perf_counter()
            trainer.step()
            epoch = time.perf_counter() - began
            cost = spent[0] + stopwatch_seconds(context, 4 * trainer.loop.step)
            print(f"log_every {every}: {cost * 1e3:.0f} ms of {epoch:.1f} s, {cost / epoch:.2%}")


if __name__ == "__main__":
    main()
