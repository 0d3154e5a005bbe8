"""The store and a trial on generated 32 px images: do time and memory grow as they should?

python benchmarks/large_data.py [COUNT ...]
"""

import io
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from tunekit.tasks.classification.data import open_dataset
from tunekit.tasks.classification.settings import ClassificationData

CLASSES = 10
TRIAL = {"data.test_fraction": 0, "search.epoch_size": 20_000, "space.image_size": 32}
TRIAL |= {"space.model": "timm", "space.backbone": "test_resnet", "space.pretrained": False}


def generate(root, label, count):
    rng = np.random.default_rng(label)
    (root / str(label)).mkdir(parents=True)
    for number in range(count):
        coarse, content = (
            rng.integers(label * 10, 160 + label * 10, (4, 4, 3), np.uint8),
            io.BytesIO(),
        )
        Image.fromarray(coarse).resize((32, 32)).save(content, "JPEG")
        (root / str(label) / f"{number}.jpg").write_bytes(content.getvalue())


def list_files(root):
    """The least that can tell whether a cache is still right."""
    found = (entry for folder in root.iterdir() for entry in os.scandir(folder))
    return sorted((entry.path, entry.stat().st_mtime_ns) for entry in found)


def decode(file):
    with Image.open(file) as image:
        np.asarray(image.convert("RGB"))


def decode_all(root):
    with ProcessPoolExecutor() as pool:
        list(pool.map(decode, [file for file, _ in list_files(root)], chunksize=256))


def open_store(root):
    cache = Path(os.environ["TUNEKIT_CACHE"])
    open_dataset(ClassificationData(path=str(root)), 40, 0, cache).publish()


def prepare_trial(root):
    from trials import trial_of

    return trial_of("quickstart", TRIAL, root)


def run_trial(trial):
    from trials import build

    trainer = build(*trial)
    trainer.step()
    return private_mb()


def private_mb():
    """Leave out mapped files, which every trial shares and the system can take back."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1e3


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    for count in map(int, sys.argv[1:] or [50_000, 500_000]):
        with tempfile.TemporaryDirectory() as folder:
            root, os.environ["TUNEKIT_CACHE"] = Path(folder, "images"), f"{folder}/cache"
            with ProcessPoolExecutor() as pool:
                list(
                    pool.map(
                        generate, [root] * CLASSES, range(CLASSES), [count // CLASSES] * CLASSES
                    )
                )
            works = {"Pillow alone": decode_all, "building": open_store}
            works |= {"listing alone": list_files, "reopening": open_store}
            times = [f"{name} {alone(timed, work, root):.1f} s" for name, work in works.items()]
            memory = alone(run_trial, alone(prepare_trial, root))
        print(f"{count:,} images: {', '.join(times)}; a trial holds {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
