"""What checkpoints of 134 MB add to epochs of 0.2 s. See docs/benchmarks.md.

python benchmarks/checkpoints.py
"""

import tempfile
from contextlib import chdir
from pathlib import Path

from specs.large_state import EPOCH_SECONDS

import tunekit
from tunekit.ledger.events import EpochFinished

TRAINER = f"{Path(__file__).resolve().parent}/specs/large_state.py:LargeState"
RUNS = {
    "One trial of 50 epochs": (tunekit.train, {"epochs": 50}),
    "A search of 9 trials, up to 9 epochs": (
        tunekit.search,
        {"epochs": 9, "trials": 9, "concurrency": 1, "sampler": "random", "confirm": False},
    ),
}


def epochs_of(run, search, save_each_epoch):
    """Return the epochs of a run. Their seconds include copying and saving the state."""
    spec = {
        "task": TRAINER,
        "space": {"x": {"uniform": [0, 1]}, "save_each_epoch": save_each_epoch},
        "search": {"metric": "score", "mode": "max"} | search,
        "resources": {"cpus": 1},
        "tracking": False,
    }
    events = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run(spec, watch=lambda _, event: events.append(event))
    return [event for event in events if isinstance(event, EpochFinished)]


def main():
    print("| Run | Saved | Epochs | Checkpoints | Time added to an epoch |\n|---|---|---|---|---|")
    for name, (run, search) in RUNS.items():
        for policy, save_each_epoch in (("Each epoch", True), ("By elapsed time", False)):
            epochs = epochs_of(run, search, save_each_epoch)
            saved = sum(epoch.checkpoint_bytes > 0 for epoch in epochs)
            added = sum(epoch.seconds for epoch in epochs) / len(epochs) / EPOCH_SECONDS - 1
            print(f"| {name} | {policy} | {len(epochs)} | {saved} | {added:.0%} |", flush=True)


if __name__ == "__main__":
    main()
