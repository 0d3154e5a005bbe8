"""Settings that are sound alone, but that no campaign of a spec could use."""

from typing import get_args

from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.active_learning.settings import DISAGREEMENTS, ActiveData, ActiveParams, Score
from tunekit.tasks.base.settings import (
    Conflicts,
    common_conflicts,
    idle_trunk_settings,
    unknown_terms,
)
from tunekit.tasks.classification.settings import ClassificationData, idle_for_models
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.training.settings import TrainingSettings, loop_conflicts, unused

_ONLY_FOR = {
    "classification": {
        "space": ["head", "label_smoothing", "balanced"],
        "data": ClassificationData.model_fields.keys() - SegmentationData.model_fields.keys(),
        "values": ["timm", "cnn", "affine", "batch_bald", "acc1", "macro_f1"],
    },
    "segmentation": {
        "space": ["width", "flip", "reduce"],
        "data": SegmentationData.model_fields.keys() - ClassificationData.model_fields.keys(),
        "values": ["fpn", "unet", "deeplabv3plus", "dice", "focal", "miou"],
    },
}


def conflicts(spec: Spec) -> Conflicts:
    """Those that do not depend on the model, whose default the data decides."""
    space, data = spec.space, spec.data
    assert isinstance(data, ActiveData)
    yield from _of_the_budget(spec, data)
    yield from _of_the_other_task(spec, data)
    yield from _of_the_heuristics(space)
    yield from loop_conflicts(space, max(space.extremes("round_epochs")), "space.round_epochs")
    yield from common_conflicts(space, data)
    if not space.parts("loss"):
        yield from unknown_terms(space, "+".join(space.extremes("loss")).split("+"))
    assert isinstance(spec.training, TrainingSettings)
    idle = {"eval_every", "eval_untrained", "loader_workers"}
    for key in spec.training.model_dump(include=idle, exclude_defaults=True):
        yield ("training", key), "no trial could use it: it is not for a labelling campaign"
    if spec.search.epoch_size:
        yield ("search", "epoch_size"), "the labels and space.min_batches size a round's epochs"


def model_conflicts(space: Group, data: ActiveData) -> Conflicts:
    """`space` has the defaults that fit the data."""
    reasons = idle_for_models(space, ["head", "width", "trunk_lr"]) | idle_trunk_settings(space)
    if data.task == "classification" and space.extremes("freeze") == ["all"]:
        reasons["reset"] = "the head is all that trains"
    if "cross_entropy" not in space.extremes("loss"):
        reasons["label_smoothing"] = "every trial has its own loss"
    yield from unused(space, ActiveParams, reasons)


def _of_the_budget(spec: Spec, data: ActiveData) -> Conflicts:
    added, steps = data.label_budget - data.first_labels, spec.search.epochs
    if added <= 0:
        yield ("data", "label_budget"), f"should be more than first_labels, {data.first_labels}"
    elif added < steps:
        yield ("search", "epochs"), f"{steps} steps cannot share the {added} labels to be picked"
    sample, round_size = spec.space.extremes("pool_size"), min(spec.space.extremes("round_size"))
    if None not in sample and max(sample) <= round_size:
        yield ("space", "pool_size"), f"leaves no choice to a round of {round_size} labels"


def _of_the_other_task(spec: Spec, data: ActiveData) -> Conflicts:
    other = next(task for task in _ONLY_FOR if task != data.task)
    only, reason = _ONLY_FOR[other], f"is for data.task={other}"
    yield from unused(spec.space, ActiveParams, dict.fromkeys(only["space"], f"it {reason}"))
    for key in data.model_dump(include=set(only["data"]), exclude_defaults=True):
        yield ("data", key), f"no trial could use it: it {reason}"
    for key in ["model", "augment", "heuristic", "loss"]:
        if key in (spec.document.data.get("space") or {}):
            for value in "+".join(spec.space.extremes(key)).split("+"):
                if value in only["values"]:
                    yield ("space", key), f"{value} {reason}"
    if spec.goal.metric in only["values"]:
        yield ("search", "metric"), f"{spec.goal.metric} {reason}"


def _of_the_heuristics(space: Group) -> Conflicts:
    names = space.extremes("heuristic")
    unscored = not set(names) & set(get_args(Score)) and "no heuristic scores each item alone"
    averages = True in space.extremes("average_passes")
    single = set(names) <= {"coreset", "random"} and not averages and "no heuristic makes passes"
    reasons = {"passes": single, "reduce": "typicality" not in names and unscored}
    reasons["pool_size"] = names == ["random"] and "random labelling looks at no item"
    yield from unused(space, ActiveParams, reasons)
    rates = space.extremes("dropout")
    if None not in rates and max(rates) == 0:
        for name in filter(DISAGREEMENTS.__contains__, names):
            yield ("space", "dropout"), f"{name} would be 0 for every item; give a rate above 0"
