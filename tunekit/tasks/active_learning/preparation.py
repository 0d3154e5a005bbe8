"""Check the data and the models of an active-learning spec, and build the stores."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.membership import Membership
from tunekit.data.splits import Codes, Splits
from tunekit.data.store import ImageStore, stored_side
from tunekit.errors import UserError
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.active_learning.settings import (
    RANDOM_RUNS,
    ActiveData,
    ActiveParams,
    TrialSettings,
    model_conflicts,
)
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.classification import data as images
from tunekit.tasks.classification import description as of_images
from tunekit.tasks.classification.preparation import check_models as check_classifiers
from tunekit.tasks.preparing import on_the_loop
from tunekit.tasks.segmentation import data as pairs
from tunekit.tasks.segmentation import description as of_pairs
from tunekit.tasks.segmentation.preparation import check_models as check_segmenters

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.active_learning.trainer", "ActiveLearningTrainer")


@dataclass(frozen=True)
class Opened:
    """The data of either task."""

    splits: Splits
    digests: Codes
    bytes: int
    stores: tuple[Path, ...]
    publish: Callable[[], DatasetKey]
    describe: Callable[[], dict[str, str]]
    check_models: Callable[[Spec], None]


def prepare(spec: Spec) -> Prepared:
    data = spec.data
    assert isinstance(data, ActiveData)
    for path, message in model_conflicts(spec.space, data):
        spec.document.complain(path, message)
    spec.document.raise_problems()
    if data.path is None:
        logger.info("No data was given, so this runs on the built-in sample for %s", data.task)
    side = stored_side(max(spec.space.extremes("image_size")))
    opened = open_data(data, side, spec.search.seed)
    if data.label_budget > (pool := len(opened.splits["train"])):
        message = f"{data.label_budget:,} is more than the {pool:,} images of the train split"
        spec.document.complain(("data", "label_budget"), message)
    opened.check_models(spec)
    campaign = f"from {data.first_labels:,} to {data.label_budget:,} labels of {pool:,}"
    return replace(
        on_the_loop(spec, _TRAINER, TrialSettings, side, opened.publish()),
        data_bytes=opened.bytes,
        stores=opened.stores,
        membership=Membership.of(opened.digests, opened.splits),
        describe=lambda: (
            opened.describe() | {"Campaign": f"{campaign}, in {spec.search.epochs} steps"}
        ),
        delivery_epochs=(1 + RANDOM_RUNS) * spec.search.epochs,
        cost_class=_cost_class,
    )


def open_data(data: ActiveData, side: int, seed: int) -> Opened:
    if data.task == "classification":
        plain = images.open_dataset(data, side, seed, cache_folder())
        of_images.announce(plain)
        describe = partial(of_images.describe, plain)
        check = partial(check_classifiers, classes=plain.classes)
        size, stores = plain.store.table.nbytes, (plain.store.entry,)
        return Opened(
            plain.splits, plain.store.digests(), size, stores, plain.publish, describe, check
        )
    masked = pairs.open_dataset(data, side, seed, cache_folder())
    if not isinstance(masked.store, ImageStore):
        raise UserError(f"{data.path} holds volumes, and active learning takes images")
    of_pairs.announce(masked)
    size = masked.store.table.nbytes + masked.masks.table.nbytes
    describe = partial(of_pairs.describe, masked, remedy="a loss with dice")
    check = partial(check_segmenters, dataset=masked)
    entries = masked.store.entry, masked.masks.entry
    return Opened(
        masked.splits, masked.store.digests(), size, entries, masked.publish, describe, check
    )


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = ActiveParams.model_validate(params)
    model = repr(chosen.model), chosen.backbone, chosen.freeze, round(chosen.image_size / 16)
    steps = chosen.round_epochs * chosen.min_batches * chosen.batch_size
    rounds = chosen.round_size.bit_length() if chosen.heuristic.name != "random" else None
    return *model, chosen.augment != "none", steps.bit_length(), rounds
