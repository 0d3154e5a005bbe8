"""A search with a third of the peer's time, and its accuracy as the target.

python benchmarks/race.py FOLDER

FOLDER gets the plot and each run's figures. A run that is there already is not repeated.
"""

import json
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from flowers import split_flowers
from matplotlib.figure import Figure
from measure import measure
from speed import HERE, peer, search

from tunekit.ledger.folder import SearchFolder

SEEDS = (0, 1, 2)


def run(file, command, out=None):
    """The whole time, and the seconds and accuracy of each epoch, from the command's start."""
    if not file.exists():
        began, done = time.time(), measure(command)
        if out:
            trials = SearchFolder(out).read_state().trials
            epochs = [(e.time, e.metrics["acc1"]) for trial in trials for e in trial.history]
        else:
            epochs = done.result["epochs"]
        file.write_text(json.dumps([done.seconds, sorted((t - began, a) for t, a in epochs)]))
    return json.loads(file.read_text())


def reached(epochs, accuracy):
    return next((seconds for seconds, found in epochs if found >= accuracy), math.inf)


def plot(file, theirs, ours, accuracy):
    axes = (figure := Figure(figsize=(7, 3.6), layout="constrained")).subplots()
    sides = [("Ray Tune, Optuna and ASHA", "grey", theirs)]
    sides += [("tunekit, three seeds" if each is ours[0] else "", "C0", each) for each in ours]
    for label, colour, (whole, epochs) in sides:
        seconds, scores = np.array([*epochs, (whole, 0)]).T
        axes.step(seconds, np.maximum.accumulate(scores), colour, where="post", label=label)
    axes.axhline(accuracy, color="grey", linestyle=":")
    axes.axvline(theirs[0] / 3, color="grey", linestyle=":")
    axes.set(xlabel="seconds", ylabel="best validation accuracy", xlim=0, ylim=(0.7, None))
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main(folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        data = str(split_flowers(Path(name, "flowers")))
        whole, epochs = theirs = run(folder / "peer.json", peer("classification.py", "race", data))
        accuracy, ours = max(found for _, found in epochs), []
        print(f"The peer took {whole:.0f} s: {accuracy:.3f} at {reached(epochs, accuracy):.0f} s")
        for seed in SEEDS:
            keys = f"search.seed={seed}", f"search.target={accuracy}", f"search.time={whole / 3}"
            out = Path(name, str(seed))
            command = search(HERE / "specs/race.yaml", *keys, "--data", data, "--out", str(out))
            ours.append(run(folder / f"seed-{seed}.json", command, out))
            took, found = ours[-1]
            best = max(score for _, score in found)
            soon = f"{reached(found, accuracy):.0f} s" if best >= accuracy else "no time"
            print(
                f"Seed {seed} took {took:.0f} s: {best:.3f}, and the peer's at {soon}", flush=True
            )
    plot(folder / "race.png", theirs, ours, accuracy)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
