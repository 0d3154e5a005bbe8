"""Active learning: scoring beside Baal, memory, and the labels saved. See docs/benchmarks.md.

python benchmarks/active_learning.py [scoring] [memory] [mnist] [flowers]
"""

import io
import os
import resource
import subprocess
import sys
import tempfile
import timeit
import venv
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from dense import data
from large_data import alone, private_mb
from measure import measure
from PIL import Image
from speed import HERE, search
from torch import nn
from trials import build, trial_of

from tunekit.tasks.active_learning.heuristics import batch_bald, score

PASSES, POOL, SEEDS = 20, 4000, (1, 2, 3)
NETWORKS = {
    "cnn": {},
    "two dropouts": {"space.model": f"{HERE / 'specs/two_dropouts.py'}:network", "space.lr": 1e-3},
}
FLOAT32 = {"training.precision": "float32"}
MNIST = ["data.first_labels=20", "data.label_budget=300"]


def baal_python():
    """`BAAL_PYTHON` names an environment that has Baal. Without it, one is made."""
    if "BAAL_PYTHON" not in os.environ:
        venv.create(folder := Path(tempfile.mkdtemp(prefix="baal-")), with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "baal==2.1.0"], check=True)
        os.environ["BAAL_PYTHON"] = str(folder / "bin/python")
    return os.environ["BAAL_PYTHON"]


def for_the_peer(learner, rows):
    """The same network as plain layers, and the tensors that reach it."""
    model, images = learner.pool.module.model, []
    head = model.head
    if isinstance(head, nn.Sequential):  # Its dropout is a hook, which Baal would not find.
        head = nn.Sequential(
            nn.Dropout(learner.params.dropout), nn.Linear(*head[-1].weight.T.shape)
        )
        head[-1].load_state_dict(model.head[-1].state_dict())
    with torch.no_grad(), model.backbone.register_forward_pre_hook(lambda _, x: images.extend(x)):
        for forward in learner.pool.forwards("train", rows):
            forward.run()
    return nn.Sequential(model.backbone, head), torch.cat(images).contiguous()


def agreement(probabilities, theirs):
    names = [name for name in theirs if name != "batch_bald"]
    apart = max(np.abs(score(n, [probabilities]).numpy() - theirs[n]).max() for n in names)
    wanted = sorted(theirs["batch_bald"].tolist())
    picks = islice(batch_bald(probabilities, np.random.default_rng(0)), len(wanted))
    return (
        f"scores within {apart:.0e}; BatchBALD picks {sorted(p for p, _ in picks)}, Baal's {wanted}"
    )


def scoring():
    for name, overrides in NETWORKS.items():
        trainer = build(*trial_of("active_learning", overrides | FLOAT32, data("mnist")))
        learner = trainer.learner
        learner.fit(trainer.campaign.labelled)
        predictor, rows = learner.predictor, learner.pool.splits["train"][:POOL]
        timer = timeit.Timer(lambda p=predictor, rows=rows: p.scores("bald", rows, 0))
        ours = min(timer.repeat(number=1, repeat=3)) / POOL * 1e3
        probabilities = predictor.probabilities(rows[:200], 0)
        with tempfile.TemporaryDirectory() as folder:
            torch.save((*for_the_peer(learner, rows), probabilities), file := f"{folder}/pool.pt")
            script = str(HERE / "peers/scoring_with_baal.py")
            baal = measure([baal_python(), script, file, str(PASSES)]).result
            agreed = agreement(probabilities, np.load(f"{file}.npz"))
        times = f"{ours:.3f} ms an image, Baal {baal['ms']:.3f} ms with {baal['with']}"
        print(f"{name}: {times}, {baal['ms'] / ours:.1f} times; {agreed}", flush=True)


def generate(file, count):
    """Distinct 16 px images of ten classes."""
    rng, images = np.random.default_rng(0), []
    for number in range(count):
        pixels = rng.integers(number % 10 * 10, 160 + number % 10 * 10, (16, 16), np.uint8)
        Image.fromarray(pixels).save(content := io.BytesIO(), "BMP")
        images.append({"bytes": content.getvalue(), "path": f"{number}.bmp"})
    pq.write_table(pa.table({"image": images, "label": np.arange(count) % 10}), file)


def memory_of_a_round(trial):
    """The most private memory while a round scores the whole pool, and the peak with the store."""
    trainer, most = build(*trial), 0
    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(trainer.step)
        while wait([step], timeout=0.02).not_done:
            most = max(most, private_mb())
        step.result()
    return most, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def memory():
    one_round = {"data.label_budget": 40, "search.epochs": 1, "space.pool_size": None}
    one_round |= {"space.heuristic": "bald", "data.test_fraction": 0, "data.val_fraction": 0.01}
    for count in (50_000, 500_000):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TUNEKIT_CACHE"] = f"{folder}/cache"
            alone(generate, file := Path(folder, "train.parquet"), round(count / 0.99))
            trial = alone(trial_of, "active_learning", one_round, file)
            private, peak = alone(memory_of_a_round, trial)
        print(f"a pool of {count:,}: {private:.0f} MB private, {peak:.0f} MB in all", flush=True)


def searched(name, cache, *overrides):
    """The search is kept, for its pictures."""
    folder = tempfile.mkdtemp(prefix=f"{name}-")
    places = ["--out", f"{folder}/search", f"tracking.uri=sqlite:///{folder}/mlflow.db"]
    run = measure(search("active_learning", "--data", data(name), *places, *overrides), cache=cache)
    best, trials = run.result["best"], len(run.result["trials"])
    print(f"{folder}: {trials} trials in {run.seconds:.0f} s; {best}", flush=True)
    return best["params"]


def accuracies(counts, trial):
    """Return the accuracies on the test split, at these counts of labels."""
    trainer, found = build(*trial), []
    for labels in counts:
        trainer.campaign.advance_to(labels)
        found.append(trainer.evaluate("test")["acc1"])
    return found


def beside_random(name, overrides, counts):
    """The winner is trained again on seeds that the search did not see."""
    with tempfile.TemporaryDirectory() as cache:
        winner = searched(name, cache, *overrides)
        os.environ["TUNEKIT_CACHE"] = cache
        trainer, _, context = trial_of("active_learning", overrides, data(name))
        random = winner | {"heuristic": {"name": "random"}}
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            for side, params in {"winner": winner, "random": random}.items():
                trials = [(trainer, params, replace(context, seed=seed)) for seed in SEEDS]
                found = np.array(list(pool.map(partial(accuracies, counts), trials))).round(3)
                print(f"{side} at {counts} labels: {found.mean(0).round(3)}, of {found.tolist()}")
    del os.environ["TUNEKIT_CACHE"]


def mnist():
    beside_random("mnist", [*MNIST, "search.time=30m"], (150, 300))


def flowers():
    beside_random("flowers", ["data.label_budget=200", "search.time=5m"], (50, 200))


if __name__ == "__main__":
    parts = {"scoring": scoring, "memory": memory, "mnist": mnist, "flowers": flowers}
    for part in sys.argv[1:] or parts:
        parts[part]()
