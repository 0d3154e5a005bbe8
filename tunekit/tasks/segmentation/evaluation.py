"""`evaluate` for a segmenter."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tunekit.data.array_store import VolumeStore
from tunekit.data.files import comparable
from tunekit.errors import UserError
from tunekit.tasks.base.evaluation import UNKNOWN, EvaluateRequest, Evaluation, Match, stored_items
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.tasks.segmentation.data import Dataset, open_dataset, read_dataset
from tunekit.tasks.segmentation.inference import Predictor
from tunekit.tasks.segmentation.metrics import MetricAccumulator, scores
from tunekit.tasks.segmentation.model import strips
from tunekit.tasks.segmentation.settings import SegmentationData

logger = logging.getLogger(__name__)

_BATCHES_AT_ONCE = 2


def evaluate(predictor: Predictor, exam: EvaluateRequest[SegmentationData]) -> Evaluation:
    config, classes = exam.config, predictor.model.classes
    legend = ClassMap(dict(zip(classes, config["values"], strict=True)), config["empty"], "")
    dataset, rows = exam.open(open_dataset, partial(_read, legend))
    _require_same_kind(predictor, dataset, rows[0])
    match = Match.of(dataset.classes, dataset.class_counts(rows), classes)
    codes = np.full(VOID + 1, VOID, np.uint8)
    codes[: len(match.codes)] = np.where(match.codes == UNKNOWN, VOID, match.codes)
    tally = MetricAccumulator(len(classes), predictor.device)
    at_once = _BATCHES_AT_ONCE * config["batch_size"] if predictor.takes_images else 1
    with predictor.computing():
        for chunk, items in stored_items(dataset.store, rows, predictor.item, at_once):
            for places in predictor.batches(items):
                found = predictor.logits([items[place] for place in places])
                for row, logits in zip(chunk[places].tolist(), found, strict=True):
                    mask = torch.from_numpy(codes.take(dataset.mask(row))).to(predictor.device)
                    for part, strip in strips(logits, mask.shape):
                        tally.add(strip, mask[part])
    confusion = tally.confusion()
    metrics = scores(confusion, legend) | {"loss": tally.loss()}
    metrics |= exam.own_metrics(torch.from_numpy(confusion), num_classes=len(classes))
    return match.marks(metrics, len(rows), dataset.unreadable, dataset.store.digests()[rows])


def _read(legend: ClassMap, data: SegmentationData, side: int, cache: Path) -> Dataset:
    """Masks whose values have no names that the winner knows are read as its own were."""
    dataset = None
    if data.classes is None:
        with suppress(UserError):
            dataset = read_dataset(data, side, cache)[0]
        if not (dataset and _has_known_names(dataset.class_map, legend)):
            data, dataset = data.model_copy(update={"classes": legend.classes}), None
    dataset = dataset or read_dataset(data, side, cache)[0]
    logger.info("Void, and so not scored: %s", dataset.class_map.void)
    return dataset


def _has_known_names(found: ClassMap, known: ClassMap) -> bool:
    """Classes that are called by their values have no names."""
    names = {name for name, values in found.classes.items() if [name] != list(map(str, values))}
    return not set(map(comparable, names)).isdisjoint(map(comparable, known.classes))


def _require_same_kind(predictor: Predictor, dataset: Dataset, row: int) -> None:
    store, wanted = dataset.store, len(predictor.config["mean"])
    takes = "images" if predictor.takes_images else f"volumes of {wanted} channels"
    holds = "images"
    if isinstance(store, VolumeStore):
        holds = f"volumes of {store.shapes[row][-1]} channels"
    if takes != holds:
        raise UserError(f"the winner takes {takes}, and the data has {holds}")
