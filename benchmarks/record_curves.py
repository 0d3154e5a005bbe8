"""Record tables of learning curves from tunekit's own trainers. See docs/benchmarks.md.

python benchmarks/record_curves.py [NAME...]

A table is `tables/tunekit_NAME.npz`, with a row for each of 400 random configurations:

- `hp_names` names the settings.
- `places`, (rows, settings), has their values, from 0 to 1 on the scale on which they were drawn.
- `losses`, (rows, epochs), has the validation metric, negated if it is a score. It is NaN from the
  epoch at which a trial diverged.
- `seconds`, (rows,), has the mean CPU time of an epoch.
"""

import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from dense import data
from trials import build, trial_of

from tunekit.driver.specs import read_spec
from tunekit.models.backbones import Backbone
from tunekit.spec.space import searched
from tunekit.tasks.vad import features
from tunekit.tasks.vad.metrics import by_video, smooth_auc

ROWS, EPOCHS = 400, 27
FOLDER = Path(__file__).with_name("tables")

HELD_OUT = ("flowers_mlp", "trash_lamb", "mnist_sgd", "ucf_topk")
"""The tables that only judge a finished design. They are written to `tables/held_out`."""


def uniform(low, high):
    return {"uniform": [low, high]}


def log(low, high):
    return {"loguniform": [low, high]}


def whole(low, high):
    return {"int": [low, high], "log": True}


def branch(name, **settings):
    return {"choice": {name: settings}}


def head(path, backbone, image_size, metric, fractions, **space):
    """Return the spec of a classifier's head, which trains on a frozen backbone's features."""
    val, unused = fractions
    return {
        "task": "classification",
        "data": {"path": data(path), "val_fraction": val, "test_fraction": unused},
        "space": {"backbone": backbone, "image_size": image_size, "freeze": "all", **space},
        "search": {"metric": metric, "epochs": EPOCHS, "epoch_size": 128},
    }


def scorer(stream, **space):
    """Return the spec of a small model of anomalies, on one stream of UCF-Crime's features."""
    return {
        "task": "vad",
        "data": {"path": data("ucf_crime"), "val_fraction": 0.15},
        "space": {"streams": stream, "segments": 8, **space},
        "search": {"metric": "smooth_auc", "epochs": EPOCHS, "epoch_size": 12},
    }


