"""Segmentation under the trainer contract."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image

from tunekit.contract import Context
from tunekit.export.packaging import package
from tunekit.tasks.segmentation.data import open_dataset, reopen_dataset
from tunekit.tasks.segmentation.export import shipment
from tunekit.tasks.segmentation.module import SegmentationModule
from tunekit.tasks.segmentation.plots import pictures
from tunekit.tasks.segmentation.settings import SegmentationParams, TrialSettings
from tunekit.tasks.sharing import shared_dataset
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.trainer import LoopTrainer


class SegmentationTrainer(LoopTrainer):
    module: SegmentationModule

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        chosen = SegmentationParams.model_validate(params)
        hardware = Hardware(context.device, settings.training)
        dataset = shared_dataset(settings, context.cache, reopen_dataset, open_dataset)
        self.module = module = SegmentationModule(chosen, dataset, settings, hardware, context)
        loop = Loop(module, chosen, settings, hardware, context)
        super().__init__(loop, module.sizes, module.config)

    def pictures(self) -> Iterator[tuple[str, Image]]:
        return pictures(self.module)

    def export(self, folder: Path) -> None:
        super().export(folder)
        package(folder, shipment(self.module), self.context)
