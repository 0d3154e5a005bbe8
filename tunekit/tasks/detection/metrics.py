"""Detection metrics over a whole split: COCO's average precision, and three kinds of error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou

from tunekit.contract import Metrics
from tunekit.data.formats.shapes.geometry import CROWD, DIFFICULT, PLAIN
from tunekit.tasks.detection.boxes import Truth

LEVELS = {0.5: 0, 0.75: 5}
"""The places of two thresholds of IoU among COCO's ten."""
_THRESHOLDS = np.arange(5, 96) / 100


class Found(NamedTuple):
    """The predictions for one image. `corners` is (boxes, 4), in the image's own pixels."""

    corners: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def above(self, score: float) -> "Found":
        """Return the predictions whose score is higher than `score`."""
        return Found(*(column[self.scores > score] for column in self))


Outcome = tuple[Truth, Found]
"""The true and the predicted boxes of one image."""


def precisions(outcomes: Sequence[Outcome], classes: int) -> np.ndarray:
    """Return COCO's interpolated precision, as (10 thresholds, 101 recalls, classes).

    It is NaN for a class without a true box.
    """
    truths, predictions = [], []
    for image, (truth, found) in enumerate(outcomes):
        for entry, kind in zip(_entries(image, truth), truth.kinds.tolist(), strict=True):
            # A box outside the range of areas is ignored, with its overlap taken as usual.
            area = {"area": -1} if kind == DIFFICULT else {}
            truths.append(entry | area | {"iscrowd": int(kind == CROWD)})
        scored = zip(_entries(image, found), found.scores.tolist(), strict=True)
        predictions += [entry | {"score": score} for entry, score in scored]
    sets = (_coco(entries, len(outcomes), classes) for entries in (truths, predictions))
    scorer = COCOeval_faster(*sets, "bbox")
    scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
    scorer.params.maxDets = [100]
    scorer.evaluate()
    scorer.accumulate()
    table = scorer.eval["precision"][..., 0, 0]
    return np.where(table < 0, np.nan, table)


def average_precisions(table: np.ndarray, classes: Sequence[str]) -> Metrics:
    """Return the mean and each class's average precision, from the table of `precisions`."""
    by_class = zip(classes, table.mean(axis=(0, 1)).tolist(), strict=True)
    return {
        "map": float(np.nanmean(table)),
        "map50": float(np.nanmean(table[LEVELS[0.5]])),
        "map75": float(np.nanmean(table[LEVELS[0.75]])),
    } | {f"ap/{name}": value for name, value in by_class if not np.isnan(value)}


@dataclass(frozen=True)
class Matching:
    """Pairs predictions with true boxes, one to one and whatever their class."""

    classes: int
    least_iou: float
    least_score: float

    def pairs(self, truth: Truth, found: Found) -> np.ndarray:
        """Return (pairs, 2) of a true and a predicted class. `classes` stands for no partner."""
        found = found.above(self.least_score)
        near, ignored = _overlapping(truth, found, self.least_iou)
        is_plain = truth.kinds == PLAIN
        labels, close = truth.labels[is_plain], near[is_plain]
        # The most matches come first, and then the most of the right class.
        agree = labels[:, None] == found.labels
        true, given = linear_sum_assignment(close * (len(labels) + 1 + agree), maximize=True)
        true, given = true[close[true, given]], given[close[true, given]]
        ignored[given] = True
        missed, spurious = np.delete(labels, true), found.labels[~ignored]
        left = [labels[true], missed, np.full(len(spurious), self.classes)]
        right = [found.labels[given], np.full(len(missed), self.classes), spurious]
        return np.stack([np.concatenate(left), np.concatenate(right)], axis=1)

    def confusion(self, outcomes: Sequence[Outcome]) -> np.ndarray:
        """Return counts of true by predicted classes, with a last row and column for nothing."""
        counts = np.zeros((self.classes + 1,) * 2, np.int64)
        np.add.at(counts, tuple(np.concatenate([self.pairs(*each) for each in outcomes]).T), 1)
        return counts


def measure(outcomes: Sequence[Outcome], classes: Sequence[str], matching: Matching) -> Metrics:
    """Return all metrics of a split, from the outcome of each of its images."""
    found = average_precisions(precisions(outcomes, len(classes)), classes)
    return found | errors(matching.confusion(outcomes))


def best_threshold(outcomes: Sequence[Outcome], least_iou: float) -> float:
    """Return the score threshold, to two decimals, with the best F1 and so the least `det_err`.

    Each true box is taken to be found by the strongest prediction of its class that overlaps it.
    """
    right, wrong, true = [], [], 0
    for truth, found in outcomes:
        near, ignored = _overlapping(truth, found, least_iou)
        is_plain = truth.kinds == PLAIN
        fitting = (near & (truth.labels[:, None] == found.labels))[is_plain] * found.scores
        is_right = np.zeros(len(found.scores), bool)
        is_right[[scores.argmax() for scores in fitting if scores.any()]] = True
        right.append(found.scores[is_right])
        wrong.append(found.scores[~is_right & ~ignored])
        true += is_plain.sum()
    hits, misses = ((np.concatenate(each) > _THRESHOLDS[:, None]).sum(1) for each in (right, wrong))
    f1 = hits / np.maximum(1, hits + misses + true)
    best = _THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2])


def errors(confusion: np.ndarray) -> Metrics:
    """Return the rates of localisation, classification and detection errors in `confusion`."""
    boxes = confusion[:-1].sum() + confusion[:, :-1].sum()
    matches, right = confusion[:-1, :-1].sum(), confusion[:-1, :-1].trace()
    shares = {
        "loc_err": (2 * matches, boxes),
        "clf_err": (right, matches),
        "det_err": (2 * right, boxes),
    }
    return {name: float(1 - part / max(1, whole)) for name, (part, whole) in shares.items()}


def _overlapping(truth: Truth, found: Found, least_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Return which true box overlaps which prediction, and which predictions need no partner.

    Those lie on an ignored box, or in a crowd.
    """
    overlaps = box_iou(*(torch.tensor(side.corners) for side in (truth, found))).numpy()
    near = overlaps >= least_iou
    on_ignored = near[truth.kinds != PLAIN].any(axis=0)
    return near, on_ignored | _in_a_crowd(found.corners, truth, least_iou)


def _in_a_crowd(corners: np.ndarray, truth: Truth, share: float) -> np.ndarray:
    """Whether each box has that much of its area in a crowd."""
    crowds = truth.corners[truth.kinds == CROWD, None]
    starts = np.maximum(crowds[..., :2], corners[:, :2])
    sides = np.minimum(crowds[..., 2:], corners[:, 2:]) - starts
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    return (sides.clip(0).prod(axis=2) >= share * areas).any(axis=0)


def _entries(image: int, boxes: Truth | Found) -> list[dict[str, Any]]:
    return [
        {"image_id": image, "category_id": label, "bbox": [x, y, right - x, bottom - y], "area": 1}
        for (x, y, right, bottom), label in zip(
            boxes.corners.tolist(), boxes.labels.tolist(), strict=True
        )
    ]


def _coco(entries: list[dict[str, Any]], images: int, classes: int) -> COCO:
    for number, entry in enumerate(entries, 1):
        entry["id"] = number
    numbered = {"images": images, "categories": classes}
    sections = {name: [{"id": n} for n in range(count)] for name, count in numbered.items()}
    return COCO(sections | {"annotations": entries})
