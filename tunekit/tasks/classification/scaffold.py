"""A commented classification spec, fitted to the data and to this machine."""

from dataclasses import dataclass

from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side, usual_side
from tunekit.tasks.base.template import as_comments, data_section, epoch_size_line
from tunekit.tasks.classification.data import data_path, open_dataset, read_listing
from tunekit.tasks.classification.description import (
    IMBALANCED,
    announce,
    class_counts,
    describe,
)
from tunekit.tasks.classification.settings import ClassificationData

_TEMPLATE = """\
{facts}
task: classification
data:
{data}
space:  # What shapes the model. A scalar is a constant, and the defaults make trial 0.
  backbone: resnet18.a1_in1k  # any timm model; `checkpoint: FILE` loads an encoder of your own
  image_size: {size}  # {why_size}
  freeze: {{choice: {freeze}}}  # up to and including this module
  augment: {augment}
  balanced: {balanced}
  batch_size: {{choice: {batch_sizes}}}
  lr: {{loguniform: [2e-4, 3e-2], default: {lr}}}  # `tunekit lr-find` suggests a range
  warmup_epochs: {{uniform: [0, 1]}}
  dropout: {{uniform: [0, 0.5]}}
  label_smoothing: {{uniform: [0, 0.2]}}
  optimizer:  # a choice over a mapping is a branch, with settings of its own
    choice:
      adamw: {{weight_decay: {{loguniform: [1e-4, 0.3]}}}}
search:
  metric: {metric}  # acc1, acc5, macro_f1 or val_loss
  epochs: 9  # the most that one trial gets; poor trials stop after 1 or 3
{epoch_size}  trials: 32  # the search ends with whichever of these comes first
  time: 10m
"""
_SMALL_IMAGE = 48


@dataclass(frozen=True)
class _Machine:
    image_size: int
    epoch_size: int


_CPU, _GPU = _Machine(128, 5_000), _Machine(224, 100_000)


def scaffold(data: ClassificationData, written_path: str | None, has_gpu: bool) -> str:
    machine, cache = _GPU if has_gpu else _CPU, cache_folder()
    usual = usual_side(read_listing(data_path(data, cache), data))
    size = min(machine.image_size, max(32, round(usual / 32) * 32))
    dataset = open_dataset(data, stored_side(size), 0, cache)  # The search will find this store.
    announce(dataset)
    counts, train = class_counts(dataset), len(dataset.splits["train"])
    small, uneven = usual < _SMALL_IMAGE, counts.max() >= IMBALANCED * counts.min()
    has_test = bool(len(dataset.splits["test"]))
    return _TEMPLATE.format(
        facts=as_comments(describe(dataset), ["Images", "Classes", "Sizes"]),
        data=data_section(data, written_path, has_test, "patient  # a column or path pattern"),
        size=size,
        why_size=f"the images' own, up to {machine.image_size} on a {'GPU' if has_gpu else 'CPU'}",
        # ImageNet's late features say little about tiny images.
        freeze="[none, layer1]" if small else "[all, layer3, none], default: all",
        lr="1e-3" if small else "3e-3",
        augment="{choice: [none, light, medium]}  # these also mirror images"
        if has_gpu and not small
        else "none  # light, medium and strong mirror images, and run a frozen trunk live",
        balanced="{choice: [false, true]}  # the classes are uneven"
        if uneven
        else "false  # true draws every class equally often",
        batch_sizes=[8, 16] if train < 500 else [32, 64],
        metric="macro_f1" if uneven else "acc1",
        epoch_size=epoch_size_line(train, machine.epoch_size),
    )
