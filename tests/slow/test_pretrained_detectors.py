"""The detectors of `transformers`: DETR with its real weights, and tiny random ones of others."""

import json
from pathlib import Path

import mlflow
import pytest
import torch
from PIL import Image
from support import building
from support.tiny_detectors import tiny_detector

from tunekit.data.cache import cache_folder
from tunekit.driver.specs import fit_defaults, load_any_spec
from tunekit.engine.placement import Machine
from tunekit.errors import SpecError
from tunekit.tasks.detection.model import load_detector

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_cache")]

SHORT = building.DENSE_SHORT | {"training.precision": "float32"}


def build(source, **space):
    model = {"name": "transformers", "source": str(source)}
    space = {"model": model, "image_size": 96, "batch_size": 4} | space
    return building.build("detection", space, SHORT)


@pytest.mark.parametrize("kind", ["facebook/detr-resnet-50", "rt_detr_v2", "d_fine"])
def test_it_trains_and_its_mlflow_model_finds_what_evaluation_found(kind):
    trainer = build(kind if "/" in kind else tiny_detector(kind))
    before = building.weights_digest(trainer)
    assert trainer.step()["train_loss"] > 0 and building.weights_digest(trainer) != before
    (winner := Path("winner")).mkdir()
    trainer.export(winner)
    assert "transformers==" in (winner / "requirements.txt").read_text()

    row = trainer.module.splits["val"][:1]
    with trainer.loop.evaluating():
        _, expected = trainer.module.outcomes(row)[row[0]]
    file = cache_folder() / "samples/shapes" / str(trainer.module.dataset.names[row[0]])
    found = load_detector(winner).detect(Image.open(file))
    assert len(expected.scores) and found["scores"].numpy() == pytest.approx(expected.scores, 1e-3)
    served = mlflow.pyfunc.load_model(str(winner)).predict({"image": [file.read_bytes()]})
    assert list(served["scores"][0]) == pytest.approx(expected.scores, 1e-3)
    config = json.loads((winner / "model.json").read_text())
    assert config["classes"][0] == "disc"
    assert config["transformers"]["model_type"] == ("detr" if "/" in kind else kind)


def test_boxes_reach_the_loss_and_come_back_in_the_same_pixels():
    trainer = build(tiny_detector("rt_detr_v2"), lr=2e-3, trunk_lr=2e-3, image_size=80)
    module, loop = trainer.module, trainer.loop
    batch = next(module.batches([module.rows[:2]], plain=True))
    loop.set_training_mode()
    for _ in range(80):
        loop.backward(batch)
        loop.update(rate=1)
    with loop.evaluating():
        found = module.model(batch.images)
    for objects, true in zip(found, batch.targets, strict=True):
        assert torch.cdist(objects["boxes"][:3], true["boxes"], p=float("inf")).min() < 5


def test_a_gpu_prefers_one_unless_the_light_model_is_asked_for(no_downloads):
    def models(*overrides, gpus):
        spec = fit_defaults(load_any_spec("detection", overrides, None), None, [Machine(8, gpus)])
        return spec.space.extremes("model")

    assert models(gpus=1) == ["transformers"]
    assert models(gpus=0) == models("space.model=light", gpus=1) == ["light"]


def test_a_source_that_is_no_detector_is_refused_before_any_trial(tmp_path):
    with pytest.raises(SpecError, match="cannot be loaded as a detector"):
        build(tmp_path)
