"""How long the report of a large search takes to build, and how large it is.

    python benchmarks/report.py [--trials 2000] [--out DIR]

The ledger is simulated. The time is that of the whole `tunekit report` command.
"""

import argparse
import math
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tunekit.driver.specs import read_spec
from tunekit.ledger.events import SearchClosed, SearchOpened
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.log import LedgerWriter
from tunekit.ledger.state import SearchState
from tunekit.spec.model import FORMAT
from tunekit.strategy.simulation import Simulation, Workload

EPOCHS = 27
SPACE = {
    "lr": {"loguniform": [1e-5, 1e-1]},
    "batch_size": {"choice": [16, 32, 64, 128]},
    "label_smoothing": {"uniform": [0, 0.2]},
    "dropout": {"uniform": [0, 0.5]},
    "optimizer": {
        "choice": {
            "adamw": {"weight_decay": {"loguniform": [1e-4, 0.3]}},
            "sgd": {"momentum": {"uniform": [0.8, 0.99]}},
        }
    },
}


def score(params, epoch):
    """Only the learning rate and the optimiser matter."""
    if params["lr"] > 0.07:
        return math.nan
    top = 0.9 - 0.03 * (math.log10(params["lr"]) + 2.5) ** 2
    if params["optimizer"]["name"] == "sgd":
        top -= 0.05
    return top * epoch / (epoch + 1) + random.gauss(0, 0.005)


class Recording(SearchState):
    """Keeps its events, stamped by the clock of `simulation`."""

    def __init__(self, opened):
        super().__init__(opened)
        self.events, self.simulation = [opened], None

    def apply(self, event):
        now = self.simulation.now
        self.events.append(replace(event, time=self.started + now, elapsed=now))
        super().apply(self.events[-1])


def simulate(folder, trials):
    search = {"trials": trials, "epochs": EPOCHS, "sampler": "random"}
    spec = read_spec({"task": "classification", "space": SPACE, "search": search})
    described = {"spec": spec.resolved(), "epochs": EPOCHS, "fingerprint": None}
    state = Recording(SearchOpened(time=time.time(), format=FORMAT, search_id="id", **described))
    workload = Workload(score, lambda params: 640 / params["batch_size"], slots=8)
    state.simulation = Simulation(spec, workload, state)
    state.simulation.run()
    state.apply(SearchClosed(outcome="finished"))
    folder.path.mkdir(parents=True, exist_ok=True)
    with closing(LedgerWriter(folder.ledger)) as writer:
        writer.append(state.events)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out", type=Path, help="a new folder, to keep the search in")
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        simulate(folder := SearchFolder(options.out or Path(scratch)), options.trials)
        started = time.perf_counter()
        command = [sys.executable, "-m", "tunekit", "report", folder.path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, size = time.perf_counter() - started, folder.report.stat().st_size
    print(f"{options.trials} trials: {seconds:.1f} s, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
