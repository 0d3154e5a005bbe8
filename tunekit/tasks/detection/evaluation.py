"""`evaluate` for a detector."""

from dataclasses import replace

from tunekit.tasks.base.evaluation import UNKNOWN, EvaluateRequest, Evaluation, Match, stored_items
from tunekit.tasks.detection.data import open_dataset, read_dataset
from tunekit.tasks.detection.inference import Predictor
from tunekit.tasks.detection.metrics import Found, Matching, Outcome, measure
from tunekit.tasks.detection.module import as_objects
from tunekit.tasks.detection.settings import DetectionData

_BATCHES_AT_ONCE = 4


def evaluate(predictor: Predictor, exam: EvaluateRequest[DetectionData]) -> Evaluation:
    dataset, rows = exam.open(open_dataset, lambda *arguments: read_dataset(*arguments)[0])
    classes, outcomes = predictor.model.classes, list[Outcome]()
    match = Match.of(dataset.classes, dataset.class_counts(rows), classes)
    boxes = replace(dataset.boxes, labels=match.codes[dataset.boxes.labels])
    boxes = boxes.where(boxes.labels != UNKNOWN)
    at_once = _BATCHES_AT_ONCE * exam.config["batch_size"]
    for chunk, items in stored_items(dataset.store, rows, predictor.item, at_once):
        found = (Found(*each[:3]) for each in predictor.predict(items))
        outcomes += zip(map(boxes.of, chunk), found, strict=True)
    thresholds = exam.training["iou_threshold"], exam.config["score_threshold"]
    metrics = measure(outcomes, classes, Matching(len(classes), *thresholds))
    if exam.has_own("metric"):
        metrics |= exam.own_metrics(*as_objects(outcomes), num_classes=len(classes))
    return match.marks(metrics, len(rows), dataset.unreadable, dataset.store.digests()[rows])
