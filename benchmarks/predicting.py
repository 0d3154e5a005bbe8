"""`predict` on a folder beside `evaluate` on the same images, in images a second.

Both load the winner, and run in one process that has its imports behind it. With an empty cache
`evaluate` decodes the files, as `predict` always does; with a full one it finds them decoded.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import tunekit
from tunekit.progress import timed

CASES = {
    "classification": ("flowers", "", "train", ["space.backbone=resnet18.a1_in1k"]),
    "detection": ("chess", "train", "train", ["space.image_size=256"]),
    "segmentation": ("camvid", "test", "test", ["space.image_size=192", "data.ignore_index=11"]),
}
"""The data set, its folder of images, the split that this is, and the winner's settings."""
SHORT = ["search.epochs=1", "search.epoch_size=64", "tracking=false"]


def compare(task: str, scratch: Path, repeats: int) -> str:
    name, images, split, settings = CASES[task]
    source, search = Path(os.environ["TUNEKIT_TEST_DATA"], name), scratch / task
    os.environ["TUNEKIT_CACHE"] = str(cache := scratch / "cache")
    tunekit.train(task, [*settings, *SHORT], data=source, out=search)
    # Of its own data, and of a copy unless a split is named, a search scores only `val`.
    data = shutil.copytree(source, scratch / name)
    evaluate = partial(tunekit.evaluate, search, data=data, split=split)
    runs = {
        "evaluate": evaluate,
        "evaluate, decoded before": evaluate,
        "predict": partial(tunekit.predict, search, data / images, out=scratch / "predictions"),
    }
    speeds, counts = {key: [] for key in runs}, set()
    for _ in range(1 + repeats):
        shutil.rmtree(cache)
        for key, run in runs.items():
            seconds, result = timed(run)
            speeds[key].append(result.count / seconds)
            counts.add(result.count)
    assert len(counts) == 1, f"the runs covered different numbers of images: {counts}"
    cold, warm, predicted = (statistics.median(each[1:]) for each in speeds.values())
    figures = f"{cold:.1f} | {warm:.1f} | {predicted:.1f} | {predicted / cold:.2f}"
    return f"| {task} on {name} | {result.count:,} | {figures} | {predicted / warm:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=CASES, action="append")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if "TUNEKIT_TEST_DATA" not in os.environ:
        sys.exit("Set TUNEKIT_TEST_DATA to the folder that holds `flowers`, `chess` and `camvid`.")
    print("| Case | Images | evaluate | evaluate, cached | predict | Ratio | Ratio to cached |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for task in arguments.task or CASES:
            print(compare(task, Path(scratch), arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
