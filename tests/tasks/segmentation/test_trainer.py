from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import building
from support.masks import PALETTE, as_index, pairs, scene, volumes

import tunekit
from tunekit.data.cache import cache_folder
from tunekit.errors import SpecError
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.model import load_segmenter

MODELS = ["fpn", "unet", "deeplabv3plus", "light"]

pytestmark = pytest.mark.usefixtures("shared_cache")


def build(overrides=None, context=None, base=building.DENSE, **space):
    return building.build(
        "segmentation", base | space, building.DENSE_SHORT | (overrides or {}), **context or {}
    )


def on(folder):
    return {"data.path": str(folder), "data.val_fraction": 0.2}


@pytest.mark.parametrize("space", [{}, {"crop_size": 32}, {"image_size": {"value": [96, 40]}}])
def test_masks_move_with_their_images_and_are_never_blended(space):
    """Each class has a colour, and the class between them lies apart from the other two."""
    classes = np.zeros((64, 96), np.uint8)
    classes[10:40, 8:50], classes[50:, 70:] = 2, 1
    pairs(Path("data"), "images/{}.png", draw=lambda _: as_index(classes))
    for number, file in enumerate(Path("data/images").iterdir()):
        Image.fromarray(PALETTE[classes] + np.uint8(number)).save(file)
    module = build(on("data"), augment="light", flip="all", **space).module
    images, masks, _ = next(module.batches([module.rows[:1].repeat(40)]))
    shown = (images.movedim(1, -1)[..., None, :] - torch.tensor(PALETTE)).abs().sum(-1).argmin(-1)
    assert (shown == masks)[masks != VOID].float().mean() > 0.97
    near_two = torch.nn.functional.max_pool2d((masks == 2).float(), 3, 1, 1) > 0
    assert not (near_two & (masks == 1)).any() and len(masks.unique(dim=0)) > 20


def test_scores_count_the_pixels_of_the_masks_own_size():
    trainer = build(image_size=32, metric=building.part("pixels_counted"))
    assert trainer.step()["pixels_counted"] == trainer.sizes["val"] * 96 * 64


def test_a_large_image_gives_an_epoch_many_crops():
    whole, cropped = (build(image_size=96, crop_size=side) for side in (96, 32))
    assert cropped.sizes["train"] == 6 * whole.sizes["train"]
    assert next(cropped.module.batches([cropped.module.rows[:2]])).images.shape == (2, 3, 32, 32)


@pytest.mark.parametrize(
    ("model", "backbone"),
    [
        ("fpn", "test_vit"),
        ("unet", "test_convnext"),
        ("deeplabv3plus", "test_efficientnet"),
        ("deeplabv3plus", "test_vit"),
    ],
)
def test_any_encoder_trains_and_its_export_says_what_evaluation_said(model, backbone):
    space = {"model": model, "backbone": backbone, "image_size": 96, "crop_size": 50}
    trainer = build({"training.precision": "float32"}, **space)
    trainer.step()
    trainer.export(Path())
    with trainer.loop.evaluating():
        row, _, logits = next(trainer.module.predictions(trainer.module.splits["val"][:1]))
    file = cache_folder() / "samples/shapes" / str(trainer.module.dataset.names[row])
    assert (
        load_segmenter(".").segment(Image.open(file)) == logits.argmax(0)
    ).float().mean() > 0.999


def test_volumes_are_learned_drawn_and_exported():
    space = {"lr": 0.01, "loss": "cross_entropy+dice", "class_balance": 0.25}
    trainer = build(on(volumes(Path("data"))) | {"search.epoch_size": 24}, base=space)
    last = [trainer.step() for _ in range(4)][-1]
    assert last["miou"] == pytest.approx((last["iou/1"] + last["iou/2"]) / 2)
    assert min(last["miou"], last["occupied_iou"]) > 0.7
    trainer.illustrate()
    assert "predictions" in trainer.loop.context.recorder.images
    trainer.export(Path())
    volume, mask = scene(99, (10, 21, 60))
    found = load_segmenter(".").segment(torch.tensor(volume)[None])
    assert (found.numpy() == mask).mean() > 0.95


def test_init_and_the_shipped_spec_fit_volumes():
    from tunekit.driver.specs import fit_defaults, prepare, read_spec

    written = tunekit.init("segmentation", data=volumes(Path("data")))
    for spec in (read_spec(written), read_spec("segmentation", data="data")):
        assert prepare(spec := fit_defaults(spec)).is_class and spec.space.extremes("model") == [
            "unet3d"
        ]


def test_ones_own_model_and_loss_train():
    own = {"model": building.part("Painter"), "loss": building.part("void_aware")}
    trainer = build(base={"image_size": 32, "lr": 0.05}, **own)
    first, *_, last = (trainer.step()["val_loss"] for _ in range(4))
    assert last < 0.8 * first


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"space.model": "unet3d"}, "is for volumes|no trial's model has a timm encoder"),
        ({"space.class_weights": {"disk": 2}}, "did you mean 'disc'"),
        ({"space.focal_gamma": 1}, "no loss has a focal term"),
        ({"space.loss": "dice", "space.class_balance": 1}, "weights only cross_entropy"),
        ({"search.metric": "occupied_iou"}, "needs data.empty_class"),
    ],
)
def test_what_no_trial_could_do_is_refused(overrides, message):
    with pytest.raises(SpecError, match=message):
        build(overrides)


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
def test_on_a_gpu_it_learns(model):
    space = {"model": model, "crop_size": 48, "loss": "cross_entropy+dice"}
    trainer = build({"search.epoch_size": None}, {"device_type": "cuda"}, **space)
    history = [trainer.step()["miou"] for _ in range(4)]
    trainer.illustrate()
    assert history[-1] > 0.6
