"""The light decoder on a frozen trunk: its cached maps, its tiles, and how it is finished."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import building
from support.masks import PALETTE, as_index, pairs
from torch.nn.functional import avg_pool2d

from tunekit.contract import FINDINGS
from tunekit.data.cache import cache_folder
from tunekit.models.feature_cache import features_folder
from tunekit.tasks.dense.model import Trunk
from tunekit.tasks.detection.boxes import Truth
from tunekit.tasks.detection.light import assign
from tunekit.tasks.detection.metrics import Found, best_threshold
from tunekit.tasks.detection.model import Detector, load_detector
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.model import load_segmenter

PROBE = building.DENSE | {"model": "light", "freeze": "all", "augment": "fixed", "samples": 6}
SHORT = {"search.epochs": 2, "data.val_fraction": 0.02, "training.precision": "float32"}

pytestmark = pytest.mark.usefixtures("shared_cache")


def builder(task, overrides=None, **space):
    return building.builder(task, PROBE | space, SHORT | (overrides or {}))


def counting_runs(trainer):
    runs, network = [], trainer.module.trunk
    next(network.children()).register_forward_hook(lambda *_: runs.append(1))
    return runs


def sample_image(module, row):
    return Image.open(cache_folder() / "samples/shapes" / str(module.dataset.names[row]))


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_the_trunk_runs_once_for_all_trials_and_the_cache_changes_no_weight(task, monkeypatch):
    build = builder(task, image_size=70, crop_size=50)
    shutil.rmtree(features_folder(cache_folder()), ignore_errors=True)
    first, second = build(), build()
    first.step()
    runs = counting_runs(second)
    second.loop.run_epoch()
    assert not runs

    shutil.rmtree(features_folder(cache_folder()))
    monkeypatch.setattr("tunekit.models.feature_cache.room_for_maps", lambda: 1000)
    live = build()
    live.step()
    assert not features_folder(cache_folder()).exists()
    assert len(set(map(building.weights_digest, [first, second, live]))) == 1


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_cached_maps_are_trained_on_and_scored_in_bfloat16(task):
    metrics = builder(task, {"training.precision": "bfloat16"})().step()
    assert 0 <= metrics["miou" if task == "segmentation" else "map"] <= 1


def test_flipped_tiles_of_any_shapes_keep_their_masks_and_maps_in_place(monkeypatch):
    """The trunk averages squares of pixels, so its maps say where these lie."""
    classes = np.zeros((64, 96), np.uint8)
    classes[10:40, 8:50], classes[50:, 70:] = 2, 1
    pairs(Path("data"), "images/{}.png")
    for number, file in enumerate(sorted(Path("data/images").iterdir())):
        own = np.ascontiguousarray(classes.T if number % 2 else classes)
        Image.fromarray(PALETTE[own] + np.uint8(number)).save(file)
        as_index(own).save(Path("data/masks", file.name))
    shutil.rmtree(features_folder(cache_folder()), ignore_errors=True)
    data = {"data.path": "data", "data.val_fraction": 0.2}
    module = builder("segmentation", data, image_size=96, crop_size=70, flip="all")().module
    monkeypatch.setattr(Trunk, "maps", lambda _, images: [avg_pool2d(images, 8)])
    images, masks, maps = next(module.batches([module.rows.repeat(3)]))
    shown = (images.movedim(1, -1)[..., None, :] - torch.tensor(PALETTE)).abs().sum(-1).argmin(-1)
    assert (shown == masks)[masks != VOID].all() and len(masks.unique(dim=0)) > 8
    pooled = avg_pool2d(module.model.prepared(images), 8)
    torch.testing.assert_close(maps[0], pooled, rtol=2e-3, atol=2e-3)


def test_a_segmenter_on_a_transformer_is_refitted_and_its_export_says_what_it_said():
    space = {"backbone": "test_vit", "image_size": 96, "crop_size": 56, "refit": True}
    trainer = builder("segmentation", **space)()
    trainer.step()
    module, before = trainer.module, building.weights_digest(trainer)
    trainer.export(Path())
    findings = json.loads(Path(FINDINGS).read_text())
    assert findings["Trained on"].startswith(f"{6 + trainer.sizes['val']} images")
    assert building.weights_digest(trainer) != before and Path("model.onnx").exists()
    with trainer.loop.evaluating():
        row, _, logits = next(module.predictions(module.splits["val"][:1]))
    found = load_segmenter(".").segment(sample_image(module, row))
    assert (found == logits.argmax(0)).float().mean() > 0.995


def test_a_detector_learns_on_tiles_and_ships_the_threshold_that_validation_chose():
    import onnxruntime

    space = {"samples": 32, "image_size": 96, "crop_size": 64, "tile_overlap": 0.5, "lr": 0.01}
    trainer = builder("detection", score_threshold="auto", flip="none", repeats=2, **space)()
    last = [trainer.step() for _ in range(2)][-1]
    assert last["map50"] > 0.5
    trainer.export(Path())
    assert json.loads(Path("model.json").read_text())["score_threshold"] == last["score_threshold"]

    module, model = trainer.module, load_detector(".")
    row = module.splits["val"][0]
    with trainer.loop.evaluating():
        _, expected = module.outcomes(np.array([row]))[row]
    found = model.detect(image := sample_image(module, row))
    assert found["boxes"][0].numpy() == pytest.approx(expected.corners[0], abs=0.2)

    tile = torch.tensor(np.array(image))[None, :, :64].movedim(-1, 1).float()
    session = onnxruntime.InferenceSession("model.onnx")
    boxes, labels, _ = session.run(None, {"inputs": tile.numpy()})
    in_onnx = float(session.get_modelmeta().custom_metadata_map["score_threshold"])
    assert in_onnx == model.score_threshold == last["score_threshold"]
    assert f"score_threshold: {in_onnx}" in Path("MLmodel").read_text()
    [wanted] = model(tile)
    assert labels.tolist() == wanted["labels"].tolist()
    assert boxes == pytest.approx(wanted["boxes"].detach().numpy(), abs=0.01)


def test_an_object_that_one_tile_cuts_is_taken_once_from_the_tile_that_has_it_whole():
    def bright_spots(tiles):
        for tile in tiles:
            down, across = torch.where(tile[0] > 0)
            box = (
                [[across.min(), down.min(), across.max() + 1, down.max() + 1]] if len(down) else []
            )
            boxes = torch.tensor(box).float().view(-1, 4)
            yield {"boxes": boxes, "labels": torch.zeros(len(box)), "scores": torch.ones(len(box))}

    config = {"classes": ["spot"], "model": {"name": "own:model"}, "image_size": 200, "most": 9}
    config |= {"crop_size": 80, "tile_overlap": 0.25, "nms_iou": 0.5}
    model = Detector(torch.nn.Identity(), config)
    for left in range(0, 182, 7):
        image = torch.zeros(1, 3, 140, 200)
        image[..., 65:83, left : left + 18] = 1
        [found] = model.tiled(image, run=lambda tiles: list(bright_spots(tiles)))
        assert found["boxes"].tolist() == [[left, 65, left + 18, 83]]


def test_a_box_between_the_points_takes_the_nearest_and_padding_takes_none():
    points = torch.tensor([[4.0, 4], [12, 4], [20, 4]])
    boxes = torch.cat([points - 4, points + 4], dim=1)[None]
    true = torch.tensor([[[9.0, 1, 11, 3], [0, 0, 24, 8]]])
    owners, quality = assign(torch.ones(1, 3, 1), boxes, points, true, torch.tensor([[0, -1]]))
    assert owners[0, 1] == 0 and quality[0].tolist() == pytest.approx([0, 4 / 64, 0])


def test_the_best_threshold_lies_between_the_right_boxes_and_the_wrong_ones():
    corners = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], np.float32)
    truth = Truth(corners[:2], np.zeros(2, int), np.zeros(2, np.int8))
    found = Found(corners[[0, 1, 1, 2]], np.zeros(4, int), np.array([0.9, 0.405, 0.195, 0.1]))
    assert best_threshold([(truth, found)], 0.5) == 0.3
