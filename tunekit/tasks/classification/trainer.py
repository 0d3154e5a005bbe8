"""Classification under the trainer contract."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from tunekit.contract import Context
from tunekit.errors import UserError
from tunekit.spec.settings import Part
from tunekit.tasks.classification.dataset import Dataset, open_dataset, reopen_dataset
from tunekit.tasks.classification.lesson import ClassificationLesson
from tunekit.tasks.classification.own_data import OwnSource
from tunekit.tasks.classification.pictures import pictures
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.tasks.classification.sources import Source, StoredSource
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything
from tunekit.training.trainer import LoopTrainer


class ClassificationTrainer(LoopTrainer):
    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        chosen = ClassificationParams.model_validate(params)
        hardware = Hardware(context.device, settings.training)
        seed_everything(context.seed)
        source = _open_source(chosen, settings, context)
        parts = Parts(settings.import_folders)
        self.lesson = ClassificationLesson(chosen, source, parts, hardware, context)
        super().__init__(Loop(self.lesson, chosen, settings, hardware, context), source.sizes)

    def illustrate(self) -> None:
        with self.loop.evaluating():
            for name, picture in pictures(self.lesson):
                self.loop.context.log_image(name, picture)

    def export(self, folder: Path) -> None:
        """Write what `model.load_classifier` reads: all weights, frozen ones too."""
        config = json.dumps(self.lesson.assembly.config, indent=2)
        (folder / "model.json").write_text(config, encoding="utf-8")
        with self.loop.evaluating():
            state = self.lesson.model.state_dict()
            weights = {key: value.cpu().contiguous().clone() for key, value in state.items()}
        save_file(weights, folder / "model.safetensors")


def _open_source(params: ClassificationParams, settings: TrialSettings, context: Context) -> Source:
    if isinstance(params.dataset, Part):
        return OwnSource(params, settings, context)
    dataset = _shared_dataset(settings, context.cache)
    return StoredSource(dataset, params.image_size, settings.sample_limit, context.device)


@lru_cache(maxsize=1)
def _shared_dataset(settings: TrialSettings, cache: Path) -> Dataset:
    assert settings.handle is not None
    if dataset := reopen_dataset(settings.handle, settings.side, cache):
        return dataset
    dataset = open_dataset(settings.data, settings.side, settings.split_seed, cache)
    if dataset.publish().fingerprint != settings.handle.fingerprint:
        raise UserError(f"the data in {settings.data.path} changed while the search ran")
    return dataset
