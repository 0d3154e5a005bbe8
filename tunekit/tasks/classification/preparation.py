"""Check the data and the models of a classification spec, and build the store."""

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
from tunekit.tasks.classification.data import open_dataset
from tunekit.tasks.classification.description import announce, describe
from tunekit.tasks.classification.settings import (
    ClassificationData,
    ClassificationParams,
    TrialSettings,
)
from tunekit.tasks.preparing import check_own_models, on_the_loop
from tunekit.tasks.user_code import check_parts

logger = logging.getLogger(__name__)

_TRAINER = Reference("tunekit.tasks.classification.trainer", "ClassificationTrainer")


def prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.data, ClassificationData)
    side, dataset = stored_side(max(spec.space.extremes("image_size"))), None
    if "files" in spec.space.extremes("dataset"):
        if spec.data.path is None:
            logger.info("No data was given, so this runs on a built-in sample of digits")
        dataset = open_dataset(spec.data, side, spec.search.seed, cache_folder())
        announce(dataset)
        if spec.goal.metric == "acc5" and len(dataset.classes) <= 5:
            _object_to_acc5(spec)
    check_models(spec, dataset.classes if dataset else None)
    return replace(
        on_the_loop(spec, _TRAINER, TrialSettings, side, dataset.publish() if dataset else None),
        data_bytes=dataset.store.table.nbytes if dataset else 0,
        stores=(dataset.store.entry,)
        if dataset and len(spec.space.extremes("dataset")) == 1
        else (),
        membership=Membership.of(dataset.store.digests(), dataset.splits) if dataset else None,
        describe=partial(describe, dataset) if dataset else dict,
        cost_class=_cost_class,
    )


def check_models(spec: Spec, classes: list[str] | None) -> None:
    """Raises `SpecError`. One's own data tells its `classes` only in a trial."""
    check_parts(spec)
    if "timm" in spec.space.extremes("model"):
        _check_backbones(spec)
    if "cnn" in spec.space.extremes("model"):
        _check_cnn(spec)
    spec.document.raise_problems()
    if spec.space.parts("model") and classes:
        size = spec.space.baseline()["image_size"]
        check_own_models(spec, num_classes=len(classes), image_size=size)
        spec.document.raise_problems()


def _check_cnn(spec: Spec) -> None:
    from tunekit.models.checks import freeze_problems
    from tunekit.models.freezing import find_module
    from tunekit.tasks.classification.model import build_cnn

    find = partial(find_module, build_cnn(1, 8)[0])
    for key, message in freeze_problems("cnn", spec.space.extremes("freeze"), find):
        spec.document.complain(("space", key), message)


def _check_backbones(spec: Spec) -> None:
    # Imported here, so that mistakes in the data need not wait for torch.
    from tunekit.models.checks import backbone_configs, backbone_problems
    from tunekit.tasks.classification.assembly import freezing_problems

    for recipe in backbone_configs(spec.space):
        use = partial(freezing_problems, recipe, spec.space.extremes("freeze"))
        for key, message in backbone_problems(recipe, spec.search.seed, use):
            spec.document.complain(("space", key), message)


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = ClassificationParams.model_validate(params)
    sizes = round(chosen.image_size / 16), chosen.batch_size.bit_length() // 2
    model = repr(chosen.model), chosen.backbone, chosen.freeze
    return *model, *sizes, chosen.varies_images(), chosen.dataset.name


def _object_to_acc5(spec: Spec) -> None:
    """On five classes or fewer. A search is refused if it has nothing else to rank trials by."""
    if spec.goal.metrics == ["acc5"] and spec.space != spec.space.at_defaults():
        message = "no setting can change acc5, which is 1 with five classes or fewer; take acc1"
        spec.document.complain(("search", "metric"), message)
    else:
        logger.warning("With five classes or fewer, acc5 is 1 for every trial")