RESNET, MOBILENET = "resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k"
DIGITS = "mnist/test-00000-of-00001.parquet"
SPECS = {
    "flowers_sgd": head(
        "flowers", RESNET, 64, "val_loss", (0.07, 0.4),
        lr=log(1e-4, 3),
        optimizer=branch("sgd", momentum=uniform(0.3, 0.99), weight_decay=log(1e-6, 0.1)),
        batch_size=whole(26, 128),
        dropout=uniform(0, 0.7),
        label_smoothing=uniform(0, 0.3),
    ),
    "trash_adamw": head(
        "trash", MOBILENET, 64, "acc1", (0.15, 0),
        head=branch("mlp", width=whole(8, 128)),
        lr=log(1e-5, 0.3),
        optimizer=branch("adamw", beta1=uniform(0.5, 0.99), weight_decay=log(1e-4, 1)),
        batch_size=whole(32, 128),
        warmup_epochs=uniform(0, 8),
        dropout=uniform(0, 0.7),
        label_smoothing=uniform(0, 0.3),
    ),
    "mnist_rmsprop": head(
        DIGITS, RESNET, 32, "val_loss", (0.025, 0.6),
        head=branch("mlp", width=whole(16, 128)),
        lr=log(1e-5, 0.03),
        optimizer=branch("rmsprop", momentum=uniform(0.1, 0.98), weight_decay=log(1e-6, 0.1)),
        schedule=branch("step", every=uniform(3, 15), gamma=uniform(0.1, 0.9)),
        dropout=uniform(0, 0.6),
    ),
    "ucf_ranking": scorer(
        "rgb",
        model="mlp",
        width=16,
        loss=branch("mil", smoothness=log(1e-5, 1), sparsity=log(1e-5, 1)),
        lr=log(1e-5, 0.1),
        optimizer=branch("adam", weight_decay=log(1e-6, 0.1)),
        schedule="constant",
        batch_size=whole(4, 12),
        dropout=uniform(0, 0.8),
    ),
    "trash_sgd": head(
        "trash", RESNET, 64, "val_loss", (0.12, 0),
        head=branch("mlp", width=whole(16, 256)),
        lr=log(1e-3, 3),
        optimizer=branch(
            "sgd", momentum=uniform(0.3, 0.99), weight_decay=log(1e-6, 0.1), nesterov=True
        ),
        schedule=branch("one_cycle", peak=uniform(0.05, 0.6)),
        batch_size=whole(32, 128),
        dropout=uniform(0, 0.7),
    ),
    "flowers_adamw": head(
        "flowers", MOBILENET, 64, "acc1", (0.09, 0.4),
        lr=log(1e-5, 0.3),
        optimizer=branch(
            "adamw",
            beta1=uniform(0.5, 0.99), beta2=uniform(0.9, 0.9999), weight_decay=log(1e-4, 3),
        ),
        schedule="constant",
        batch_size=whole(32, 128),
        warmup_epochs=uniform(0, 8),
        dropout=uniform(0, 0.8),
        label_smoothing=uniform(0, 0.3),
    ),
    "mnist_adam": head(
        DIGITS, RESNET, 48, "val_loss", (0.025, 0.6),
        head=branch("mlp", width=whole(16, 128), depth=2),
        lr=log(1e-4, 0.3),
        optimizer=branch("adam", beta1=uniform(0.5, 0.99), weight_decay=log(1e-7, 0.03)),
        grad_clip=log(0.1, 10),
        dropout=uniform(0, 0.6),
    ),
    "ucf_rtfm": scorer(
        "flow",
        model="mlp",
        width=16,
        loss=branch("rtfm", k=2, margin=log(1, 300), sparsity=log(1e-4, 1)),
        lr=log(1e-5, 0.1),
        optimizer=branch("adamw", weight_decay=log(1e-3, 3)),
        batch_size=whole(4, 12),
        warmup_epochs=uniform(0, 8),
        dropout=uniform(0, 0.8),
    ),
    "flowers_mlp": head(
        "flowers", RESNET, 96, "val_loss", (0.08, 0.5),
        head=branch("mlp", width=whole(16, 256)),
        lr=log(1e-5, 0.1),
        optimizer=branch("adamw", beta2=uniform(0.9, 0.9999), weight_decay=log(1e-4, 3)),
        batch_size=whole(32, 128),
        warmup_epochs=uniform(0, 5),
        dropout=uniform(0, 0.7),
    ),
    "trash_lamb": head(
        "trash", MOBILENET, 96, "macro_f1", (0.15, 0),
        lr=log(1e-4, 1),
        optimizer=branch("lamb", weight_decay=log(1e-5, 1)),
        schedule=branch("cosine_restarts", t0=uniform(3, 27)),
        batch_size=whole(32, 128),
        dropout=uniform(0, 0.8),
        label_smoothing=uniform(0, 0.3),
    ),
    "mnist_sgd": head(
        DIGITS, MOBILENET, 48, "acc1", (0.04, 0.6),
        head=branch("mlp", width=whole(16, 128)),
        lr=log(1e-4, 1),
        optimizer=branch("sgd", momentum=uniform(0.3, 0.99), weight_decay=log(1e-6, 0.03)),
        batch_size=whole(26, 128),
        grad_clip=log(0.3, 30),
        dropout=uniform(0, 0.6),
    ),
    "ucf_topk": scorer(
        "flow",
        model="mlp",
        width=16,
        loss=branch("top_k", k=whole(1, 4), sparsity=log(1e-5, 1)),
        lr=log(1e-5, 0.1),
        optimizer=branch("adam", beta1=uniform(0.5, 0.99), weight_decay=log(1e-6, 0.1)),
        batch_size=whole(4, 12),
        dropout=uniform(0, 0.8),
    ),
}  # fmt: skip


