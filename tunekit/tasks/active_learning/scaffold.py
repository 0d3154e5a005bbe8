"""Defaults that fit the machine and the data, and a commented active-learning spec."""

from pathlib import Path
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side, usual_side
from tunekit.errors import UserError
from tunekit.spec.model import Spec
from tunekit.tasks.active_learning.preparation import open_data
from tunekit.tasks.active_learning.settings import ActiveData
from tunekit.tasks.base.settings import BACKBONE_KEYS
from tunekit.tasks.base.template import as_comments, data_section
from tunekit.tasks.classification.data import data_path, read_listing
from tunekit.tasks.segmentation.scaffold import fitting as fitting_a_segmenter

_TEMPLATE = """\
{facts}
task: active_learning
data:
{data}
  first_labels: {first_labels}  # drawn at random, and the same for all trials
  label_budget: {label_budget}  # with the first ones
space:  # What shapes a campaign. A scalar is a constant, and the defaults make trial 0.
  heuristic:
    choice:
      typicality: {{}}
      margin: &drawn  # the highest scores, or a draw in which they are likelier
        sampling: {{choice: [top, power]}}
      bald: *drawn
      entropy: *drawn
      coreset: {{}}
  round_size: {{choice: [{round_size}, {twice}]}}  # the labels between two trainings
  dropout: {{uniform: [0.1, 0.6], default: 0.3}}  # for training, and for the passes
  passes: 20  # of Monte Carlo dropout
  pool_size: 4000  # a round scores a sample of this many; null scores all
{model}
  lr: {{loguniform: [1e-3, 2e-2], default: {lr}}}  # `tunekit lr-find` suggests a range
search:
  metric: label_auc  # the area under the curve of validation accuracy against labels
  epochs: {steps}  # equal shares of the budget, after each of which trials are compared
  trials: 32  # the search ends with whichever of these comes first
  time: 30m
"""
_REMARKS = {
    "backbone": "any timm model; `checkpoint: FILE` loads an encoder of your own",
    "freeze": "a frozen trunk runs once for all rounds and trials",
    "round_epochs": "each round trains this long, from the first weights",
    "min_batches": "in an epoch, however few the labels",
}
_BUDGET_KEYS = ("first_labels", "label_budget")
_SMALL_IMAGE, _LEAST_SIDE = 48, 16
_PHOTOS = {False: (128, "resnet18.a1_in1k"), True: (224, "resnet50.a1_in1k")}
_SEGMENTED_SIDE = {False: 192, True: 512}
"""Each by whether there is a GPU."""


def defaults(spec: Spec, has_gpu: bool) -> dict[str, Any]:
    """What a spec says of its model is not undone by those that would suit another."""
    assert isinstance(spec.data, ActiveData)
    given = spec.document.data.get("space") or {}
    models = spec.space.extremes("model") if "model" in given else []
    if not models and given.keys() & {*BACKBONE_KEYS, "freeze"}:
        models = ["timm"]
    chosen = _fitting(spec.data, has_gpu, models)
    if spec.data.task == "classification" and spec.space.extremes("freeze") == ["all"]:
        chosen.pop("augment", None)  # With it, the trunk would run on every step.
    if "loss" in given:
        chosen.pop("label_smoothing", None)
    if "trunk_lr" in given or spec.space.extremes("reset") == ["head"]:
        chosen.pop("freeze", None)
    if models and all(model == "cnn" or ":" in model for model in models):
        chosen = {key: value for key, value in chosen.items() if key not in ("backbone", "width")}
    return chosen


def _fitting(data: ActiveData, has_gpu: bool, models: list[str]) -> dict[str, Any]:
    """`models` are those that a spec asks for."""
    if data.task == "segmentation":
        chosen = fitting_a_segmenter(data, has_gpu)
        size = min(chosen.get("image_size", _LEAST_SIDE), _SEGMENTED_SIDE[has_gpu])
        trunk = {key: chosen[key] for key in chosen.keys() & {"backbone", "width"}}
        schedule = {"batch_size": 8, "lr": 2e-3, "round_epochs": 5, "min_batches": 8}
        return {"model": "fpn", **trunk, "image_size": size, "augment": "light", **schedule}
    try:
        usual = usual_side(read_listing(data_path(data, cache_folder()), data, unlabelled=True))
    except UserError as error:
        hint = ". For images with masks, add data.task=segmentation"
        raise UserError(f"{error}{hint if Path(data.path or '').is_dir() else ''}") from None
    most, backbone = _PHOTOS[has_gpu]
    training = {"lr": 5e-3, "label_smoothing": 0.1, "round_epochs": 10}
    size = min(most, max(_LEAST_SIDE, usual))
    if usual >= _SMALL_IMAGE and models in ([], ["timm"]):
        trunk = {"model": "timm", "backbone": backbone, "freeze": "all", "image_size": size}
        return trunk | training | {"min_batches": 8}
    # ImageNet's late features say little about tiny images.
    model = {"model": models[0] if models == ["timm"] else "cnn", "image_size": size}
    return model | training | {"min_batches": 20, "augment": "affine"}


def scaffold(data: ActiveData, written_path: str | None, has_gpu: bool) -> str:
    chosen = _fitting(data, has_gpu, [])
    opened, lr = open_data(data, stored_side(chosen["image_size"]), 0), chosen.pop("lr")
    budget = min(data.label_budget, len(opened.splits["train"]))
    first = min(data.first_labels, max(2, budget // 2))
    steps = max(1, min(9, budget - first))
    others = data.model_copy(update={key: getattr(ActiveData(), key) for key in _BUDGET_KEYS})
    lines = [
        f"  {key}: {value}  # {_REMARKS[key]}" if key in _REMARKS else f"  {key}: {value}"
        for key, value in chosen.items()
    ]
    return _TEMPLATE.format(
        facts=as_comments(opened.describe(), ["Images", "Classes", "Sizes"]),
        data=data_section(others, written_path, True, "folder  # or a path pattern,"),
        first_labels=first,
        label_budget=budget,
        round_size=(round_size := max(1, round((budget - first) / steps / 2))),
        twice=2 * round_size,
        model="\n".join(lines),
        lr=lr,
        steps=steps,
    )
