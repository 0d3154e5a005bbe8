"""Check the data and the models of a segmentation spec, and build the stores."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from tunekit.data.array_store import VolumeStore
from tunekit.data.cache import cache_folder
from tunekit.data.membership import Membership
from tunekit.data.store import stored_side
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.settings import BACKBONE_KEYS, Conflicts
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.dense.settings import longest_side
from tunekit.tasks.preparing import check_own_models, on_the_loop
from tunekit.tasks.segmentation.data import Dataset, open_dataset
from tunekit.tasks.segmentation.description import announce, describe
from tunekit.tasks.segmentation.settings import (
    SegmentationData,
    SegmentationParams,
    TrialSettings,
    is_on_timm,
)
from tunekit.tasks.user_code import check_parts
from tunekit.training.settings import unused

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.segmentation.trainer", "SegmentationTrainer")


def prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.data, SegmentationData)
    if spec.data.path is None:
        logger.info("No data was given, so this runs on a built-in sample of generated shapes")
    side = stored_side(longest_side(spec.space))
    dataset = open_dataset(spec.data, side, spec.search.seed, cache_folder())
    announce(dataset)
    for path, message in _conflicts_with_data(spec, dataset):
        spec.document.complain(path, message)
    check_models(spec, dataset)
    return replace(
        on_the_loop(spec, _TRAINER, TrialSettings, side, dataset.publish()),
        data_bytes=dataset.store.table.nbytes + dataset.masks.table.nbytes,
        stores=(dataset.store.entry, dataset.masks.entry),
        membership=Membership.of(dataset.store.digests(), dataset.splits),
        describe=partial(describe, dataset),
        cost_class=_cost_class,
    )


def _conflicts_with_data(spec: Spec, dataset: Dataset) -> Conflicts:
    space, models = spec.space, spec.space.extremes("model")
    if isinstance(dataset.store, VolumeStore):
        if flat := next(filter(is_on_timm, models), None):
            yield ("space", "model"), f"{flat} is for images; volumes take unet3d, or one's own"
        idle = [*BACKBONE_KEYS, "trunk_lr", "image_size", *["freeze"] * ("unet3d" in models)]
        yield from unused(space, SegmentationParams, dict.fromkeys(idle, "the data are volumes"))
    elif "unet3d" in models:
        yield ("space", "model"), "unet3d is for volumes; images take fpn, unet or deeplabv3plus"
    for name in space.baseline()["class_weights"].keys() - dataset.classes:
        yield (
            ("space", "class_weights", name),
            f"no such class{did_you_mean(name, dataset.classes)}",
        )
    if spec.goal.metric == "occupied_iou" and dataset.class_map.empty is None:
        yield ("search", "metric"), "occupied_iou needs data.empty_class"


def check_models(spec: Spec, dataset: Dataset) -> None:
    """Raises `SpecError`."""
    check_parts(spec, transform=2, metric=1)
    spec.document.raise_problems()
    # Imported here, so that mistakes in the data need not wait for timm.
    from tunekit.tasks.dense.checks import check_trunks
    from tunekit.tasks.segmentation.assembly import offered_to_models

    if any(map(is_on_timm, spec.space.extremes("model"))):
        check_trunks(spec)
    check_own_models(spec, **offered_to_models(dataset, spec.space.baseline()["image_size"]))
    spec.document.raise_problems()


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = SegmentationParams.model_validate(params)
    return repr(chosen.model), round(chosen.crop_size / 32), *chosen.cost_class()