def draw(name, dimension, rng):
    """Return a random value of a setting, and its place from 0 to 1.

    For a momentum or a beta, it is the distance from 1 that is drawn on a logarithmic scale.
    """
    if name.endswith(("momentum", "beta1", "beta2")):
        scale, unscale = (lambda x: -np.log1p(-x)), (lambda x: -np.expm1(-x))
    else:
        scale, unscale = (np.log, np.exp) if dimension.log else (float, float)
    low, high = scale(dimension.low), scale(dimension.high)
    value = dimension.nearest(float(unscale(rng.uniform(low, high))))
    return value, (scale(value) - low) / (high - low)


@contextmanager
def shortcuts():
    """Skip work that changes no result, and that would take most of so short an epoch.

    A backbone whose features are cached is left out, each video's file is opened once, and only
    the CPU's generator is seeded.
    """
    with (
        patch.object(Backbone, "copy", lambda _: torch.nn.Identity()),
        patch.object(features, "map_array", cache(lambda file: np.load(file).astype(np.float32))),
        patch.object(torch, "manual_seed", torch.default_generator.manual_seed),
    ):
        yield


def in_whole_batches(context, batch_size):
    """Round the size of an epoch, so that a last batch of a few samples does not dominate it."""
    size = batch_size * round(context.settings["epoch_size"] / batch_size)
    return replace(context, settings=context.settings | {"epoch_size": size})


def validation_loss(trainer, metric):
    """Return `metric` on the validation split, negated if it is a score."""
    if metric == "smooth_auc":  # The task's other metrics take longer than its training.
        module = trainer.module
        clips = [module.dataset.clips[row] for row in module.splits["val"]]
        with trainer.loop.evaluating():
            return -smooth_auc(*by_video(module.outcomes_of(clips, module.snippet_scores("val"))))
    value = trainer.evaluate("val")[metric]
    return value if metric == "val_loss" else -value


def train(trainer, metric):
    """Return a trial's loss after each epoch, and the CPU seconds of an epoch."""
    trainer.module.eval_batch_size = trainer.sizes["val"]
    losses, start = np.full(EPOCHS, np.nan, np.float32), time.process_time()
    with suppress(FloatingPointError):
        for epoch in range(EPOCHS):
            trainer.loop.train_epoch()
            losses[epoch] = validation_loss(trainer, metric)
    return losses, (time.process_time() - start) / (epoch + 1)


def record(name, rows=ROWS):
    """Return the arrays of a table."""
    spec, rng = read_spec(SPECS[name]), np.random.default_rng(list(name.encode()))
    trainer, defaults, context = trial_of(SPECS[name], {"training.precision": "float32"}, None)
    build(trainer, defaults, context)  # This fills the cache of features.
    dimensions, results = searched(spec.space), []
    with shortcuts():
        for _ in range(rows):
            values, places = zip(*(draw(*each, rng) for each in dimensions.items()), strict=True)
            point = spec.space.defaults() | dict(zip(dimensions, values, strict=True))
            params = spec.space.params(point)
            trial = build(trainer, params, in_whole_batches(context, params["batch_size"]))
            results.append((places, *train(trial, spec.goal.metric)))
    places, losses, seconds = (np.array(each, np.float32) for each in zip(*results, strict=True))
    return {"hp_names": list(dimensions), "places": places, "losses": losses, "seconds": seconds}


if __name__ == "__main__":
    for name in sys.argv[1:] or SPECS:
        file = (FOLDER / "held_out" if name in HELD_OUT else FOLDER) / f"tunekit_{name}.npz"
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(file, **record(name))
        print(f"Wrote {file}", flush=True)
