import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tunekit.data.formats.shapes.geometry import CROWD, DIFFICULT, PLAIN
from tunekit.tasks.detection.boxes import Truth
from tunekit.tasks.detection.metrics import Found, Matching, average_precisions, errors, precisions

CLASSES = ["a", "b", "c", "never"]
SQUARES = [(100, 100, 110, 110), (0, 0, 10, 10), (0, 0, 10, 8)]


def outcome(true, labels, given, predicted, kinds=None, scores=None):
    corners = [np.array(boxes, np.float32).reshape(-1, 4) for boxes in (true, given)]
    truth = Truth(corners[0], np.array(labels, int), np.array(kinds or [PLAIN] * len(true)))
    return truth, Found(
        corners[1], np.array(predicted, int), np.array(scores or [0.9] * len(given))
    )


def noisy_outcome(rng):
    """Some images have no box, and some more predictions than COCO counts."""
    starts = rng.uniform(0, 200, (count := rng.integers(0, 9), 2))
    true = np.hstack([starts, starts + rng.uniform(15, 120, (count, 2))])
    labels, copies = rng.integers(0, 3, count), rng.choice([0, 1, 3, 60])
    given = true.repeat(copies, axis=0) + rng.uniform(-7, 7, (count * copies, 4))
    predicted = np.where(rng.random(len(given)) < 0.8, labels.repeat(copies), rng.integers(4))
    kinds = rng.choice([PLAIN, CROWD], count, p=[0.9, 0.1]).tolist()
    return outcome(true, labels, given, predicted, kinds, rng.random(len(given)).round(2).tolist())


def by_pycocotools(outcomes):
    def entries(side, extra):
        return [
            {"image_id": image, "category_id": int(label), "bbox": [x, y, right - x, bottom - y]}
            | extra(each[side], number)
            for image, each in enumerate(outcomes)
            for number, label in enumerate(each[side].labels)
            for x, y, right, bottom in [each[side].corners[number].tolist()]
        ]

    truth = COCO()
    true = entries(0, lambda boxes, n: {"iscrowd": int(boxes.kinds[n] == CROWD), "area": 100})
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(outcomes))],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": [entry | {"id": number} for number, entry in enumerate(true, 1)],
    }
    truth.createIndex()
    found = truth.loadRes(entries(1, lambda boxes, n: {"score": boxes.scores[n]}))
    scorer = COCOeval(truth, found, "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    by_class = scorer.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    return dict(zip(["map", "map50", "map75"], scorer.stats, strict=False)) | {
        f"ap/{name}": value for name, value in zip(CLASSES, by_class, strict=True) if value >= 0
    }


def scored(*outcomes):
    return average_precisions(precisions(outcomes, len(CLASSES)), CLASSES)


def errors_of(*outcomes, iou=0.5, score=0.5):
    return errors(Matching(len(CLASSES), iou, score).confusion(outcomes))


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    outcomes = [noisy_outcome(rng) for _ in range(40)]
    expected = by_pycocotools(outcomes)
    assert expected["map"] > 0.02 and scored(*outcomes) == pytest.approx(expected, abs=1e-4)


def test_the_three_errors_on_a_worked_example():
    found = errors_of(outcome(SQUARES, [1, 2, 2], SQUARES[:2], [1, 3]))
    assert found == pytest.approx({"loc_err": 0.2, "clf_err": 0.5, "det_err": 0.6})


def test_without_predictions_all_is_wrong():
    nothing = outcome(SQUARES, [1, 2, 2], [], [])
    assert set(errors_of(nothing).values()) == {1} and set(scored(nothing).values()) == {0}


def test_both_thresholds_decide_what_matches():
    near = outcome(SQUARES[1:2], [1], SQUARES[2:], [1], scores=[0.6])
    settings = [{}, {"iou": 0.85}, {"score": 0.7}]
    assert [errors_of(near, **each)["det_err"] for each in settings] == [0, 1, 1]


@pytest.mark.parametrize("kind", [DIFFICULT, CROWD])
@pytest.mark.parametrize("predicted", [1, 2])
def test_a_difficult_or_crowd_box_counts_neither_for_nor_against(kind, predicted):
    given, scores = SQUARES[:predicted], [0.6, 0.9][:predicted]
    result = outcome(SQUARES[:2], [0, 0], given, [0] * predicted, [PLAIN, kind], scores)
    assert scored(result)["map"] == pytest.approx(1) and errors_of(result)["det_err"] == 0
