from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from support.building import DENSE, TINY, build

from tunekit.tasks.base import near_duplicates as base
from tunekit.tasks.classification.near_duplicates import near_duplicates as of_classifier
from tunekit.tasks.dense.near_duplicates import near_duplicates as of_probe

ROWS = np.arange(300)


def found(copies, digests=ROWS, folds=None):
    """The rows from 200 on are held out. `copies` has the original of each near copy."""
    features = torch.randn(300, 64, generator=torch.manual_seed(0)) + 5
    for copy, original in copies.items():
        features[copy] = features[original] + 0.1 * torch.randn(64)
    train, val = (base.Features(rows, features.__getitem__) for rows in np.split(ROWS, [200]))
    names = pa.chunked_array([list(map(str, ROWS))])
    held_out = {"val": val if folds is None else train}
    return base.describe_near_duplicates(train, held_out, names, digests, folds).get("Near copies")


def test_a_copy_is_found_even_if_training_has_several(monkeypatch):
    monkeypatch.setattr(base, "_BATCH_ROWS", 7)
    assert found({}) is None
    text = found({1: 0, 2: 0, 3: 0, 200: 0, 250: 199})
    assert text.startswith("2 of 100 val images") and "250 is like 199" in text


def test_exact_duplicates_and_copies_within_a_fold_do_not_count():
    assert found({200: 0}, digests=ROWS % 200) is None
    assert found({5: 0}, folds=ROWS % 5) is None
    assert found({6: 0}, folds=ROWS % 5).startswith("2 of 200")


def test_of_a_large_split_a_sample_is_compared(monkeypatch):
    monkeypatch.setattr(base, "_MOST_COMPARED", 10)
    assert found({200 + n: n for n in range(100)}).startswith("10 of 10 sampled val")


def write_photos(place):
    """Write 36 images for `train` and 4 for `val`, whose first is a JPEG of the first of all."""
    rng = np.random.default_rng(0)
    photos = [rng.integers(255, size=(3, 3, 3), dtype=np.uint8) for _ in range(39)]
    for number, pixels in enumerate([*photos[:36], photos[0], *photos[36:]]):
        split, suffix = ("train", "png") if number < 36 else ("val", "jpg")
        (folder := Path("set", split, place(number))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((64, 64)).save(folder / f"{number}.{suffix}", quality=95)
        yield split, number


@pytest.mark.parametrize("freeze", ["all", "none"])
def test_a_classifier_looks_only_in_features_that_are_cached(freeze):
    list(write_photos(lambda number: "ab"[number % 2]))
    space = TINY | {"freeze": freeze, "augment": "none", "image_size": 64}
    trainer = build("classification", space, {"data.path": "set"})
    with trainer.loop.evaluating():
        text = of_classifier(trainer.module).get("Near copies", "")
    assert ("val/a/36.jpg is like train/a/0.png" in text) == (freeze == "all")
    assert any(Path(".cache/features").glob("*/*.arrow")) == (freeze == "all")


def test_a_probe_looks_in_its_maps():
    for split, number in write_photos(lambda _: "images"):
        Path("set", split, "labels").mkdir(exist_ok=True)
        Path("set", split, "labels", f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5")
    space = DENSE | {"model": "light", "freeze": "all", "augment": "fixed"}
    trainer = build("detection", space, {"data.path": "set"})
    with trainer.loop.evaluating():
        assert "36.jpg is like train/images/0.png" in of_probe(trainer.module)["Near copies"]
