"""Check the data and the models of a detection spec, and build the store."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.membership import Membership
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.dense.settings import longest_side
from tunekit.tasks.detection.data import open_dataset
from tunekit.tasks.detection.description import announce, describe
from tunekit.tasks.detection.settings import (
    DetectionData,
    DetectionParams,
    TrialSettings,
    is_on_timm,
)
from tunekit.tasks.preparing import check_own_models, on_the_loop
from tunekit.tasks.user_code import check_parts

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.detection.trainer", "DetectionTrainer")


def prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.data, DetectionData)
    if spec.data.path is None:
        logger.info("No data was given, so this runs on a built-in sample of generated shapes")
    side = stored_side(longest_side(spec.space))
    dataset = open_dataset(spec.data, side, spec.search.seed, cache_folder())
    announce(dataset)
    check_parts(spec, transform=2)
    _check_built_in_models(spec)
    spec.document.raise_problems()
    size = spec.space.baseline()["image_size"]
    check_own_models(spec, num_classes=len(dataset.classes) + 1, image_size=size)
    spec.document.raise_problems()
    return replace(
        on_the_loop(spec, _TRAINER, TrialSettings, side, dataset.publish()),
        data_bytes=dataset.store.table.nbytes,
        stores=(dataset.store.entry,),
        membership=Membership.of(dataset.store.digests(), dataset.splits),
        describe=partial(describe, dataset),
        cost_class=_cost_class,
    )


def _check_built_in_models(spec: Spec) -> None:
    # Imported here, so that mistakes in the data need not wait for timm.
    from tunekit.tasks.dense.checks import check_trunks
    from tunekit.tasks.detection.assembly import coco_problems

    models = [name for name in spec.space.extremes("model") if ":" not in name]
    if any(map(is_on_timm, models)):
        check_trunks(spec)
    for name in models:
        for key, message in () if is_on_timm(name) else coco_problems(name, spec.space):
            spec.document.complain(("space", key), message)


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = DetectionParams.model_validate(params)
    return repr(chosen.model), *chosen.cost_class()
