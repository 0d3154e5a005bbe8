"""Defaults that fit the machine, and a commented detection spec that fits the data too."""

from typing import Any

import numpy as np

from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.tasks.base.template import as_comments, data_section, epoch_size_line
from tunekit.tasks.dense.sample import SAMPLE_SIDE
from tunekit.tasks.detection.data import Dataset, open_dataset
from tunekit.tasks.detection.description import announce, describe
from tunekit.tasks.detection.settings import DetectionData

_TEMPLATE = """\
{facts}
task: detection
data:
{data}
space:  # What shapes the model. A scalar is a constant, and the defaults make trial 0.
  model: {{choice: [faster_rcnn, fcos, retinanet]}}  # anchors follow the sizes of the boxes
  backbone: {backbone}  # any timm model; `checkpoint: FILE` loads an encoder of your own
  width: {width}  # the channels of the pyramid and the heads
  image_size: {image_size}  # the longer side; {why_size}
  batch_size: {batch_size}
  augment: {{choice: [light, medium, strong]}}  # zooms, crops and colour
  flip: horizontal  # none if left and right matter; all if up and down do not
  lr: {{loguniform: [7e-4, 5e-3], default: 2e-3}}  # `tunekit lr-find` suggests a range
  warmup_epochs: 1
  optimizer:  # a choice over a mapping is a branch, with settings of its own
    choice:
      adamw: {{weight_decay: {{loguniform: [1e-3, 0.3]}}}}
search:
  metric: map  # map50, map75, loc_err, clf_err or det_err
  epochs: 14  # the most that one trial gets; poor trials stop much sooner
{epoch_size}  trials: 24  # the search ends with whichever of these comes first
  time: 30m
"""
_CPU = {"backbone": "resnet18.a1_in1k", "width": 64, "image_size": 320, "batch_size": 8}
_GPU = {"backbone": "resnet50.a1_in1k", "width": 256, "image_size": 640, "batch_size": 16}
_CPU_EPOCH, _GPU_EPOCH = 500, 10_000
_LEGIBLE = 12
"""The side in pixels from which boxes are found well."""


def defaults(spec: Spec, has_gpu: bool) -> dict[str, Any]:
    assert isinstance(spec.data, DetectionData)
    return _fitting(spec.data, has_gpu)


def _fitting(data: DetectionData, has_gpu: bool) -> dict[str, Any]:
    return (_GPU if has_gpu else _CPU) | ({} if data.path else {"image_size": SAMPLE_SIDE})


def scaffold(data: DetectionData, written_path: str | None, has_gpu: bool) -> str:
    chosen = _fitting(data, has_gpu)
    dataset = open_dataset(data, stored_side(chosen["image_size"]), 0, cache_folder())
    announce(dataset)
    size, small = _fitted_size(dataset, chosen["image_size"])
    train, has_test = len(dataset.splits["train"]), bool(len(dataset.splits["test"]))
    return _TEMPLATE.format(
        facts=as_comments(describe(dataset), ["Images", "Classes", "Boxes", "Sizes"]),
        data=data_section(data, written_path, has_test, "folder  # or a path pattern,"),
        **chosen | {"image_size": size},
        why_size=f"a tenth of the boxes are then under {small:.0f} pixels",
        epoch_size=epoch_size_line(train, _GPU_EPOCH if has_gpu else _CPU_EPOCH),
    )


def _fitted_size(dataset: Dataset, usual: int) -> tuple[int, float]:
    """Up to twice `usual` where boxes are small, and the side that its small boxes then have."""
    longer = dataset.store.original_shapes().max(axis=1)[dataset.boxes.rows]
    small = np.percentile(np.sqrt(dataset.boxes.sides().prod(axis=1)) / longer, 10)
    wanted = max(min(usual, np.median(longer)), min(2 * usual, _LEGIBLE / small))
    size = max(32, round(wanted / 32) * 32)
    return size, small * size
