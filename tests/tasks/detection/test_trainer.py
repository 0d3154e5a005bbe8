from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support import building
from support.exports import SCENES, yolo
from support.parts import small_detector
from torchvision.models import get_model

from tunekit.data.cache import cache_folder
from tunekit.errors import SpecError
from tunekit.tasks.detection import module as detection_module
from tunekit.tasks.detection.model import fit_anchors, load_detector

MODELS = ["faster_rcnn", "fcos", "retinanet", "light"]
MOBILE = "fasterrcnn_mobilenet_v3_large_320_fpn"

pytestmark = pytest.mark.usefixtures("shared_cache")


def build(overrides=None, context=None, base=building.DENSE, **space):
    return building.build(
        "detection", base | space, building.DENSE_SHORT | (overrides or {}), **context or {}
    )


@pytest.mark.parametrize("size", [64, {"value": [96, 48]}])
def test_boxes_move_with_their_images(size):
    """Each box is white on black, so where it lies can be seen after any augmentation."""
    scenes = {"train": {"a": SCENES["train"]["a"][:1]}, "val": SCENES["val"]}
    image = Image.new("RGB", (80, 50))
    ImageDraw.Draw(image).rectangle((8, 5, 39, 29), "white")
    image.save(yolo(Path("data"), scenes) / "images/train/a.jpg", quality=100)
    module = build({"data.path": "data"}, augment="strong", flip="all", image_size=size).module
    images, targets, _ = next(module.batches([module.rows.repeat(60)]))
    seen = set()
    for image, target in zip(images.mean(dim=1), targets, strict=True):
        for box in target["boxes"].tolist():
            down, across = torch.where(image > image.max() - 15)
            edges = [across.min(), down.min(), across.max() + 1, down.max() + 1]
            assert box == pytest.approx(list(map(int, edges)), abs=3)
            seen.add(tuple(box))
    assert len(seen) > 30


@pytest.mark.parametrize("model", MODELS)
def test_a_batch_without_boxes_trains_as_background(model):
    trainer = build({"data.path": str(yolo(Path("data")))}, model=model)
    trainer.loop.set_training_mode()
    batch = next(trainer.module.batches([np.array([2, 2])]))
    assert not len(batch.targets[0]["boxes"]) and 0 < trainer.loop.backward(batch)["loss"] < 100


def test_a_thin_first_image_does_not_change_later_predictions():
    first, second = (build().loop.model.eval() for _ in range(2))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    first.detect(image.crop((0, 0, 64, 10)))
    found = first.detect(image)
    assert len(found["boxes"])
    torch.testing.assert_close(found, second.detect(image))


def test_anchors_follow_the_boxes():
    rng = np.random.default_rng(0)
    small, large = (
        fit_anchors(rng.uniform(1, 2, (200, 2)) * sides) for sides in ([3, 9], [90, 30])
    )
    assert small["strides"][0] == 4 and large["strides"][0] > 4
    assert np.max(small["sizes"]) < 12 < 50 < np.min(large["sizes"])
    assert max(large["ratios"]) < 1 < min(small["ratios"])


@pytest.mark.parametrize(
    ("model", "backbone"),
    [("faster_rcnn", "test_vit"), ("fcos", "test_convnext"), ("retinanet", "test_efficientnet")],
)
def test_any_trunk_trains_and_its_export_finds_what_evaluation_found(model, backbone, monkeypatch):
    monkeypatch.setattr("tunekit.tasks.detection.model.LEAST_SCORE", 0.001)
    trainer = build(
        {"training.precision": "float32"}, model=model, backbone=backbone, image_size=96
    )
    trainer.step()
    trainer.export(Path())
    row = trainer.module.splits["val"][:1]
    with trainer.loop.evaluating():
        _, expected = trainer.module.outcomes(row)[row[0]]
    file = cache_folder() / "samples/shapes" / str(trainer.module.dataset.names[row[0]])
    found = load_detector(".").detect(Image.open(file))
    assert len(expected.labels) and found["labels"].tolist() == expected.labels.tolist()
    assert found["boxes"].numpy() == pytest.approx(expected.corners, abs=0.01)


def test_a_coco_detector_starts_from_its_weights_and_gets_a_new_head(monkeypatch):
    saved = get_model(MOBILE, weights_backbone=None).state_dict()
    monkeypatch.setattr(detection_module, "coco_weights", lambda name: saved)
    trainer = build(base={"model": MOBILE, "image_size": 64, "batch_size": 4})
    state = trainer.loop.model.network.state_dict()
    new = {key for key in saved if not torch.equal(saved[key], state[key])}
    assert {key.split(".")[1] for key in new} == {"box_predictor"}
    assert trainer.step()["train_loss"] > 0
    trainer.export(Path())
    assert load_detector(".").classes == ["disc", "square", "triangle"]


def test_coco_weights_that_cannot_be_downloaded_are_refused_with_the_remedy(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", unreachable)
    with pytest.raises(SpecError, match=r"no route.*TORCH_HOME"):
        build(base={"model": MOBILE})


def test_ones_own_detector_and_metric_train_and_load():
    own = {"model": building.part("small_detector"), "metric": building.part("boxes_counted")}
    trainer = build(base={"image_size": 64, "batch_size": 4}, **own)
    assert trainer.step()["images"] == trainer.sizes["val"]
    trainer.export(Path())
    loaded = load_detector(".", small_detector(4, 64))
    assert all(map(torch.equal, loaded.parameters(), trainer.loop.model.parameters()))


def test_the_iou_threshold_reaches_the_errors():
    loose, strict = (
        build({"training.iou_threshold": iou}, score_threshold=0).step() for iou in (0.05, 0.9)
    )
    assert loose["loc_err"] < strict["loc_err"] and loose["map"] == strict["map"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model": MOBILE}, "backbone: no trial could use it"),
        ({"model": "fcos", "loss_weights": {"objectness": 2}}, "no such term"),
        ({"freeze": "layer9"}, "cannot be frozen up to 'layer9'"),
        ({"backbone": "test_resnt"}, "did you mean 'test_resnet'"),
    ],
)
def test_what_no_trial_could_do_is_refused(space, message):
    with pytest.raises(SpecError, match=message):
        build(**space)


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
def test_on_a_gpu_it_learns(model):
    whole = {"search.epoch_size": None, "data.val_fraction": 0.2}
    trainer = build(whole, {"device_type": "cuda"}, model=model, image_size=96)
    history = [trainer.step()["map50"] for _ in range(4)]
    trainer.illustrate()
    assert history[-1] > 0.1
