"""Classification under the trainer contract."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image

from tunekit.contract import Context
from tunekit.export.packaging import package
from tunekit.spec.settings import Part
from tunekit.tasks.classification.data import open_dataset, reopen_dataset
from tunekit.tasks.classification.export import shipment
from tunekit.tasks.classification.module import ClassificationModule
from tunekit.tasks.classification.own_data import OwnSource
from tunekit.tasks.classification.plots import pictures
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.tasks.classification.sources import Source, StoredSource
from tunekit.tasks.sharing import shared_dataset
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything
from tunekit.training.trainer import LoopTrainer


class ClassificationTrainer(LoopTrainer):
    module: ClassificationModule

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        chosen = ClassificationParams.model_validate(params)
        hardware = Hardware(context.device, settings.training)
        seed_everything(context.seed)
        source = _open_source(chosen, settings, context)
        parts = Parts(settings.import_folders)
        self.module = ClassificationModule(chosen, source, parts, hardware, context)
        self._dropout = chosen.dropout
        loop = Loop(self.module, chosen, settings, hardware, context)
        super().__init__(loop, source.sizes, self.module.assembly.config)

    def pictures(self) -> Iterator[tuple[str, Image]]:
        return pictures(self.module)

    def export(self, folder: Path) -> None:
        super().export(folder)
        package(folder, shipment(self.module, self._dropout), self.context)


def _open_source(params: ClassificationParams, settings: TrialSettings, context: Context) -> Source:
    if isinstance(params.dataset, Part):
        return OwnSource(params, settings, context)
    dataset = shared_dataset(settings, context.cache, reopen_dataset, open_dataset)
    return StoredSource(dataset, params.image_size, settings.sample_limit, context.device)
