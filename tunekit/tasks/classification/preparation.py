"""Check the data and the models of a classification spec, and build the store."""

import logging
from functools import partial
from itertools import product
from typing import Any

from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.classification.dataset import open_dataset
from tunekit.tasks.classification.description import announce, describe
from tunekit.tasks.classification.settings import ClassificationData, TrialSettings
from tunekit.tasks.importing import check_parts, shared_settings
from tunekit.tasks.task import Prepared

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.classification.trainer", "ClassificationTrainer")
_RECIPE = ["backbone", "pretrained", "checkpoint", "checkpoint_prefix", "image_size"]


def prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.data, ClassificationData)
    side, dataset = stored_side(max(spec.space.extremes("image_size"))), None
    if "files" in spec.space.extremes("dataset"):
        if spec.data.path is None:
            logger.info("No data was given, so this runs on a built-in sample of digits")
        dataset = open_dataset(spec.data, side, spec.search.seed, cache_folder())
        announce(dataset)
        if spec.goal.metric == "acc5" and len(dataset.classes) <= 5:
            logger.warning("With five classes or fewer, acc5 is 1 for every trial")
    check_parts(spec)
    if "timm" in spec.space.extremes("model"):
        _check_backbones(spec)
    spec.document.raise_problems()

    handle = dataset.publish() if dataset else None
    own = {"data": spec.data, "side": side, "split_seed": spec.search.seed, "handle": handle}
    return Prepared(
        trainer=_TRAINER,
        epochs=spec.search.epochs,
        pausable=True,
        delivers=True,
        illustrates=True,
        fingerprint=handle.fingerprint if handle else None,
        settings=TrialSettings.model_validate(shared_settings(spec) | own).model_dump(),
        data_bytes=dataset.store.table.nbytes if dataset else 0,
        describe=partial(describe, dataset) if dataset else dict,
        cost_class=_cost_class,
    )


def _check_backbones(spec: Spec) -> None:
    # Imported here, so that mistakes in the data need not wait for torch.
    from tunekit.training.backbones import Recipe
    from tunekit.training.checks import backbone_problems

    cuts = spec.space.extremes("freeze")
    for values in product(*map(spec.space.extremes, _RECIPE)):
        for key, message in backbone_problems(Recipe(*values), cuts, spec.search.seed):
            spec.document.complain(("space", key), message)


def _cost_class(params: dict[str, Any]) -> Any:
    varies = params["augment"] != "none" or params["mixup"] or params["cutmix"]
    parts = [params[key]["name"] for key in ("model", "dataset", "transform")]
    size = round(params["image_size"] / 16)
    return params["backbone"], params["freeze"], size, bool(varies), *parts
