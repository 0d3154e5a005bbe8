"""`evaluate` for a classifier."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.data.batches import in_batches
from tunekit.data.nested import main_tensor
from tunekit.data.splits import Codes
from tunekit.errors import UserError
from tunekit.tasks.base.evaluation import UNKNOWN, EvaluateRequest, Evaluation, Match, stored_items
from tunekit.tasks.classification.data import open_dataset, read_dataset
from tunekit.tasks.classification.inference import Predictor
from tunekit.tasks.classification.metrics import MetricAccumulator
from tunekit.tasks.classification.module import IMAGE_KEYS
from tunekit.tasks.classification.own_data import OwnSource
from tunekit.tasks.classification.settings import (
    ClassificationData,
    ClassificationParams,
    TrialSettings,
)


def evaluate(predictor: Predictor, exam: EvaluateRequest[ClassificationData]) -> Evaluation:
    if not predictor.takes_images:
        return _on_own_data(predictor, exam)
    dataset, rows = exam.open(open_dataset, read_dataset)
    counts = np.bincount(dataset.labels[rows], minlength=len(dataset.classes))
    match = Match.of(dataset.classes, counts, predictor.model.classes)
    labels = match.codes[dataset.labels]
    rows = rows[labels[rows] != UNKNOWN]
    chunks = stored_items(dataset.store, rows, predictor.item, exam.config["batch_size"])
    batches = ((predictor.inputs(items), labels[chunk]) for chunk, items in chunks)
    metrics = _measure(predictor, exam, batches)
    return match.marks(metrics, len(rows), dataset.unreadable, dataset.store.digests()[rows])


def _on_own_data(predictor: Predictor, exam: EvaluateRequest[ClassificationData]) -> Evaluation:
    """The data set is built as in a trial, from its code where the search found it."""
    params, split = ClassificationParams.model_validate(exam.params), exam.split or "val"
    shared = {"training": exam.training, "import_folders": exam.parts.import_folders}
    path = Path(exam.data.path) if exam.data.path else None
    context = Context(data=path, device_type="cuda" if predictor.device.type == "cuda" else "cpu")
    try:
        source = OwnSource(params, TrialSettings.model_validate(shared), context)
    except (ImportError, OSError, ValueError) as error:
        raise UserError(f"the data set {params.dataset.name} cannot be built: {error}") from None
    rows, known = exam.rows_in({split: source.splits[split]}), predictor.model.classes
    match, seen = Match.of(source.classes, np.ones(len(source.classes)), known), []

    def batches() -> Iterator[tuple[Any, Codes]]:
        for batch in source.batches(split, in_batches(rows, exam.config["batch_size"])):
            seen.extend(labels := batch.labels.tolist())
            is_own = exam.has_own("model")
            yield (
                batch.inputs if is_own else main_tensor(batch.inputs, IMAGE_KEYS),
                match.codes[labels],
            )

    metrics = _measure(predictor, exam, batches())
    counts = np.bincount(seen, minlength=len(source.classes))
    scored = int(counts[match.codes != UNKNOWN].sum())
    return Match.of(source.classes, counts, known).marks(metrics, scored, [])


def _measure(
    predictor: Predictor, exam: EvaluateRequest[Any], batches: Iterable[tuple[Any, Codes]]
) -> Metrics:
    classes, kept = len(predictor.model.classes), list[tuple[Tensor, Tensor]]()
    tally = MetricAccumulator(classes, predictor.device)
    with predictor.computing():
        for inputs, codes in batches:
            labels = torch.from_numpy(codes).to(predictor.device)
            pair = predictor.logits(inputs)[labels != UNKNOWN], labels[labels != UNKNOWN]
            tally.add(*pair)
            kept += [(pair[0].float().cpu(), pair[1].cpu())] * exam.has_own("metric")
    columns = map(torch.cat, zip(*kept, strict=True))
    return tally.result() | exam.own_metrics(*columns, num_classes=classes)
