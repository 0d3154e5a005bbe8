"""Every task's whole life on a pretend GPU, with a bound on how often a step waits for it."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from support.building import without_video_plots
from support.cases import CASES
from support.images import class_folders, write_scenes, write_tagged
from support.masks import volumes
from support.pretend_gpu import P100, T4, pretend_gpu
from support.tiny_detectors import tiny_detector
from support.videos import write_video

from tunekit.engine.checkpoints import load_checkpoint, save_checkpoint
from tunekit.export.packaging import example_image
from tunekit.export.predictor import array_file
from tunekit.models import backbones
from tunekit.tasks.registry import load_predictor
from tunekit.training.loop import Loop

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("shared_cache", "sample_videos_listed_once"),
]

BUSY = {task: case.busy for task, case in CASES.items()}
CNN = {"model": "cnn", "image_size": 16, "optimizer": "sgd"}
LIGHT = {"model": "light", "image_size": 32}
ON_MAPS = LIGHT | {"freeze": "all", "augment": "fixed", "samples": 8, "refit": True}
PROBE = {"freeze": "all", "head": "logistic", "calibrate": True, "tta": True}
DISTIL = {"loss": "distil", "teacher": "teacher", "streams": "flow", "scene_swap": 1}
ROUNDS = {"search.epochs": 2, "data.label_budget": 10, "pool_size": 8, "passes": 2}
FAMILIES = ["test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050"]
"""With the usual `test_resnet`, these cover the portfolio and all that is replayed as a graph."""


def split(fraction):
    return {"data.val_fraction": fraction, "data.test_fraction": fraction}


def colours():
    return {"data.path": str(class_folders(Path("colours").resolve()))} | split(0.2)


def tagged():
    return {"data.path": str(write_tagged(count=32))} | split(0.25)


def shapes():
    return split(0.01)


def shapes_for_rt_detr():
    source = str(tiny_detector("rt_detr_v2"))
    return shapes() | {"space.model": {"name": "transformers", "source": source}}


def in_bands(task):
    return lambda: write_scenes(task, 5)[0]


def in_volumes():
    return {"data.path": str(volumes(Path("volumes").resolve(), 5))} | split(0.2)


def in_videos():
    for number in range(4):
        write_video(f"videos/normal/n{number}.mp4", [40] * (21 + number))
        write_video(f"videos/anomalous/a{number}.mkv", [40] * 12 + [200] * (9 + number))
    data = {"path": "videos", "backbone": "test_resnet", "snippet": 4, "image_size": 32}
    return {f"data.{key}": value for key, value in data.items()} | {"data.val_fraction": 0.25}


LIVES = {
    "classes": ("classification", BUSY["classification"][0], colours),
    "classes-half-frozen": ("classification", BUSY["classification"][2], colours),
    "classes-probe": ("classification", PROBE | {"refit": True, "balanced": True}, colours),
    "classes-cnn": ("classification", CNN, colours),
    "classes-in-bands": ("classification", {"augment": "strong"}, in_bands("classification")),
    **{name: ("classification", {"backbone": name}, colours) for name in FAMILIES},
    "tags": ("classification", {"augment": "light", "mixup": 0.4, "ema_decay": 0.9}, tagged),
    "tags-probe": ("classification", PROBE, tagged),
    "rt-detr": ("detection", {"model": "transformers", "image_size": 64}, shapes_for_rt_detr),
    "faster-rcnn": ("detection", {"augment": "strong", "flip": "all"}, shapes),
    "fcos": ("detection", {"model": "fcos", "freeze": "layer1"}, shapes),
    "retinanet": ("detection", {"model": "retinanet", "crop_size": 48}, shapes),
    "boxes-on-maps": ("detection", ON_MAPS | {"score_threshold": "auto", "crop_size": 24}, shapes),
    "boxes-in-bands": ("detection", LIGHT | {"augment": "strong"}, in_bands("detection")),
    "fpn": ("segmentation", BUSY["segmentation"][0] | {"crop_size": 48}, shapes),
    "unet": ("segmentation", BUSY["segmentation"][1], shapes),
    "deeplab": ("segmentation", {"model": "deeplabv3plus", "class_balance": 0.5}, shapes),
    "masks-on-maps": ("segmentation", ON_MAPS | {"backbone": "test_vit"}, shapes),
    "masks-in-bands": ("segmentation", LIGHT | {"augment": "strong"}, in_bands("segmentation")),
    "volumes": ("segmentation", {"model": "unet3d", "width": 8, "crop_size": 16}, in_volumes),
    "anomalies": ("vad", BUSY["vad"][0], dict),
    "distillation": ("vad", DISTIL, dict),
    "raw-videos": ("vad", {"loss": "top_k"}, in_videos),
    "batch-bald": ("active_learning", BUSY["active_learning"][0] | ROUNDS, colours),
    "typicality": ("active_learning", BUSY["active_learning"][2] | ROUNDS, colours),
    "picking-masks": ("active_learning", BUSY["active_learning"][3] | ROUNDS, shapes),
}
"""Each has a task, a space, and a function that writes any data and returns the overrides."""

MOST_WAITS = {"faster-rcnn": 80, "fcos": 35, "retinanet": 100, "rt-detr": 120}
"""The most waits of a step on four images, which are all within torchvision or transformers."""

REPLAYED = {"classes-cnn", *FAMILIES, "fpn", "deeplab", "masks-on-maps", "distillation"}
"""These have to replay steps as graphs. A resumed trial's first steps are ordinary ones, so
comparing it with an uninterrupted one also compares the two kinds of step."""


@pytest.fixture(autouse=True)
def quick_exports(monkeypatch):
    """ONNX files are written on the CPU, and a campaign's random runs are all alike."""
    monkeypatch.setattr("tunekit.tasks.active_learning.campaign.RANDOM_RUNS", 2)
    monkeypatch.setattr("tunekit.export.packaging._add_onnx", lambda *_: None)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """Gives raw videos a backbone, and makes any download an error."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    weights = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr(backbones, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: weights)
    yield
    backbones.forget_backbones()


def builder(task, space, overrides=None):
    if teacher := space.get("teacher"):
        Path(teacher).mkdir(exist_ok=True)
        with without_video_plots():
            builder("vad", {})().export(Path(teacher))
    case = CASES[task]
    if space.get("model") in ("cnn", "unet3d", "transformers"):  # These take no backbone.
        case = replace(case, small={"batch_size": case.small["batch_size"]})
    return case.builder(task, space, overrides or {})


def step_counting_waits(gpu, trainer):
    """Return the metrics of `trainer.step`, and the most waits of a training step at each place.

    A loop's first step may fill caches, and the step that records a graph waits for that.
    """
    most, train_step = Counter(), Loop._train_step

    def counted(loop, *arguments):
        nonlocal most
        with gpu.counting() as waits:
            train_step(loop, *arguments)
        if loop.step > 1:
            most |= {place: n for place, n in waits.items() if "cuda_graphs" not in place}

    with mock.patch.object(Loop, "_train_step", counted):
        metrics = trainer.step()
    assert all(map(math.isfinite, metrics.values()))
    return metrics, most


def without_times(metrics):
    return {k: v for k, v in metrics.items() if k != "latency_ms" and "per_second" not in k}


def inputs_for(predictor, name):
    if name == "raw-videos":
        return ["videos/anomalous/a0.mkv"]
    if name == "volumes":
        return ["volumes/case0.npy"]
    if streams := predictor.config.get("streams"):
        rng = np.random.default_rng(0)
        return [array_file(rng.random((9, width), np.float32)) for width in streams.values()]
    return [example_image(predictor.pixels.bands)["image"]]


def live(gpu, name):
    """Train, resume, test, draw, export and predict, and return the waits of a step."""
    task, space, write_data = LIVES[name]
    fresh = builder(task, space, write_data())
    trainer, resumed = (fresh(device_type=gpu.device.type) for _ in range(2))
    _, waits = step_counting_waits(gpu, trainer)
    assert gpu.product_types

    save_checkpoint(trainer.state_dict(), Path("1.pt"))
    resumed.load_state_dict(load_checkpoint(Path("1.pt")))
    metrics, later_waits = step_counting_waits(gpu, trainer)
    assert without_times(resumed.step()) == pytest.approx(without_times(metrics))

    assert all(map(math.isfinite, trainer.test().values()))
    (winner := Path("winner")).mkdir()
    with without_video_plots():
        trainer.illustrate()
        trainer.export(winner)
    predictor = load_predictor(winner, device=gpu.device.type)
    [answer] = predictor.predict([predictor.read(*inputs_for(predictor, name))])
    assert predictor.row(answer) and next(predictor.model.parameters()).device == gpu.device
    return waits | later_waits


@pytest.mark.parametrize("name", LIVES)
def test_on_cuda_a_step_waits_only_within_other_libraries_detectors(name):
    with pretend_gpu() as gpu:
        waits = live(gpu, name)
    assert waits.total() <= MOST_WAITS.get(name, 0), waits
    assert not any(" at tunekit." in place for place in waits), waits
    assert gpu.replays or name not in REPLAYED
    assert torch.bfloat16 in gpu.product_types and not torch.backends.cudnn.benchmark


@pytest.mark.parametrize("name", ["classes-cnn", "faster-rcnn", "masks-on-maps", "distillation"])
def test_a_t4_trains_in_float16_and_a_step_waits_once_for_the_scale_of_the_loss(name):
    with pretend_gpu(T4) as gpu:
        waits = live(gpu, name)
    [(place, count)] = ((p, n) for p, n in waits.items() if " at torchvision." not in p)
    assert "training.loop" in place and count == 1
    assert gpu.product_types - {torch.float32} == {torch.float16}


def test_a_gpu_without_tensor_cores_trains_in_float32():
    with pretend_gpu(P100) as gpu:
        assert not live(gpu, "classes-cnn")
    assert gpu.product_types == {torch.float32}


@pytest.mark.parametrize(
    "name",
    ["classes-probe", "tags", "boxes-on-maps", "fpn", "distillation", "batch-bald"],
)
def test_on_mps_nothing_needs_float64_or_cuda(name):
    with pretend_gpu(device_type="mps") as gpu:
        live(gpu, name)
    assert gpu.product_types == {torch.float32}
