"""Train on the labels so far, pick the next batch, and write it out."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.data.store import stored_side
from tunekit.errors import TunekitError, UserError
from tunekit.models.introspection import UnsupportedModel
from tunekit.spec.model import Spec
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.picking import Picker, Picks, sample
from tunekit.tasks.active_learning.pools import ClassificationPool
from tunekit.tasks.active_learning.query import Item, QueryResult, history
from tunekit.tasks.active_learning.query.reading import PartlyLabelled, read_partly_labelled
from tunekit.tasks.active_learning.query.writing import write_batch
from tunekit.tasks.active_learning.settings import ActiveData, ActiveParams, Coverage, TrialSettings
from tunekit.tasks.classification.preparation import check_models
from tunekit.tasks.user_code import as_in_a_trial, import_folders
from tunekit.training.hardware import Hardware

logger = logging.getLogger(__name__)


def ask(spec: Spec, count: int, folder: Path, has_gpu: bool) -> QueryResult:
    """`spec` holds one configuration, and `folder` the earlier batches."""
    assert isinstance(spec.data, ActiveData) and spec.data.path
    params, path = ActiveParams.model_validate(spec.space.baseline()), Path(spec.data.path)
    earlier = history.History(folder)
    found = read_partly_labelled(path, spec.data, stored_side(params.image_size), earlier)
    found.dataset.warn()
    if not len(found.candidates):
        hint = (
            ". Those without a label belong in a folder called unlabelled, or have an empty label "
            "in the CSV"
        )
        raise UserError(f"{path} has no image left to ask for{hint if earlier.is_empty else ''}")
    if earlier.is_empty:
        logger.info("%s has no earlier batch, so this starts a new series", folder)
    classes = list(filter(None, found.dataset.classes))
    check_models(spec, classes)
    left = max(0, len(found.candidates) - count)
    found = _with_a_sample(found, params.pool_size, count, spec.search.seed)
    with as_in_a_trial(spec):
        try:
            learner = _learner(spec, params, found, has_gpu)
            heuristic, picks = _pick(learner, found, count, spec.search.seed)
        except (FloatingPointError, UnsupportedModel) as error:
            raise TunekitError(str(error)) from error
        items = _items(learner, found, picks)
    root = Path(os.path.commonpath([path.parent, *(item.file for item in items)]))
    root = root if path.is_dir() else root.parent
    files = write_batch(earlier.next_batch, items, classes, root)
    return QueryResult(
        items, heuristic, classes, len(found.labelled), left, **files, document_root=root
    )


def _with_a_sample(
    found: PartlyLabelled, size: int | None, count: int, seed: int
) -> PartlyLabelled:
    """A frozen trunk runs on the whole train split, so what is not looked at has to leave it."""
    rng = np.random.default_rng([seed, len(found.candidates)])
    candidates, splits = sample(found.candidates, size, count, rng), found.dataset.splits
    train = np.setdiff1d(splits["train"], np.setdiff1d(found.candidates, candidates))
    dataset = replace(found.dataset, splits=splits | {"train": train})
    return replace(found, dataset=dataset, candidates=candidates)


def _learner(spec: Spec, params: ActiveParams, found: PartlyLabelled, has_gpu: bool) -> Learner:
    given = {"training": spec.training, "import_folders": import_folders(spec), "data": spec.data}
    settings = TrialSettings.model_validate(given)
    context = Context(
        seed=spec.search.seed, cache=cache_folder(), device_type="cuda" if has_gpu else "cpu"
    )
    logger.info("Running the model on %s images", f"{len(found.dataset.splits['train']):,}")
    hardware = Hardware(context.device, settings.training)
    pool = ClassificationPool(found.dataset, params, settings, hardware, context)
    return Learner(pool, params, settings, hardware, context)


def _pick(learner: Learner, found: PartlyLabelled, count: int, seed: int) -> tuple[str, Picks]:
    picker = Picker(learner.predictor, learner.params, found.labelled, seed)
    if len(classes := found.dataset.classes) < 2:
        logger.info("Fewer than two classes have labels, so this batch is of typical images")
        return "typicality", picker.cover(found.candidates, Coverage(), count, trained=False)
    logger.info("Training on %s labels in %d classes", f"{len(found.labelled):,}", len(classes))
    learner.fit(np.random.default_rng(seed).permutation(found.labelled))
    return learner.params.heuristic.name, picker.pick(found.candidates, count)


def _items(learner: Learner, found: PartlyLabelled, picks: Picks) -> list[Item]:
    classes, rows = found.dataset.classes, np.sort(picks.rows)
    said: dict[int, tuple[str, float]] = {}
    if len(classes) > 1:
        confidences, codes = learner.predictor.probabilities(rows, seed=0).mean(0).max(1)
        said = {
            row: (classes[code], float(c))
            for row, code, c in zip(rows, codes, confidences, strict=True)
        }
    scores: Sequence[float | None] = picks.scores or [None] * len(rows)
    return [
        Item(found.names[row], _absolute(found.files[row]), score, *said.get(row, (None, None)))
        for row, score in zip(picks.rows, scores, strict=True)
    ]


def _absolute(file: str) -> Path:
    return Path(os.path.normpath(file))  # Resolving would follow links out of the data's folder.
