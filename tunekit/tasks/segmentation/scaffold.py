"""Defaults that fit the machine and the data, and a commented segmentation spec."""

from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side, usual_side
from tunekit.spec.model import Spec
from tunekit.tasks.base.template import as_comments, data_section, epoch_size_line
from tunekit.tasks.segmentation.data import find_pairs, open_dataset
from tunekit.tasks.segmentation.description import announce, describe
from tunekit.tasks.segmentation.settings import SegmentationData, SegmentationParams

_TEMPLATE = """\
{facts}
task: segmentation
data:
{data}
space:  # What shapes the model. A scalar is a constant, and the defaults make trial 0.
{model}
  width: {width}  # the decoder's channels
  crop_size: {crop_size}  # what is larger trains on crops, and is scored in overlapping tiles
  batch_size: {batch_size}
  augment: {{choice: [light, medium]}}  # zooms, crops and colour
  flip: horizontal  # none if left and right matter; all for views from above
  loss: {{choice: [cross_entropy+dice, cross_entropy, focal+dice], default: cross_entropy+dice}}
  class_balance: {{uniform: [0, 0.5], default: 0.25}}  # 1 makes all classes count alike
  lr: {{loguniform: [3e-4, 8e-3], default: 2e-3}}  # `tunekit lr-find` suggests a range
  warmup_epochs: 0.5
  optimizer:  # a choice over a mapping is a branch, with settings of its own
    choice:
      adamw: {{weight_decay: {{loguniform: [1e-3, 0.3]}}}}
search:
  metric: miou  # pixel_acc, dice, occupied_iou or val_loss
  epochs: 18  # the most that one trial gets; poor trials stop after 1, 2 or 6
{epoch_size}  trials: 24  # the search ends with whichever of these comes first
  time: 30m
"""
_FOR_IMAGES = """\
  model: {{choice: [fpn, unet, deeplabv3plus]}}
  backbone: {backbone}  # any timm model; `checkpoint: FILE` loads an encoder of your own
  image_size: {image_size}  # the longer side; scores are at the masks' own size"""
_HINTS = {
    "classes": "[ground, road]  # names by index, or {road: '#6EC1E4'}; other values are void",
    "ignore_index": "255  # the values, colours or names that are void",
}

_KEYS = ("backbone", "width", "image_size", "crop_size", "batch_size")
_IMAGES = {
    False: ("resnet18.a1_in1k", 64, 512, 256, 8),
    True: ("resnet50.a1_in1k", 256, 1024, 512, 16),
}
_VOLUMES = {False: {"width": 8, "crop_size": 48}, True: {"width": 32, "crop_size": 96}}
_EPOCHS = {False: 500, True: 10_000}
"""Each by whether there is a GPU."""
_LEAST_SIDE = 32


def defaults(spec: Spec, has_gpu: bool) -> dict[str, Any]:
    assert isinstance(spec.data, SegmentationData)
    return fitting(spec.data, has_gpu)


def fitting(data: SegmentationData, has_gpu: bool) -> dict[str, Any]:
    """Images that are smaller than the machine could take keep their size."""
    pairs = find_pairs(data, cache_folder())
    if pairs.are_volumes:
        return {"model": "unet3d", "batch_size": 2, **_VOLUMES[has_gpu]}
    chosen: dict[str, Any] = dict(zip(_KEYS, _IMAGES[has_gpu], strict=True))
    usual = max(_LEAST_SIDE, usual_side(pairs))
    return chosen | {"image_size": min(chosen["image_size"], usual)}


def scaffold(data: SegmentationData, written_path: str | None, has_gpu: bool) -> str:
    chosen = fitting(data, has_gpu)
    size = chosen.get("image_size", SegmentationParams().image_size)
    dataset = open_dataset(data, stored_side(size), 0, cache_folder())
    announce(dataset)
    train, has_test = len(dataset.splits["train"]), bool(len(dataset.splits["test"]))
    hints = [
        f"\n  # {key}: {text}" for key, text in _HINTS.items() if key not in data.model_fields_set
    ]
    section = data_section(data, written_path, has_test, "folder  # or a path pattern,")
    return _TEMPLATE.format(
        facts=as_comments(describe(dataset), ["Images", "Classes", "Void", "Sizes"]),
        data=section + "".join(hints),
        **chosen
        | {"model": "  model: unet3d" if "model" in chosen else _FOR_IMAGES.format(**chosen)},
        epoch_size=epoch_size_line(train, _EPOCHS[has_gpu]),
    )
