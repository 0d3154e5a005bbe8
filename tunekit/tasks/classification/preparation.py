"""Check the data and the models of a classification spec, and build the store."""

import logging
from collections.abc import Hashable
from functools import partial
from typing import Any

from tunekit.data.cache import cache_folder, digest, file_digest
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.spec.settings import Part
from tunekit.tasks.classification.dataset import open_dataset
from tunekit.tasks.classification.description import announce, describe
from tunekit.tasks.classification.settings import (
    ClassificationData,
    ClassificationParams,
    Handle,
    TrialSettings,
)
from tunekit.tasks.importing import as_in_a_trial, check_parts, import_folders, shared_settings
from tunekit.tasks.task import Prepared
from tunekit.training.parts import Parts, short_name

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
            logger.warning("With five classes or fewer, acc5 is 1 for every trial")
    check_parts(spec)
    if "timm" in spec.space.extremes("model"):
        _check_backbones(spec)
    spec.document.raise_problems()
    if spec.space.parts("model") and dataset:  # One's own data tells its classes only in a trial.
        _check_own_models(spec, len(dataset.classes))
        spec.document.raise_problems()

    handle = dataset.publish() if dataset else None
    own = {"data": spec.data, "side": side, "split_seed": spec.search.seed, "handle": handle}
    return Prepared(
        trainer=_TRAINER,
        epochs=spec.search.epochs,
        pausable=True,
        delivers=True,
        illustrates=True,
        fingerprint=_fingerprint(spec, handle),
        settings=TrialSettings.model_validate(shared_settings(spec) | own).model_dump(),
        data_bytes=dataset.store.table.nbytes if dataset else 0,
        describe=partial(describe, dataset) if dataset else dict,
        cost_class=_cost_class,
    )


def _check_backbones(spec: Spec) -> None:
    # Imported here, so that mistakes in the data need not wait for torch.
    from tunekit.training.checks import backbone_problems, recipes_in

    for recipe in recipes_in(spec.space):
        for key, message in backbone_problems(
            recipe, spec.space.extremes("freeze"), spec.search.seed
        ):
            spec.document.complain(("space", key), message)


def _check_own_models(spec: Spec, classes: int) -> None:
    from tunekit.training.checks import own_model_problems

    offered = {"num_classes": classes, "image_size": spec.space.baseline()["image_size"]}
    with as_in_a_trial(spec):
        for name, settings in spec.space.parts("model").items():
            part = Part(name=name, **settings.baseline())
            build = partial(Parts(import_folders(spec)).build, part, **offered)
            for key, message in own_model_problems(build, spec.space.extremes("freeze")):
                spec.document.complain(("space", key), f"{short_name(part)} {message}")


def _fingerprint(spec: Spec, handle: Handle | None) -> str | None:
    """Trials' checkpoints leave a frozen encoder out, so it must not change under them."""
    data = handle.fingerprint if handle else None
    encoders = [file_digest(file) for file in spec.space.extremes("checkpoint") if file]
    return digest([data or spec.data.path, *encoders]) if encoders else data


def _cost_class(params: dict[str, Any]) -> Hashable:
    chosen = ClassificationParams.model_validate(params)
    sizes = round(chosen.image_size / 16), chosen.batch_size.bit_length() // 2
    model = repr(chosen.model), chosen.backbone, chosen.freeze
    return *model, *sizes, chosen.varies_images(), chosen.dataset.name
