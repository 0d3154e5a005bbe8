"""Check the data and the models of a classification spec, and build the store."""

import logging
from itertools import product

from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.classification.dataset import Dataset, open_dataset
from tunekit.tasks.classification.settings import ClassificationData, TrialSettings
from tunekit.tasks.task import Prepared
from tunekit.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


def prepare(spec: Spec) -> Prepared:
    assert isinstance(spec.data, ClassificationData)
    assert isinstance(spec.training, TrainingSettings)
    if spec.data.val_fraction + spec.data.test_fraction >= 1:
        message = "together with val_fraction, it leaves nothing to train on"
        spec.document.complain(("data", "test_fraction"), message)
    spec.document.raise_problems()
    if spec.data.path is None:
        logger.info("No data was given, so this runs on a built-in sample of handwritten digits")

    side = stored_side(max(spec.space.extremes("image_size")))
    dataset = open_dataset(spec.data, side, spec.search.seed, cache_folder())
    _describe(dataset, spec)
    _check_models(spec)
    settings = TrialSettings(
        data=spec.data,
        training=spec.training,
        side=side,
        split_seed=spec.search.seed,
        epoch_size=spec.search.epoch_size,
        fingerprint=dataset.fingerprint(),
    )
    return Prepared(
        trainer=Reference("tunekit.tasks.classification.trainer", "ClassificationTrainer"),
        epochs=spec.search.epochs,
        pausable=True,
        delivers=True,
        fingerprint=settings.fingerprint,
        settings=settings.model_dump(),
    )


def _describe(dataset: Dataset, spec: Spec) -> None:
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in dataset.splits.items() if len(rows))
    logger.info("%s images in %d classes: %s", sizes, len(dataset.classes), some(dataset.classes))
    if count := len(dataset.unreadable):
        names = some(dataset.unreadable, shown=20)
        logger.warning("Skipped %d unreadable image%s: %s", count, "s" * (count > 1), names)
    for note in dataset.notes:
        logger.warning("%s", note)
    if spec.goal.metric == "acc5" and len(dataset.classes) <= 5:
        logger.warning("With five classes or fewer, acc5 is 1 for every trial")


def _check_models(spec: Spec) -> None:
    from tunekit.training.checks import (
        backbone_problems,
    )  # Mistakes in data need not wait for torch.

    names, weights, sizes, cuts = map(
        spec.space.extremes, ["backbone", "pretrained", "image_size", "freeze"]
    )
    for name, pretrained, size in product(names, weights, sizes):
        for key, message in backbone_problems(name, pretrained, size, cuts):
            spec.document.complain(("space", key), message)
    spec.document.raise_problems()
