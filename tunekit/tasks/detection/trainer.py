"""Detection under the trainer contract."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image

from tunekit.contract import Context
from tunekit.export.mlmodel import NUMBER, TEXT, list_of
from tunekit.export.packaging import ExportInfo, example_image, package
from tunekit.tasks.detection.data import open_dataset, reopen_dataset
from tunekit.tasks.detection.module import DetectionModule
from tunekit.tasks.detection.settings import DetectionParams, TrialSettings
from tunekit.tasks.sharing import shared_dataset
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.trainer import LoopTrainer

_OUTPUTS = {"boxes": list_of(list_of(NUMBER)), "labels": list_of(TEXT), "scores": list_of(NUMBER)}


class DetectionTrainer(LoopTrainer):
    module: DetectionModule

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        chosen = DetectionParams.model_validate(params)
        hardware = Hardware(context.device, settings.training)
        dataset = shared_dataset(settings, context.cache, reopen_dataset, open_dataset)
        self.module = module = DetectionModule(chosen, dataset, settings, hardware, context)
        loop = Loop(module, chosen, settings, hardware, context)
        super().__init__(loop, module.sizes, module.config)

    def pictures(self) -> Iterator[tuple[str, Image]]:
        from tunekit.tasks.detection.plots import pictures  # It loads matplotlib.

        return pictures(self.module)

    def export(self, folder: Path) -> None:
        super().export(folder)
        facts, example = {"batch_size": self.module.eval_batch_size}, example_image()
        shipment = ExportInfo(task="detection", facts=facts, example=example, outputs=_OUTPUTS)
        package(folder, shipment, self.context)
