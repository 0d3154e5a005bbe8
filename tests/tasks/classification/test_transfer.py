"""Fitted heads, depths of freezing, folds, and the last steps before an export."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import building
from support.building import TINY, classifier
from support.images import class_folders
from support.winners import write_photos

from tunekit.contract import FINDINGS
from tunekit.data.cache import cache_folder
from tunekit.errors import UserError
from tunekit.models.freezing import blocks_of, find_module
from tunekit.tasks.classification.data import open_dataset
from tunekit.tasks.classification.model import intermediate_layer, load_classifier
from tunekit.tasks.classification.settings import SearchData

PROBE = {"freeze": "all", "head": "logistic", "image_size": 32}
SPLITS = {"data.val_fraction": 0.2, "data.test_fraction": 0.2, "training.precision": "float32"}


def exported(trainer, folder):
    (folder := Path(folder)).mkdir()
    trainer.export(folder)
    findings = folder / FINDINGS
    return load_classifier(folder), json.loads(findings.read_text()) if findings.exists() else {}


@pytest.mark.usefixtures("shared_cache")
class TestFittedHeads:
    def test_one_step_beats_epochs_of_the_same_frozen_model(self):
        probe, trained = classifier(**PROBE), classifier(**PROBE | {"head": "linear"})
        metrics = probe.step()
        assert probe.is_done() and metrics["images_per_second"] > 0
        assert metrics["acc1"] > max(trained.step()["acc1"] for _ in range(4)) + 0.2

    @pytest.mark.parametrize("ema_decay", [0, 0.99])
    def test_fine_tuning_starts_from_the_fitted_head(self, ema_decay):
        float32 = {"training.precision": "float32"}
        wanted = classifier(float32, **PROBE).step()["val_loss"]
        tuned = classifier(
            float32, **PROBE | {"freeze": "100%", "lr": 1e-9, "ema_decay": ema_decay}
        )
        assert tuned.step()["val_loss"] == pytest.approx(wanted, rel=0.05)
        assert not tuned.is_done()

    @pytest.mark.parametrize(
        "backbone", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"]
    )
    def test_the_head_sees_an_earlier_layer_also_in_the_cache_and_the_export(self, backbone):
        space = PROBE | {"backbone": backbone, "freeze": "67%"}
        (trainer := classifier({"training.precision": "float32"}, **space)).step()
        assert trainer.module._features.keys() == {"train", "val"}
        model, findings = exported(trainer, "model")
        images = torch.rand(2, 3, 32, 32) * 255
        last = model.backbone((images - model.mean) / model.std)
        assert model.features(images)[:, : last.shape[1]].equal(last)
        assert model.head[-1].weight[:, last.shape[1] :].any() and "ONNX" not in findings
        assert torch.allclose(model(images), trainer.module.model.eval()(images), atol=1e-3)

    def test_a_refit_learns_from_validation_too_and_says_so(self):
        small = PROBE | {"samples": 30}
        plain, refitted = (classifier(SPLITS, **small, refit=each) for each in (False, True))
        assert plain.step()["acc1"] == refitted.step()["acc1"]
        _, findings = exported(refitted, "refitted")
        count = 30 + refitted.sizes["val"]
        assert findings["Trained on"].startswith(f"{count} images of the training and validation")
        assert refitted.test()["acc1"] > plain.test()["acc1"] + 0.05

    def test_calibration_changes_the_probabilities_and_no_prediction(self):
        trainer = classifier(SPLITS, label_smoothing=0.6, lr=0.02, ema_decay=0.5, calibrate=True)
        for _ in range(4):
            trainer.step()
        before = trainer.test()
        model, findings = exported(trainer, "model")
        after = trainer.test()
        assert after["acc1"] == before["acc1"] and after["loss"] < before["loss"]
        assert "images of the training split" in findings["Trained on"]
        assert model.head[-1].weight.equal(trainer.module.model.head[-1].weight)

    def test_a_temperature_that_would_raise_the_loss_is_not_applied(self, monkeypatch):
        monkeypatch.setattr("tunekit.tasks.classification.trainer.fit_temperature", lambda *_: 20)
        (trainer := classifier(SPLITS, **PROBE, calibrate=True)).step()
        before = trainer.test()
        assert exported(trainer, "model")[1]["Calibration"].startswith("not needed")
        assert trainer.test() == before

    def test_mirroring_is_not_kept_for_digits(self):
        (trainer := classifier(SPLITS, **PROBE, tta=True)).step()
        model, findings = exported(trainer, "model")
        assert findings["Mirroring"].startswith("not kept") and not model.mirrors


def test_mirroring_is_kept_where_it_helps_and_ships_with_the_model():
    rng = np.random.default_rng(0)
    for number in range(900):
        pixels = rng.normal(120, 50, (32, 32, 3)) + np.array([3, 0, 0]) * (number % 2)
        (folder := Path("noise", str(number % 2))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(folder / f"{number}.png")
    overrides = {"data.path": "noise", "data.val_fraction": 0.5, "training.precision": "float32"}
    (trainer := classifier(overrides, **PROBE, tta=True)).step()
    model, findings = exported(trainer, "model")
    assert findings["Mirroring"].startswith("kept") and "ONNX" not in findings
    images = torch.rand(2, 3, 32, 32) * 255
    assert torch.allclose(model(images), model(images.flip(-1)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "count", "cut"),
    [
        ("resnet18", 8, "layer3.0"),
        ("vit_small_patch14_dinov2", 12, "blocks.7"),
        ("convnext_tiny", 18, "stages.2.blocks.5"),
        ("mobilenetv3_large_100", 16, "blocks.4.0"),
    ],
)
def test_a_share_of_the_depth_names_a_block(name, count, cut):
    with torch.device("meta"):
        model = timm.create_model(name)
    blocks = [block for block in blocks_of(model) if "stages" not in cut or hasattr(block, "mlp")]
    assert len(blocks) == count and find_module(model, "67%") is model.get_submodule(cut)
    layer = model.feature_info[intermediate_layer(model)[0]]["module"]
    assert layer >= cut[: len(layer)], "the head would bypass the usual cut, and its cache"


@pytest.mark.usefixtures("shared_cache")
def test_a_transformer_is_frozen_by_depth_at_any_size_and_each_block_has_its_rate():
    space = {"backbone": "test_vit", "image_size": 40, "freeze": "50%", "layer_decay": 0.5}
    trainer = classifier(**space, trunk_lr=0.08, lr=1)
    rates = {w: g["peak_lr"] for g in trainer.loop.optimizer.param_groups for w in g["params"]}
    backbone = trainer.module.model.backbone
    by_block = [rates.get(block.mlp.fc1.weight) for block in backbone.blocks]
    assert by_block == [None, None, None, 0.02, 0.04, 0.08] and rates[backbone.norm.weight] == 0.08
    trainer.step()
    assert trainer.module._features.keys() == {"train", "val"}
    assert "ONNX" not in exported(trainer, "model")[1]


def dataset(folder="photos", **data):
    return open_dataset(SearchData(path=folder, **data), 20, 0, cache_folder())


def test_folds_are_stratified_keep_groups_whole_and_leave_the_test_split_out():
    class_folders(Path("photos"), count=30)
    data = dataset(folds=4, test_fraction=0.2, group=r"^(.*\d)\.")
    assert data.fold_count == 4 and (data.folds[data.splits["test"]] == -1).all()
    held = [data.at_fold(fold).splits for fold in range(4)]
    assert sum(len(each["val"]) for each in held) == 72 == len(data.at_fold(4).splits["train"])
    for splits in held:
        assert np.bincount(data.labels[splits["val"]]).tolist() == [6, 6, 6]
        assert not np.isin(splits["train"], [*splits["val"], *splits["test"]]).any()
    for label, folder in enumerate(sorted(Path("photos").iterdir())):
        for number, file in enumerate(sorted(folder.iterdir())):
            file.rename(folder / f"patient{label}{number // 5}-{number:02}.png")
    assert set(np.ptp(dataset(folds=3, group=r"patient\d+").folds.reshape(-1, 5), axis=1)) == {0}
    with pytest.raises(UserError, match="make only 6"):
        dataset(folds=9, group=r"patient\d+")


def test_folds_are_automatic_only_in_place_of_a_small_split_that_tunekit_makes():
    class_folders(Path("photos"), count=20)
    assert dataset(folds="auto").fold_count == 5
    assert dataset(folds="auto").fingerprint() != dataset().fingerprint()
    for split, first in (("train", 0), ("val", 20)):
        class_folders(Path("split", split), first=first)
    assert dataset("split", folds="auto").fold_count == 0
    assert dataset(None, folds="auto").fold_count == 0


def test_a_validation_split_that_tunekit_makes_keeps_to_its_limit():
    splits = dataset(None, max_val_size=100).splits
    assert abs(len(splits["val"]) - 100) <= 5 and len(splits["train"]) > 1600


@pytest.mark.parametrize("space", [PROBE, {"max_epochs": 2}])
def test_each_fold_adds_to_one_score_and_the_export_has_seen_them_all(space):
    write_photos(Path("photos"), ["a", "b", "c"])
    overrides = SPLITS | {"data.path": "photos", "data.folds": 3}
    new = building.builder("classification", TINY | space, overrides)
    whole, resumed = new(), new()
    whole.step()
    resumed.load_state_dict(whole.state_dict())
    last = [[trainer.step() for _ in range(2)][-1] for trainer in (whole, resumed)]
    assert last[0]["val_loss"] == last[1]["val_loss"]
    logits, labels = map(torch.cat, zip(*whole.state_dict()["held_out"], strict=True))
    assert len(labels) == whole.sizes["train"] + whole.sizes["val"]
    assert last[0]["acc1"] == pytest.approx(float((logits.argmax(1) == labels).float().mean()))
    _, findings = exported(whole, "model")
    assert findings["Trained on"].startswith(f"{len(labels)} images") and whole.test()
    if space is PROBE:  # All folds share one table, and the test split has another.
        assert len(list((cache_folder() / "features").iterdir())) == 2
