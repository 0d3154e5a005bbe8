"""The loop beside an ordinary one, and packed trials beside single ones, on one GPU.

It needs no Ray, Optuna or MLflow: python benchmarks/gpu.py [images] [packing]
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import timm
import torch
from loky import cpu_count
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from trials import trial_of

from tunekit.engine.device import claim_gpu, take_peak_share
from tunekit.engine.slots import GpuPacker
from tunekit.spec.sections import ResourceSettings

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cuda")
SIZE, BATCH, EPOCHS, TRIALS = 128, 64, 4, 16
SPACE = {"backbone": "resnet18.a1_in1k", "pretrained": False, "freeze": "none", "augment": "light"}
SPACE |= {"image_size": SIZE, "batch_size": BATCH}


def flowers():
    return Path(os.environ["TUNEKIT_TEST_DATA"], "flowers")


def a_trial():
    spec = {"task": "classification", "space": SPACE, "search": {"epochs": EPOCHS}}
    trainer, params, context = trial_of(spec, {}, flowers())
    return trainer, params, replace(context, device_type=DEVICE)


def images_a_second(epoch, images):
    """The first epoch chooses kernels and starts workers, and is left out."""
    seconds = []
    for _ in range(EPOCHS):
        began = time.perf_counter()
        epoch()
        getattr(torch, DEVICE).synchronize()
        seconds.append(time.perf_counter() - began)
    return images / min(seconds[1:])


def ordinary_loop():
    """With a loader process for each core, and mixed precision."""
    steps = [transforms.RandomResizedCrop(SIZE, (0.6, 1.0)), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize((0.5,) * 3, (0.25,) * 3)]
    dataset = ImageFolder(flowers(), transforms.Compose(steps))
    options = {"num_workers": cpu_count(), "persistent_workers": True, "pin_memory": True}
    loader = DataLoader(dataset, BATCH, shuffle=True, **options)
    model = timm.create_model("resnet18", num_classes=5).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())

    def epoch():
        for batch in loader:
            inputs, labels = (each.to(DEVICE, non_blocking=True) for each in batch)
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, DEVICE == "cuda"):
                loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()

    return images_a_second(epoch, len(dataset))


def images():
    trainer, params, context = a_trial()
    built = trainer.load()(params, context)
    own, theirs = images_a_second(built.loop.train_epoch, built.sizes["train"]), ordinary_loop()
    print(f"{own:,.0f} images a second, and {theirs:,.0f} by hand: {own / theirs:.1f} times")


def run_trial(trial, share):
    trainer, params, context = trial
    torch.set_num_threads(max(1, int(cpu_count() * share)))
    has_gpu = claim_gpu(share)
    built = trainer.load()(params, context)
    for _ in range(EPOCHS):
        built.step()
        peak = take_peak_share() if has_gpu else None
    return peak


def trials_an_hour(trial, share):
    """Processes are reused, as in a search, so their first trials are left out."""
    with ProcessPoolExecutor(count := round(1 / share), get_context("spawn")) as pool:
        peaks = list(pool.map(run_trial, [trial] * count, [share] * count))
        began = time.perf_counter()
        list(pool.map(run_trial, [trial] * TRIALS, [share] * TRIALS))
        return TRIALS * 3600 / (time.perf_counter() - began), peaks[0]


def packing():
    trial, packer = a_trial(), GpuPacker(1, ResourceSettings().trials_per_gpu)
    alone, peak = trials_an_hour(trial, packer.share)
    packer.observe(peak or 1)
    packed, _ = trials_an_hour(trial, packer.share)
    print(f"{packed:,.0f} trials an hour at a share of {packer.share}, and {alone:,.0f} alone")


if __name__ == "__main__":
    if not getattr(torch, DEVICE).is_available():
        print("Skipped: there is no CUDA device")
        sys.exit()
    if "TUNEKIT_TEST_DATA" not in os.environ:
        sys.exit("TUNEKIT_TEST_DATA should name the folder that holds flowers")
    parts = {"images": images, "packing": packing}
    for part in sys.argv[1:] or parts:
        parts[part]()
