"""The trainer on its own, without Ray, Optuna or MLflow."""

import copy
import shutil
from pathlib import Path

import pytest
import timm
import torch
from support import building
from support.images import class_folders

from tunekit.data.cache import cache_folder
from tunekit.errors import SpecError
from tunekit.models import backbones, feature_cache
from tunekit.tasks.classification.model import load_classifier
from tunekit.tasks.sharing import _reopened
from tunekit.training.cuda_graphs import noting_waits


@pytest.fixture
def build():
    class_folders(Path("photos"), count=20)

    def build(device="cpu", precision="auto", **space):
        overrides = {"data.path": "photos", "training.precision": precision, "search.epochs": 4}
        space = building.TINY | {"batch_size": 8} | space
        return building.build("classification", space, overrides, device_type=device)

    return build


@pytest.mark.parametrize("freeze", ["all", "layer2"])
@pytest.mark.parametrize("augment", ["none", "light"])
def test_cached_features_train_what_a_live_trunk_trains(build, monkeypatch, freeze, augment):
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "cache_limit", lambda: 0)
        live = build(precision="float32", freeze=freeze, augment=augment).step()
    assert not (cache_folder() / "features").exists()
    cached = build(precision="float32", freeze=freeze, augment=augment).step()
    assert cached == pytest.approx(live, rel=1e-3)
    assert len(list((cache_folder() / "features").iterdir())) == (2 if augment == "none" else 1)


def test_features_are_shared_only_where_they_are_the_same(build):
    def tables(**space):
        build(freeze="all", **space)
        return len(list((cache_folder() / "features").iterdir())) // 2

    assert [tables(), tables(lr=0.5, dropout=0.1, batch_size=4), tables(image_size=12)] == [1, 1, 2]
    assert tables(backbone="resnet10t") == 3


def test_frozen_layers_never_change_and_the_export_is_the_whole_model(build, tmp_path):
    trainer = build(freeze="layer2", augment="light", precision="float32")
    trainer.export(tmp_path)
    before = copy.deepcopy(load_classifier(tmp_path).state_dict())
    trainer.step()
    trainer.export(tmp_path)
    model = load_classifier(tmp_path)
    changed = {key for key, value in model.state_dict().items() if not value.equal(before[key])}
    assert {key.split(".")[1] for key in changed} == {"layer3", "layer4", "1"}
    assert (
        changed
        <= {key.removeprefix("model.") for key in trainer.state_dict()["weights"]}
        < before.keys()
    )
    assert model.classes == ["blue", "green", "red"]


def test_each_backbone_gets_its_own_normalisation(build, tmp_path):
    build(backbone="test_vit", image_size=32).export(tmp_path)
    assert load_classifier(tmp_path).mean.flatten().tolist() == [127.5] * 3
    build(backbone="resnet10t").export(tmp_path)
    assert load_classifier(tmp_path).mean[0] == pytest.approx(0.485 * 255)


def test_balanced_sampling_draws_each_class_equally_often(build):
    class_folders(Path("photos"), count=200, first=20, labels=["red"])
    trainer = build(balanced=True)
    drawn = [rows for epoch in range(10) for rows in trainer.loop.sampler.batches(epoch)]
    labels = torch.cat([batch.labels for batch in trainer.module.batches(drawn)])
    assert (labels.bincount() / len(labels)).tolist() == pytest.approx([1 / 3] * 3, abs=0.04)


def test_a_trial_rebuilds_a_store_that_the_cache_has_lost(build):
    trainer = build()
    shutil.rmtree(cache_folder())
    _reopened.cache_clear()
    again = type(trainer)(trainer.loop.params.model_dump(), trainer.loop.context)
    assert again.step() == trainer.step()


def test_a_rate_that_diverges_fails_and_names_the_step(build):
    with pytest.raises(FloatingPointError, match=r"at step \d"):
        build(lr=1e18, optimizer="sgd").step()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"backbone": "restnet18"}, "space.backbone: .*did you mean 'resnet18'"),
        ({"backbone": "resnet18.a1_in2k"}, "did you mean 'resnet18.a1_in1k'"),
        ({"freeze": {"choice": ["all", "layers3"]}}, "space.freeze: .*did you mean 'layer3'"),
        ({"backbone": "convnext_atto", "image_size": 8}, "cannot run on images of 8 pixels"),
    ],
)
def test_models_are_checked_before_any_trial(build, space, message):
    with pytest.raises(SpecError, match=message):
        build(**space)


def test_missing_weights_are_never_replaced_by_random_ones(build, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(backbones, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", unreachable)
    with pytest.raises(SpecError, match=r"no route.*space\.pretrained=false"):
        build(pretrained=True)


@pytest.mark.gpu
@pytest.mark.parametrize("space", [{"augment": "strong"}, {"freeze": "layer2"}, {"freeze": "all"}])
def test_on_a_gpu_it_learns_and_no_step_waits_for_the_device(build, space):
    trainer = build(device="cuda", lr=0.01, **space)
    first = trainer.step()
    with noting_waits() as waits:
        trainer.loop.train_epoch()
    assert 1 <= len(waits) <= 3 and trainer.step()["train_loss"] < first["train_loss"]
