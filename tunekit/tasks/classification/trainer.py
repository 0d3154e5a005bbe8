"""Classification under the trainer contract."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from tunekit.contract import Context, Metrics
from tunekit.errors import UserError
from tunekit.tasks.classification.dataset import Dataset, open_dataset
from tunekit.tasks.classification.lesson import ClassificationLesson
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop


class ClassificationTrainer:
    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        hardware = Hardware(context.device, settings.training)
        self._params = ClassificationParams.model_validate(params)
        self._dataset = _shared_dataset(settings, context.cache)
        self._lesson = ClassificationLesson(self._params, self._dataset, hardware, context)
        self._loop = Loop(self._lesson, self._params, hardware, context, settings.epoch_size)

    def step(self) -> Metrics:
        trained = self._loop.train_epoch()
        scores = self._lesson.evaluate("val")
        scores["val_loss"] = scores.pop("loss")
        return scores | trained

    def state_dict(self) -> dict[str, Any]:
        return self._loop.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loop.load_state_dict(state)

    def test(self) -> Metrics:
        return self._lesson.evaluate("test") if len(self._dataset.splits["test"]) else {}

    def export(self, folder: Path) -> None:
        """Write what `model.load_classifier` reads: all weights, frozen ones too."""
        backbone, state = self._lesson.backbone, self._lesson.model.state_dict()
        config = {
            "backbone": backbone.arguments,
            "width": backbone.width,
            "image_size": self._params.image_size,
            "mean": backbone.mean,
            "std": backbone.std,
            "classes": self._dataset.classes,
        }
        (folder / "model.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        weights = {key: value.cpu().contiguous().clone() for key, value in state.items()}
        save_file(weights, folder / "model.safetensors")


@lru_cache(maxsize=1)
def _shared_dataset(settings: TrialSettings, cache: Path) -> Dataset:
    dataset = open_dataset(settings.data, settings.side, settings.split_seed, cache)
    if dataset.fingerprint() != settings.fingerprint:
        raise UserError(f"the data in {settings.data.path} changed while the search ran")
    return dataset
