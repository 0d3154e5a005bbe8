"""A detector's predictions: written as COCO results, or scored against true boxes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tunekit.contract import Metrics
from tunekit.data.splits import Rows
from tunekit.tasks.base.evaluation import UNKNOWN, ClassEvaluator
from tunekit.tasks.base.prediction import BaseWriter, PredictRequest, most_common, picture_of
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.detection.data import Dataset
from tunekit.tasks.detection.inference import Detections, Predictor
from tunekit.tasks.detection.metrics import Found, Matching, Outcome, measure
from tunekit.tasks.detection.module import as_objects
from tunekit.training.drawing import class_colours, labelled_boxes
from tunekit.training.lettering import save_picture


class Writer(BaseWriter[Predictor]):
    """Writes `results.json`, and `images.json` with the images and categories that it refers to.

    Without a threshold the results have the weak boxes too, which average precision needs.
    """

    def __init__(self, predictor: Predictor, request: PredictRequest) -> None:
        super().__init__(predictor, request)
        self._classes: list[str] = self.config["classes"]
        self._category_ids = self.config["ids"]
        if None in self._category_ids:
            self._category_ids = range(1, len(self._classes) + 1)
        threshold = request.threshold
        self._shown_above = self.config["score_threshold"] if threshold is None else threshold
        self._images: list[dict[str, Any]] = []
        self._results: list[dict[str, Any]] = []
        self._counts = Counter[str]()

    def find_inputs(self) -> list[Input]:
        inputs = super().find_inputs()
        self._image_ids = _image_ids(inputs)
        return inputs

    def write(self, source: Input, answer: Detections) -> None:
        image_id, (height, width) = self._image_ids[source], answer.shape
        named = {"file_name": source.name}
        self._images.append({"id": image_id, **named, "width": width, "height": height})
        for label, result in _results(answer, self.request.threshold or 0):
            category = {
                "category_id": self._category_ids[label],
                "category_name": self._classes[label],
            }
            self._results.append({"image_id": image_id, **named, **category, **result})
        shown = answer.labels[answer.scores > self._shown_above]
        self._counts.update(self._classes[label] for label in shown)
        if self.request.pictures:
            picture = _picture(source, answer, self._classes, self._shown_above)
            save_picture(picture, self.request.file("pictures", source, ".jpg"))

    def finish(self) -> str:
        named = zip(self._category_ids, self._classes, strict=True)
        index = {
            "images": self._images,
            "categories": [{"id": n, "name": name} for n, name in named],
        }
        (self.request.out / "results.json").write_text(json.dumps(self._results))
        (self.request.out / "images.json").write_text(json.dumps(index))
        return f"boxes above {self._shown_above:g}: {most_common(self._counts)}"


def _image_ids(inputs: Sequence[Input]) -> dict[Input, int]:
    """Return each input's id: its name if all are numbers, as COCO's are, or a count from 1."""
    stems = [Path(source.file).stem for source in inputs]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    are_ids = len(set(numbers)) == len(inputs)
    return dict(zip(inputs, numbers if are_ids else range(1, len(inputs) + 1), strict=True))


def _results(found: Detections, least: float) -> Iterator[tuple[int, dict[str, Any]]]:
    columns = (column[found.scores > least].tolist() for column in found[:3])
    for (left, top, right, bottom), label, score in zip(*columns, strict=True):
        box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
        yield label, {"bbox": box, "score": round(score, 6)}


def _picture(source: Input, found: Detections, classes: list[str], least: float) -> Image.Image:
    picture, colours = picture_of(source), class_colours(len(classes))
    corners, labels, scores = (column[found.scores > least] for column in found[:3])
    boxes = zip((corners * picture.width / found.shape[1]).tolist(), labels, scores, strict=True)
    named = [(box, f"{classes[n]} {score:.0%}", colours[n]) for box, n, score in boxes]
    return labelled_boxes(picture, named[::-1])


class Evaluator(ClassEvaluator[Predictor, Dataset]):
    """Scores a detector. Boxes of a class that it lacks are left out."""

    def class_counts(self, dataset: Dataset, rows: Rows) -> np.ndarray:
        return dataset.class_counts(rows)

    def measure(self, dataset: Dataset, rows: Rows) -> Metrics:
        boxes = replace(dataset.boxes, labels=self.match.codes[dataset.boxes.labels])
        boxes = boxes.where(boxes.labels != UNKNOWN)
        outcomes: list[Outcome] = []
        for chunk, items in self.items(dataset, rows):
            found = (Found(*each[:3]) for each in self.predictor.predict(items))
            outcomes += zip(map(boxes.of, chunk), found, strict=True)
        classes = self.config["classes"]
        thresholds = self.request.training["iou_threshold"], self.config["score_threshold"]
        metrics = measure(outcomes, classes, Matching(len(classes), *thresholds))
        if self.has_own("metric"):
            metrics |= self.own_metrics(*as_objects(outcomes), num_classes=len(classes))
        return metrics
