"""What a command's trial costs, and an MNIST script beside Optuna. See docs/benchmarks.md.

python benchmarks/commands.py [overhead] [output] [mnist]
"""

import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from dense import data
from measure import measure
from PIL import Image
from speed import HERE, peer, search

import tunekit
from tunekit.ledger.events import JobEnded

SCRIPT = str(HERE / "specs/mnist_script.py")
SEEDS, PEER_TRIALS, QUICK_TRIALS = range(3), 24, 200
TALKATIVE = """
for _ in range({}):
    print(("step=1 loss=1 ".ljust(99, "x") + "\\n") * 100, end="")
print("score: 1")
"""
SPACE = {
    "lr": {"loguniform": [1e-3, 0.5], "default": 0.01},
    "momentum": {"uniform": [0, 0.95], "default": 0.5},
    "dropout": {"uniform": [0, 0.6], "default": 0.25},
    "weight_decay": {"loguniform": [1e-6, 1e-2], "default": 1e-4},
    "width": {"choice": [64, 128, 256], "default": 128},
}


def one_at_a_time(source, trials, watch):
    """Search a script that is given as text, with the default sampler and with tracking."""
    Path("script.py").write_text(source)
    spec = {"command": [sys.executable, "script.py", "{x}"], "space": {"x": {"uniform": [0, 1]}}}
    spec["search"] = {"metric": "score", "mode": "max", "trials": trials, "confirm": False}
    return tunekit.search(spec, {"search.concurrency": 1}, watch=watch, fresh=True)


def overhead():
    """The time from the end of one trial to that of the next, beside the script by hand."""
    ends = []

    def watch(_, event):
        if isinstance(event, JobEnded):
            ends.append(event.elapsed)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        one_at_a_time("import sys; print('score:', sys.argv[1])", QUICK_TRIALS, watch)
        began = time.perf_counter()
        for _ in range(QUICK_TRIALS):
            subprocess.run([sys.executable, "script.py", "1"], capture_output=True, check=True)
        by_hand = (time.perf_counter() - began) / QUICK_TRIALS
    each = np.diff(ends).mean()
    print(f"a trial takes {each * 1e3:.1f} ms, and by hand {by_hand * 1e3:.1f} ms", flush=True)


def output():
    """The driver's peak memory after a script that prints little, and then one that prints 1 GB."""
    for gigabytes in (0, 1):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            result = one_at_a_time(TALKATIVE.format(gigabytes * 10**5), trials=1, watch=None)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(
            f"{gigabytes} GB: {result.seconds:.0f} s, the driver's peak {peak:.0f} MB", flush=True
        )


def mnist():
    """tunekit gets half of the time that the peer took on the same seed."""
    table = pq.read_table(next(Path(data("mnist")).glob("train-*.parquet")))
    images = (Image.open(io.BytesIO(cell["bytes"])) for cell in table["image"].to_pylist())
    with tempfile.TemporaryDirectory() as folder:
        arrays, spec = f"{folder}/mnist.npz", Path(folder, "spec.yaml")
        np.savez(arrays, pixels=[np.ravel(each) for each in images], digits=table["label"])
        command = [sys.executable, SCRIPT, "--data", arrays, "{args}", "--epochs", "{epochs}"]
        goal = {"metric": "val_acc", "mode": "max", "confirm": False}
        spec.write_text(json.dumps({"command": command, "space": SPACE, "search": goal}))
        for seed in SEEDS:
            theirs = measure(peer("script_loop.py", SCRIPT, arrays, str(PEER_TRIALS), str(seed)))
            ours = measure(
                search(spec, f"search.time={theirs.seconds // 2}", f"search.seed={seed}")
            )
            print(
                f"seed {seed}: Optuna {theirs.result['value']:.4f} in {theirs.seconds:.0f} s; "
                f"tunekit {ours.result['best']['value']:.4f} in {ours.seconds:.0f} s, "
                f"with {len(ours.result['trials'])} trials",
                flush=True,
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, output, mnist)}
    for part in sys.argv[1:] or parts:
        parts[part]()
