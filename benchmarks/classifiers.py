"""The shipped classification spec beside frozen features by hand. See docs/benchmarks.md.

    classifiers.py FOLDER [DATA:MINUTES ...] [--seeds N ...] [--side peer|tunekit]

Each result is kept in FOLDER, and is not measured again. The table has what FOLDER holds.
"""

import argparse
import csv
import json
from functools import cache
from pathlib import Path

import numpy as np
from dense import data
from measure import measure
from speed import TUNEKIT, peer, search

from tunekit.data.store import stored_side
from tunekit.driver.specs import read_spec
from tunekit.tasks.classification.data import open_dataset, read_listing

ROWS = ["flowers:1", "flowers:5", "trash:5", "mnist:5", "trash:30", "flowers:30"]
SEEDS = (0, 1, 2)
OVERRIDES = {"flowers": ["data.test_fraction=0.2"], "trash": [], "mnist": []}
DINO, CONVNEXT = "vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k_ft_in1k"
DINO_BASE = "vit_base_patch14_dinov2.lvd142m"
PEERS = [
    *((DINO_BASE, size) for size in (224, 126)),
    *((DINO, size) for size in (224, 126)),
    *((CONVNEXT, size) for size in (224, 128)),
    ("mobilenetv3_large_100.ra_in1k", 224),
]
WITHOUT_A_PEER = {"mnist"}


@cache
def splits_of(name, folder):
    """Return the files and labels, and for each seed which of them tunekit tests on."""
    settings = read_spec("classification", OVERRIDES[name], data(name)).data
    files = read_listing(Path(data(name)), settings).table["name"].to_pylist()
    is_test = {}
    for seed in SEEDS:
        dataset = open_dataset(settings, stored_side(224), seed, folder / "cache")
        is_test[str(seed)] = np.isin(np.arange(len(files)), dataset.splits["test"]).tolist()
    labels = [dataset.classes[code] for code in dataset.labels]
    return {"files": [f"{data(name)}/{f}" for f in files], "labels": labels, "is_test": is_test}


def run_peers(name, folder):
    (splits := folder / f"splits-{name}.json").write_text(json.dumps(splits_of(name, folder)))
    for backbone, size in PEERS:
        if not (file := folder / f"peer-{name}-{backbone}-{size}.json").exists():
            run = measure(peer("frozen_features.py", backbone, str(size), str(splits)))
            file.write_text(json.dumps(run.result))


def run_tunekit(name, minutes, seed, folder):
    out = folder / f"{name}-{minutes}m-{seed}"
    if (file := out.with_suffix(".json")).exists():
        return
    budget = f"search.time={minutes}m", f"search.seed={seed}", *OVERRIDES[name]
    run = measure(search("classification", "--data", data(name), "--out", str(out), *budget))
    found = {"seconds": run.seconds, "peak_mb": run.peak_mb, "best": run.result["best"]}
    if name not in WITHOUT_A_PEER:
        found["is_right"] = predictions_are_right(out, splits_of(name, folder), seed)
    file.write_text(json.dumps(found))


def predictions_are_right(out, splits, seed):
    """Return whether the exported model is right on each test image, to pair it with the peer."""
    rows = np.flatnonzero(splits["is_test"][str(seed)])
    truth = {splits["files"][row]: splits["labels"][row] for row in rows}
    measure([TUNEKIT, "predict", str(out), *truth, "--out", str(out / "predictions")])
    with (out / "predictions/predictions.csv").open(encoding="utf-8-sig") as lines:
        predicted = {row["path"]: row["label"] for row in csv.DictReader(lines)}
    return [predicted[file] == label for file, label in truth.items()]


def best_peer(name, minutes, seeds, folder):
    """Return the name and the results of the best peer in hindsight that ends within the time."""
    found = {}
    for file in folder.glob(f"peer-{name}-*.json"):
        runs = [json.loads(file.read_text())[seed] for seed in seeds]
        if max(run["seconds"] for run in runs) <= 60 * minutes:
            found[file.stem.split("-", 2)[2]] = np.array([run["is_right"] for run in runs])
    return max(found.items(), key=lambda item: item[1].mean(), default=None)


def describe(name, minutes, folder):
    files = sorted(folder.glob(f"{name}-{minutes}m-*.json"))
    if not (runs := {file.stem.rpartition("-")[2]: json.loads(file.read_text()) for file in files}):
        return "not run"
    scores = [run["best"]["test"]["acc1"] for run in runs.values()]
    text = (
        f"{np.mean(scores):.4f} ({', '.join(f'{score:.4f}' for score in scores)}) in at most "
        f"{max(run['seconds'] for run in runs.values()):.0f} s and "
        f"{max(run['peak_mb'] for run in runs.values()) / 1000:.1f} GB"
    )
    if found := best_peer(name, minutes, runs, folder):
        gains = np.array([run["is_right"] for run in runs.values()], float) - found[1]
        # Seeds share many of their test images, so the error is that of one seed's split.
        error = np.mean(gains.std(1, ddof=1)) / gains.shape[1] ** 0.5
        text += f"; {found[0]} has {found[1].mean():.4f}; gain {gains.mean():+.4f} ± {error:.4f}"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--seeds", type=int, nargs="*", choices=SEEDS, default=SEEDS)
    parser.add_argument("--side", choices=["peer", "tunekit"], help="default: both")
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    for row in arguments.rows:
        name, minutes = row.split(":")
        if arguments.side != "tunekit" and name not in WITHOUT_A_PEER:
            run_peers(name, folder)
        if arguments.side != "peer":
            for seed in arguments.seeds[: 1 if int(minutes) >= 30 else None]:
                run_tunekit(name, minutes, seed, folder)
        print(f"{name}, {minutes}m: {describe(name, int(minutes), folder)}", flush=True)


if __name__ == "__main__":
    main()
