"""Classification under the trainer contract."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from tunekit.contract import Context, Metrics
from tunekit.errors import UserError
from tunekit.spec.settings import Part
from tunekit.tasks.classification.dataset import Dataset, open_dataset, reopen_dataset
from tunekit.tasks.classification.lesson import ClassificationLesson
from tunekit.tasks.classification.pictures import pictures
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.tasks.classification.sources import OwnSource, Source, StoredSource
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything


class ClassificationTrainer:
    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        chosen = ClassificationParams.model_validate(params)
        hardware, parts = (
            Hardware(context.device, settings.training),
            Parts(settings.import_folders),
        )
        seed_everything(context.seed)
        source: Source
        if isinstance(chosen.dataset, Part):
            workers = settings.training.loader_workers
            source = OwnSource(chosen, parts, context.data, workers, context.device)
        else:
            dataset = _shared_dataset(settings, context.cache)
            source = StoredSource(dataset, chosen.image_size, context.device)
        self.samples = {split: len(rows) for split, rows in source.splits.items()}
        if limit := settings.sample_limit:
            source.splits = {
                s: r[:: len(r) // limit or 1][:limit] for s, r in source.splits.items()
            }
        self.lesson = ClassificationLesson(chosen, source, parts, hardware, context)
        self.loop = Loop(self.lesson, chosen, settings, hardware, context)

    def step(self) -> Metrics:
        return self.loop.run_epoch()

    def is_done(self) -> bool:
        return self.loop.is_done()

    def state_dict(self) -> dict[str, Any]:
        return self.loop.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.load_state_dict(state)

    def test(self) -> Metrics:
        return self.loop.evaluate("test") if self.samples["test"] else {}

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


@lru_cache(maxsize=1)
def _shared_dataset(settings: TrialSettings, cache: Path) -> Dataset:
    assert settings.handle is not None
    if dataset := reopen_dataset(settings.handle, settings.side, cache):
        return dataset
    dataset = open_dataset(settings.data, settings.side, settings.split_seed, cache)
    if dataset.publish().fingerprint != settings.handle.fingerprint:
        raise UserError(f"the data in {settings.data.path} changed while the search ran")
    return dataset
