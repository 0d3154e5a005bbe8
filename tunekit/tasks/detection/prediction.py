"""`predict` for a detector: COCO results, and the images and categories that they refer to."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.tasks.base.prediction import PredictRequest, picture_of, tallied
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.detection.inference import Detections, Predictor
from tunekit.training.drawing import class_colours, labelled_boxes

_BATCHES_AT_ONCE = 4
"""Images of several sizes are sorted into batches within so many."""


def predict(predictor: Predictor, order: PredictRequest) -> str:
    """Without a threshold the results have the weak boxes too, which average precision needs."""
    config, inputs = predictor.config, order.inputs(IMAGE_SUFFIXES)
    classes, numbers = config["classes"], _image_ids(inputs)
    ids = list(range(1, len(classes) + 1)) if None in config["ids"] else config["ids"]
    shown = config["score_threshold"] if order.threshold is None else order.threshold
    images, results, counts = [], [], Counter[str]()
    at_once = _BATCHES_AT_ONCE * config["batch_size"]
    for source, found in order.answers(inputs, predictor.read, predictor.predict, at_once):
        (height, width), named = found.shape, {"file_name": source.name}
        images.append({"id": numbers[source], **named, "width": width, "height": height})
        for label, result in _results(found, order.threshold or 0):
            category = {"category_id": ids[label], "category_name": classes[label]}
            results.append({"image_id": numbers[source], **named, **category, **result})
        counts.update(classes[label] for label in found.labels[found.scores > shown])
        if order.pictures:
            _picture(source, found, classes, shown).save(order.file("pictures", source, ".jpg"))
    categories = [{"id": id_, "name": name} for id_, name in zip(ids, classes, strict=True)]
    (order.out / "results.json").write_text(json.dumps(results))
    (order.out / "images.json").write_text(json.dumps({"images": images, "categories": categories}))
    return f"boxes above {shown:g}: {tallied(counts.most_common())}"


def _image_ids(inputs: Sequence[Input]) -> dict[Input, int]:
    """COCO's own files are named by their ids. Others are counted from 1."""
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
