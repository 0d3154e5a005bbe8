"""The loop beside an ordinary one, and packed trials beside single ones, on one GPU.

It needs no Ray, Optuna, MLflow or data, and downloads nothing. A slower GPU gets fewer epochs and
trials. The output is Markdown, for docs/benchmarks.md.
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import timm
import torch
from loky import cpu_count
from made_up import write_images
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from trials import trial_of

from tunekit.engine.device import claim_gpu, take_peak_share
from tunekit.engine.slots import GpuPacker
from tunekit.models.precision import chosen_dtype
from tunekit.spec.sections import ResourceSettings

IMAGES, EPOCHS, TRIALS = 3670, 4, 16
LOOP_SECONDS, PACKING_SECONDS = 20, 45
"""No further epoch begins after the first of these, and trials are planned to fit the second."""
STORED_SIDES = {"colour": 128, "grey": 28}
MODELS = [
    ("colour", {"backbone": "resnet18", "image_size": 128, "batch_size": 64}),
    ("colour", {"backbone": "mobilenetv3_large_100", "image_size": 224, "batch_size": 32}),
    ("colour", {"backbone": "vit_small_patch14_dinov2", "image_size": 224, "batch_size": 32}),
    ("grey", {"backbone": "resnet18", "image_size": 32, "batch_size": 128}),
]
SPEED_AIM, PACKING_AIM = 5, 2


def a_trial(folder, model, cuda_graphs=True):
    space = model | {"pretrained": False, "freeze": "none", "augment": "light"}
    spec = {"task": "classification", "space": space, "search": {"epochs": EPOCHS}}
    trainer, params, context = trial_of(spec, {"training.cuda_graphs": cuda_graphs}, folder)
    return trainer, params, replace(context, device_type="cuda")


def images_a_second(epoch, images):
    """The first epoch chooses kernels and starts workers, and is left out."""
    seconds = []
    while len(seconds) < (EPOCHS if sum(seconds) < LOOP_SECONDS else 2):
        began = time.perf_counter()
        epoch()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return images / statistics.median(seconds[1:])


def ordinary_loop(folder, backbone, image_size, batch_size):
    """It has a loader for each core, pinned memory, mixed precision and cuDNN's autotuner."""
    crop = transforms.RandomResizedCrop(image_size, (0.6, 1.0))
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps += [transforms.Normalize((0.5,) * 3, (0.25,) * 3)]
    dataset = ImageFolder(folder, transforms.Compose(steps))
    options = {"num_workers": cpu_count(), "persistent_workers": True, "pin_memory": True}
    loader = DataLoader(dataset, batch_size, shuffle=True, **options)
    size = {"img_size": image_size} if backbone.startswith("vit") else {}
    model = timm.create_model(backbone, num_classes=len(dataset.classes), **size).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    dtype = precision()
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)

    def epoch():
        for batch in loader:
            inputs, labels = (each.cuda(non_blocking=True) for each in batch)
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
                loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return images_a_second(epoch, len(dataset))


def own_loop(folder, model, cuda_graphs):
    trainer, params, context = a_trial(folder, model, cuda_graphs)
    built = trainer.load()(params, context)
    return images_a_second(built.loop.train_epoch, built.sizes["train"])


def images(folders):
    print_heading(
        "Images a second", "Ordinary loop", "tunekit without CUDA graphs", "tunekit", "Gain", "Aim"
    )
    for kind, model in MODELS:
        plain, own = (own_loop(folders[kind], model, graphs) for graphs in (False, True))
        theirs = ordinary_loop(folders[kind], **model)
        speeds = (f"{speed:,.0f}" for speed in (theirs, plain, own))
        print_row(described(kind, model), *speeds, f"{own / theirs:.1f}", SPEED_AIM)


def run_trial(trial, share):
    """Return the trial's seconds, and the share of the GPU's memory that its last epoch took."""
    trainer, params, context = trial
    torch.set_num_threads(max(1, int(cpu_count() * share)))
    claim_gpu(share)
    built = trainer.load()(params, context)
    began = time.perf_counter()
    for _ in range(EPOCHS):
        built.step()
        peak = take_peak_share()
    return time.perf_counter() - began, peak


def trials_an_hour(trial, share):
    """Processes are reused, as in a search, so their first trials are left out."""
    with ProcessPoolExecutor(slots := round(1 / share), get_context("spawn")) as pool:
        seconds, peak = max(pool.map(run_trial, [trial] * slots, [share] * slots))
        count = slots * max(1, min(TRIALS // slots, int(PACKING_SECONDS / seconds)))
        began = time.perf_counter()
        list(pool.map(run_trial, [trial] * count, [share] * count))
        return count * 3600 / (time.perf_counter() - began), peak


def packing(folders):
    torch.cuda.empty_cache()
    kind, model = MODELS[0]
    trial, packer = a_trial(folders[kind], model), GpuPacker(1, ResourceSettings().trials_per_gpu)
    alone, peak = trials_an_hour(trial, packer.share)
    packer.observe(peak)
    packed, _ = trials_an_hour(trial, packer.share)
    at_once = f"{round(1 / packer.share)} at a time"
    print_heading(f"Trials of {EPOCHS} epochs an hour", "One at a time", at_once, "Gain", "Aim")
    rates = f"{alone:,.0f}", f"{packed:,.0f}"
    print_row(described(kind, model), *rates, f"{packed / alone:.1f}", PACKING_AIM)


def precision():
    return chosen_dtype("auto", torch.device("cuda"))


def described(kind, model):
    return "`{backbone}`, {0}, {image_size} px, batches of {batch_size}".format(kind, **model)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def main():
    parts = {"images": images, "packing": packing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="print only this table")
    parser.add_argument("--data", type=Path, help="a folder of photos for each class")
    arguments = parser.parse_args()
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data should be a folder, and {arguments.data} is none")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device; run this on a machine with one")
    logging.basicConfig()
    logging.getLogger("tunekit.training").setLevel(logging.INFO)  # It says why a step has no graph.
    machine = f"{torch.cuda.get_device_name()}, {cpu_count()} cores, torch {torch.__version__}"
    photos = arguments.data.name if arguments.data else "generated images"
    print(f"{machine}, in {str(precision()).removeprefix('torch.')}, on {photos}.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNEKIT_CACHE"] = str(Path(scratch, "cache"))
        folders = {kind: Path(scratch, kind) for kind in STORED_SIDES}
        for kind, side in STORED_SIDES.items():
            write_images(folders[kind], "classes", IMAGES, side, is_grey=kind == "grey")
        if arguments.data:
            folders["colour"] = arguments.data
        for part in [arguments.only] if arguments.only else parts:
            parts[part](folders)


if __name__ == "__main__":
    main()
