"""Images a second that one core can hand to a GPU. It needs no GPU, Ray, data or download.

Each task's own training batches are loaded for torch's `meta` device, which takes a GPU's path. All
of the host's work is done, and each operation of the device is a call into Python that returns a
recorded result, in the place of a kernel's launch. The time is the process's CPU time.
"""

import logging
import os
import tempfile
import time
from pathlib import Path

import torch
from made_up import write_images
from torch.utils._python_dispatch import TorchDispatchMode
from trials import build, trial_of

from tunekit.data.batches import in_batches
from tunekit.data.store import stored_side
from tunekit.tasks.classification.batches import StoredSource
from tunekit.training.seeding import seed_everything

IMAGES, BATCH_SIZE, REPEATS = 640, 64, 7
TARGETS = {32: 20_000, 128: 5_000}
TASKS = {
    "classes": "classification",
    "tags": "classification",
    "boxes": "detection",
    "masks": "segmentation",
}
META = torch.device("meta")


class Launches(TorchDispatchMode):
    """Records the results of the device's operations, and gives them again once it is rewound."""

    def __init__(self):
        super().__init__()
        self._results, self._replayed = [], None

    def rewind(self):
        self._replayed = iter(self._results)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if self._replayed and (recorded := next(self._replayed)) is not None:
            return recorded
        result = operation(*args, **kwargs or {})
        if not self._replayed:
            first = result[0] if isinstance(result, list | tuple) else result
            self._results.append(result if getattr(first, "is_meta", False) else None)
        return result


def module_on_meta(labels, size, folder):
    space = {"backbone": "test_resnet", "pretrained": False, "freeze": "none"}
    space |= {"image_size": size, "augment": "medium"}
    module = build(*trial_of({"task": TASKS[labels], "space": space}, {}, folder)).module
    module.device = META
    if TASKS[labels] == "classification":
        module.source = StoredSource(module.dataset, size, META)
        return module, module.source.loader.feeder
    vars(module).pop("loader", None)
    return module, module.loader.feeder


def images_a_second(module):
    count = len(module.rows)
    rows = torch.randperm(count)[: count - count % BATCH_SIZE].numpy()
    batches = in_batches(module.rows[rows], BATCH_SIZE)
    launches, seconds = Launches(), []
    for _ in range(1 + REPEATS):
        seed_everything(0)
        with torch.inference_mode(), launches:
            began = time.process_time()
            for _ in module.batches(batches):
                pass
            seconds.append(time.process_time() - began)
        launches.rewind()
    return len(rows) / min(seconds[1:])


def table_row(labels, size, folder):
    cells = []
    for is_grey in (True, False):
        data = Path(folder, f"{labels}-{size}-{is_grey}")
        write_images(data, labels, IMAGES, stored_side(size), is_grey, is_varied=True)
        module, feeder = module_on_meta(labels, size, data)
        cells.append(images_a_second(module))
        feeder.keep_store()
        cells.append(images_a_second(module))
    figures = " | ".join(f"{round(cell, -2):,.0f}" for cell in cells)
    return f"| {labels.capitalize()}, {size} px | {TARGETS[size]:,} | {figures} |"


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The readers remark on the generated labels.
    print("| Images a second | Target | Grey | Grey, kept | Colour | Colour, kept |")
    print("|---|---|---|---|---|---|")
    for labels in TASKS:
        for size in TARGETS:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["TUNEKIT_CACHE"] = str(Path(folder, "cache"))
                print(table_row(labels, size, folder), flush=True)
