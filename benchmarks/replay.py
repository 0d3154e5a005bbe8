"""The real strategy and its peers on recorded learning curves, with simulated workers.

    replay.py [--seeds N] [--family NAME ...] [ROW ...]

A cell is the percentile of the best result among the table's, with its standard error.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from curves import BUDGETS, FAMILIES, WORKERS, Rows, Table, files

from tunekit.driver.specs import read_spec
from tunekit.driver.warm_start import taken_from
from tunekit.ledger.events import SearchOpened
from tunekit.ledger.state import SearchState
from tunekit.strategy.rungs import rungs_for
from tunekit.strategy.simulation import Simulation, Workload

HERE = Path(__file__).parent
PEERS = ("random", "ray", "ray-patient", "optuna", "syne-tune")


@dataclass(frozen=True)
class Variant:
    search: dict = field(default_factory=dict)
    defaults: str = "random"
    warm: str | None = None
    """An earlier search of 20 trainings on the family's next table, `real` or `shuffled`."""
    share: float = 1
    """The share of each budget that the search gets."""
    costs: str = "equal"
    """What an epoch costs: `equal`, `recorded`, or `split` (20 in a setting's upper half)."""
    without: tuple = ()
    """A part of the strategy to replace, as the arguments of `mock.patch`."""


def four_rungs(epochs):
    return rungs_for(epochs)[-4:]


SAMPLER = "tunekit.strategy.samplers.expected_improvement"
NO_COST = f"{SAMPLER}.ExpectedImprovementSampler._log_cost", lambda *_: lambda features: 0
NO_CENTRING = f"{SAMPLER}._STARTUP_CENTRING", 0
NO_FIFTH_RUNG = "tunekit.strategy.schedulers.rungs_for", four_rungs
TRUSTED_LOW_RUNG = "tunekit.strategy.rungs._MOST_TRUSTED_RUNGS", 4
RANDOM = {"sampler": "random"}
VARIANTS = {
    "auto": Variant(),
    "sampler-random": Variant(RANDOM),
    "sampler-tpe": Variant({"sampler": "tpe"}),
    "middle-defaults": Variant(defaults="middle"),
    "good-defaults": Variant(defaults="good"),
    "worst-defaults": Variant(defaults="worst"),
    "warm-half": Variant(warm="real", share=0.5),
    "shuffled-plus-fifth": Variant(warm="shuffled", share=1.2),
    "timed": Variant(costs="recorded"),
    "timed-without-cost": Variant(costs="recorded", without=NO_COST),
    "split": Variant(costs="split"),
    "split-without-cost": Variant(costs="split", without=NO_COST),
    "without-centring": Variant(without=NO_CENTRING),
    "greedy": Variant({"sampler": {"name": "auto", "n_candidates": 1000}}),
    "trusting": Variant(without=TRUSTED_LOW_RUNG),
    "random-four-rungs": Variant(RANDOM, without=NO_FIFTH_RUNG),
}


def spec_of(space, **search):
    search.setdefault("objectives", {"loss": "min"})
    return read_spec({"task": f"{HERE}/specs/idle.py:Idle", "space": space, "search": search})


def spec_for(table, variant, budget, seed):
    defaults = table.defaults(variant.defaults, seed)
    space = {name: {"uniform": [0, 1], "default": value} for name, value in defaults.items()}
    seconds = budget * variant.share * table.epochs / WORKERS
    return spec_of(space, epochs=table.epochs, seed=seed, time=seconds, **variant.search)


def simulate(table, spec, earlier=(), costs="equal"):
    rows = Rows(table)

    def epoch_seconds(params):
        if costs == "split":
            return 20 if params[table.names[0]] > 0.5 else 1
        return table.costs[rows.of(params)] if costs == "recorded" else 1

    workload = Workload(
        score=lambda params, epoch: float(table.losses[rows.of(params), epoch - 1]),
        epoch_seconds=epoch_seconds,
        slots=WORKERS,
    )
    return simulated(spec, workload, earlier)


def simulated(spec, workload, earlier=()):
    epochs = spec.search.epochs
    state = SearchState(
        SearchOpened(format=1, search_id="", spec=spec.resolved(), epochs=epochs, fingerprint=None)
    )
    for event in earlier:
        state.apply(event)
    Simulation(spec, workload, state).run()
    return state


@cache
def earlier_search(file, kind, seed):
    table = Table(file)
    if kind == "shuffled":
        table.losses = np.random.default_rng(seed).permutation(table.losses)
    spec = spec_for(table, Variant(), BUDGETS[-1], seed + 10_000)
    return taken_from(simulate(table, spec), spec)


def ours(variant, file, other, seed):
    table, found = Table(file), []
    earlier = [earlier_search(other, variant.warm, seed)] if variant.warm else []
    for budget in BUDGETS:
        with mock.patch(*variant.without) if variant.without else nullcontext():
            state = simulate(table, spec_for(table, variant, budget, seed), earlier, variant.costs)
        winner = state.winner()
        found.append(table.percentile(winner.value if winner else math.inf))
    return found


def percentiles(row, seeds, file, other):
    """Return them by seed and budget. Each table has its own seeds, or tables would share luck."""
    first = zlib.crc32(file.name.encode()) // 2
    if row in VARIANTS:
        return [ours(VARIANTS[row], file, other, seed) for seed in range(first, first + seeds)]
    python = os.environ["SYNE_TUNE_PYTHON"] if row == "syne-tune" else sys.executable
    command = [python, "-m", "peers.replayed", row, file.resolve(), str(first), str(seeds)]
    return json.loads(subprocess.check_output(command, cwd=HERE))


def cells(row, seeds, family, pool):
    tables = files(family)
    found = np.array(list(pool.map(partial(percentiles, row, seeds), tables, np.roll(tables, -1))))
    errors = np.sqrt(found.var(1, ddof=1).sum(0) / seeds) / len(tables)
    return [
        f"{mean:.2f} ± {error:.2f}" for mean, error in zip(found.mean((0, 1)), errors, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*PEERS, *VARIANTS])
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    arguments = parser.parse_args()
    families = [family for family in arguments.family or FAMILIES if files(family)]
    print("| |", " | ".join(f"{family} {budget}" for family in families for budget in BUDGETS), "|")
    with ProcessPoolExecutor() as pool:
        for row in arguments.rows:
            found = [
                cell for family in families for cell in cells(row, arguments.seeds, family, pool)
            ]
            print(f"| {row} |", " | ".join(found), "|", flush=True)


if __name__ == "__main__":
    main()
