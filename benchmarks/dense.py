"""Detection and segmentation beside their references. See docs/benchmarks.md.

python benchmarks/dense.py [epochs] [coco] [frozen] [memory] [DATA:MINUTES ...]
"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import large_coco
import torch
from measure import measure
from PIL import Image, ImageChops
from speed import peer, search

from tunekit.contract import Recorder
from tunekit.models.precision import has_native_bfloat16

SEARCHES = {
    "bccd": ["detection"],
    "chess": ["detection"],
    "camvid": ["segmentation", "data.ignore_index=11"],
    "dubai": ["segmentation", "data.ignore_index=#9B9B9B", "data.test_fraction=0.2"],
}
ROWS = ["camvid:10", "bccd:10", "chess:10", "camvid:30", "bccd:30"]
ON_A_PAR = {"space.augment": "none", "space.flip": "horizontal", "space.batch_size": 8}
REFERENCES = {
    "detection": ("bccd", {"space.model": "faster_rcnn", "space.image_size": 256}),
    "segmentation": ("camvid", {"space.model": "fpn", "data.ignore_index": 11}),
}
TIMED_EPOCHS = 3
ONE_PASS = ["space.backbone=mobilenetv3_large_100.ra_in1k", "space.image_size=224"]
ONE_PASS += ["space.samples=null", "space.repeats=1", "search.epochs=1", "search.trials=1"]


class Latest(Recorder):
    def __init__(self):
        self.values = {}

    def log(self, values, step):
        self.values |= values

    def log_image(self, name, image):
        pass


def data(name):
    return str(Path(os.environ["TUNEKIT_TEST_DATA"], name).resolve())


def reference(task):
    run = measure(peer(f"{task}.py", data(REFERENCES[task][0]))).result
    return f"{statistics.median(run['seconds']):.1f} s an epoch; test {run['test']}"


def own_epochs(task, precision):
    from trials import build, trial_of

    name, settings = REFERENCES[task]
    overrides = ON_A_PAR | settings | {"training.precision": precision, "search.epochs": 6}
    loader, params, context = trial_of({"task": task}, overrides, data(name))
    trainer, epochs = build(loader, params, replace(context, recorder=(logs := Latest()))), []
    for _ in range(TIMED_EPOCHS):
        began = time.perf_counter()
        trainer.step()
        spent = time.perf_counter() - began
        epochs.append((spent, logs.values["seconds/data"], logs.values["seconds/metrics"]))
    whole, feeding, scoring = map(statistics.median, zip(*epochs, strict=True))
    shares = f"data {feeding / (whole - scoring):.1%} of a step, scoring {scoring / whole:.1%}"
    return f"{whole:.1f} s an epoch; {shares}"


def epochs():
    """Each side runs both tasks at once, on a core each, as a search would keep both busy."""
    with ThreadPoolExecutor(2) as pool:
        for task, told in zip(REFERENCES, pool.map(reference, REFERENCES), strict=True):
            print(f"{task}, reference: {told}", flush=True)
    native = ["bfloat16"] if has_native_bfloat16(torch.device("cpu")) else []
    for precision in [*native, "float32"]:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            found = pool.map(own_epochs, REFERENCES, [precision] * 2)
            for task, told in zip(REFERENCES, found, strict=True):
                print(f"{task}, tunekit in {precision}: {told}", flush=True)


def coco():
    with tempfile.TemporaryDirectory() as folder:
        for polygons in (True, False):
            large_coco.generate(root := Path(folder, str(polygons)), polygons)
            run = measure([sys.executable, large_coco.__file__, str(root)])
            kind = "with polygons" if polygons else "of boxes alone"
            print(f"100 MB {kind}: {run.seconds:.1f} s in all; {run.result}", flush=True)


def frozen():
    run = measure(peer("frozen_segmenter.py", data("camvid")))
    print(f"camvid, frozen by hand: {run.seconds:.0f} s, test {run.result}", flush=True)


def multiply(root, times):
    """Write camvid's training images so many times, each copy shifted so that it is distinct."""
    source = Path(data("camvid"))
    for split, copies in {"train": times, "val": 1}.items():
        for folder, suffix in [(split, "jpg"), (f"{split}annot", "png")]:
            (root / folder).mkdir(parents=True)
            for file, copy in product((source / folder).iterdir(), range(copies)):
                shifted = ImageChops.offset(Image.open(file), copy, 0)
                shifted.save(root / folder / f"{file.stem}-{copy}.{suffix}")


def memory():
    """One pass over all images, with the maps of each in the cache."""
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            multiply(Path(folder), times)
            run = measure(search(*SEARCHES["camvid"], "--data", folder, *ONE_PASS))
        print(f"camvid {times} times: {run.seconds:.0f} s, {run.peak_mb / 1000:.2f} GB", flush=True)


def whole_search(name, minutes):
    """The search is kept, for its pictures."""
    folder = tempfile.mkdtemp(prefix=f"{name}-")
    places = ["--out", f"{folder}/search", f"tracking.uri=sqlite:///{folder}/mlflow.db"]
    run = measure(search(*SEARCHES[name], "--data", data(name), f"search.time={minutes}m", *places))
    told = {key: run.result["best"][key] for key in ("number", "value", "test")}
    cost = f"{run.seconds:.0f} s, {run.peak_mb / 1000:.1f} GB, {len(run.result['trials'])} trials"
    print(f"{folder}: {cost}, {json.dumps(told)}", flush=True)


def main():
    parts = {"epochs": epochs, "coco": coco, "frozen": frozen, "memory": memory}
    for work in sys.argv[1:] or [*parts, *ROWS]:
        parts[work]() if work in parts else whole_search(*work.split(":"))


if __name__ == "__main__":
    main()
