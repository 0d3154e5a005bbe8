"""The time that `sampler: auto` takes to choose a job, as a search of eight settings grows."""

import os
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from replay import spec_of

from tunekit.ledger.events import SearchOpened
from tunekit.ledger.state import SearchState
from tunekit.strategy.schedulers.halving import HalvingScheduler
from tunekit.strategy.simulation import Simulation, Workload

NAMES, SIZES, MEASURED, EPOCHS = "abcdefgh", (1_000, 10_000), 300, 27


def score(params, epoch):
    x = np.array(list(params.values()))
    return float(((x - 0.3) ** 2).sum() + 0.1 * np.sin(1e4 * x.sum() * epoch) + 1 / epoch)


def grow(state, trials, sampler):
    space = {name: {"uniform": [0, 1]} for name in NAMES}
    spec = spec_of(space, trials=trials, sampler=sampler, epochs=EPOCHS)
    opened = SearchOpened(
        format=1, search_id="", spec=spec.resolved(), epochs=EPOCHS, fingerprint=None
    )
    state = state or SearchState(opened)
    Simulation(spec, Workload(score, lambda params: 1, slots=8), state).run()
    return state


def main():
    choose, seconds, state = HalvingScheduler.next_plan, [], None

    def timed(*arguments):
        began, plan = time.perf_counter(), choose(*arguments)
        seconds.extend([time.perf_counter() - began] if plan and plan.point else [])
        return plan

    HalvingScheduler.next_plan = timed
    for size in SIZES:
        state = grow(state, size - MEASURED, "random")
        seconds.clear()
        grow(state, size, "auto")
        first, *rest = np.array(seconds) * 1000
        print(
            f"{size} trials: a new one takes {np.mean(rest):.1f} ms, {np.median(rest):.1f} in the "
            f"median and {max(rest):.0f} at most; the first after a resume {first:.0f}"
        )


if __name__ == "__main__":
    main()
