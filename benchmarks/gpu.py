"""The loop beside an ordinary one, and packed trials beside single ones, on one GPU.

It needs no Ray, Optuna or MLflow, and downloads nothing: python gpu.py [images] [packing]
"""

import logging
import os
import statistics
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

EPOCHS, TRIALS = 4, 16
MODELS = [
    {"backbone": "resnet18", "image_size": 128, "batch_size": 64},
    {"backbone": "mobilenetv3_large_100", "image_size": 224, "batch_size": 32},
    {"backbone": "vit_small_patch14_dinov2", "image_size": 224, "batch_size": 32},
]


def flowers():
    return Path(os.environ["TUNEKIT_TEST_DATA"], "flowers")


def a_trial(model, cuda_graphs=True):
    space = model | {"pretrained": False, "freeze": "none", "augment": "light"}
    spec = {"task": "classification", "space": space, "search": {"epochs": EPOCHS}}
    trainer, params, context = trial_of(spec, {"training.cuda_graphs": cuda_graphs}, flowers())
    return trainer, params, replace(context, device_type="cuda")


def images_a_second(epoch, images):
    """The first epoch chooses kernels and starts workers, and is left out."""
    seconds = []
    for _ in range(EPOCHS):
        began = time.perf_counter()
        epoch()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return images / statistics.median(seconds[1:])


def ordinary_loop(backbone, image_size, batch_size):
    """It has a loader for each core, pinned memory, mixed precision and cuDNN's autotuner."""
    crop = transforms.RandomResizedCrop(image_size, (0.6, 1.0))
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps += [transforms.Normalize((0.5,) * 3, (0.25,) * 3)]
    dataset = ImageFolder(flowers(), transforms.Compose(steps))
    options = {"num_workers": cpu_count(), "persistent_workers": True, "pin_memory": True}
    loader = DataLoader(dataset, batch_size, shuffle=True, **options)
    size = {"img_size": image_size} if backbone.startswith("vit") else {}
    model = timm.create_model(backbone, num_classes=len(dataset.classes), **size).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def epoch():
        for batch in loader:
            inputs, labels = (each.cuda(non_blocking=True) for each in batch)
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return images_a_second(epoch, len(dataset))


def own_loop(model, cuda_graphs):
    trainer, params, context = a_trial(model, cuda_graphs)
    built = trainer.load()(params, context)
    return images_a_second(built.loop.train_epoch, built.sizes["train"])


def images():
    print("| Images a second | Ordinary loop | tunekit without CUDA graphs | tunekit | Gain |")
    print("|---|---|---|---|---|")
    for model in MODELS:
        plain, own, theirs = own_loop(model, False), own_loop(model, True), ordinary_loop(**model)
        name = "`{backbone}`, {image_size} px, batches of {batch_size}".format(**model)
        print(f"| {name} | {theirs:,.0f} | {plain:,.0f} | {own:,.0f} | {own / theirs:.1f} |")


def run_trial(trial, share):
    trainer, params, context = trial
    torch.set_num_threads(max(1, int(cpu_count() * share)))
    claim_gpu(share)
    built = trainer.load()(params, context)
    for _ in range(EPOCHS):
        built.step()
        peak = take_peak_share()
    return peak


def trials_an_hour(trial, share):
    """Processes are reused, as in a search, so their first trials are left out."""
    with ProcessPoolExecutor(count := round(1 / share), get_context("spawn")) as pool:
        peaks = list(pool.map(run_trial, [trial] * count, [share] * count))
        began = time.perf_counter()
        list(pool.map(run_trial, [trial] * TRIALS, [share] * TRIALS))
        return TRIALS * 3600 / (time.perf_counter() - began), peaks[0]


def packing():
    trial, packer = a_trial(MODELS[0]), GpuPacker(1, ResourceSettings().trials_per_gpu)
    alone, peak = trials_an_hour(trial, packer.share)
    packer.observe(peak)
    packed, _ = trials_an_hour(trial, packer.share)
    print(f"{packed:,.0f} trials an hour at a share of {packer.share}, and {alone:,.0f} alone")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA device")
        sys.exit()
    if "TUNEKIT_TEST_DATA" not in os.environ:
        sys.exit("TUNEKIT_TEST_DATA should name the folder that holds flowers")
    sys.stdout.reconfigure(line_buffering=True)
    logging.basicConfig()
    logging.getLogger("tunekit.training").setLevel(logging.INFO)  # It says why a step has no graph.
    print(f"{torch.cuda.get_device_name()}, {cpu_count()} cores, torch {torch.__version__}")
    parts = {"images": images, "packing": packing}
    for part in sys.argv[1:] or parts:
        parts[part]()
