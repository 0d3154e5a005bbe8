"""The contact sheets of `init` and `check` have each label where it lies in its image."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tunekit
from tunekit.tasks.base.description import examples
from tunekit.training.drawing import class_colours

TOP, LEFT = 36, 10
"""The corner of the first tile, in which an image of 80 by 40 pixels is four times as large."""


def preview(task):
    for number in range(6):
        pixels = np.full((40, 80), number, np.uint8)
        Path("set/images").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"set/images/{number}.png")
    tunekit.init(task, data="set", preview="sheet.png")
    return np.asarray(Image.open("sheet.png"))[TOP:, LEFT:]


def test_boxes():
    Path("set/labels").mkdir(parents=True)
    for number in range(6):
        Path(f"set/labels/{number}.txt").write_text("0 0.75 0.75 0.25 0.25")
    rows, columns = np.nonzero((preview("detection")[100:160, :320] == class_colours(1)[0]).all(2))
    assert [columns.min(), columns.max(), rows.min(), rows.max()] == [200, 280, 0, 40]


def test_masks():
    Path("set/masks").mkdir(parents=True)
    for number in range(6):
        mask = np.zeros((40, 80), np.uint8)
        mask[20:, 60:] = 1
        Image.fromarray(mask).save(f"set/masks/{number}.png")
    tinted = preview("segmentation")[:160, 330:650]
    for place, colour in zip([(79, 239), (80, 240)], class_colours(2), strict=True):
        assert tinted[place] == pytest.approx(0.55 * np.array(colour), abs=4)


def test_rare_classes_are_among_the_examples():
    strata = np.repeat([0, 1, 2], [500, 2, 1])
    assert np.bincount(strata[examples(np.arange(503), strata, 6)]).tolist() == [3, 2, 1]
