"""A trial of detection or segmentation, with the refit before its export."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.contract import Context, Metrics
from tunekit.export.packaging import add_findings
from tunekit.tasks.base.module import TaskTrainer
from tunekit.tasks.dense.module import DenseModule
from tunekit.tasks.dense.near_duplicates import near_duplicates
from tunekit.tasks.dense.settings import REFIT_SHARE
from tunekit.training.loop import Loop
from tunekit.training.settings import Cosine, SharedSettings

_REFIT_WARM_UP = 0.1


class DenseTrainer(TaskTrainer):
    """Runs a trial of detection or segmentation, and can refit its model before the export."""

    module: DenseModule[Any, Any, Any]

    def step(self) -> Metrics:
        self.module.cache_maps()
        metrics = super().step()
        if self.module.extractor is None:
            return metrics
        return metrics | self.module.speeds(self.loop.seconds, self.loop.sampler.epoch_size)

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        self.module.cache_maps()
        return super().step_seconds(shared, limit)

    def export(self, folder: Path) -> None:
        module = self.module
        with self.loop.evaluating():
            findings = module.choose_on_validation() | near_duplicates(module)
        if module.params.refit and not self.context.settings["data"].get("train_on_val"):
            findings |= self.note_training_on_val(self._refit(), "images")
        super().export(folder)
        add_findings(folder, findings)

    def _refit(self) -> int:
        """Train on for a while with the validation split too, and return the number of images."""
        module, params = self.module, self.module.params
        self.loop.adopt_average()
        views = math.ceil(REFIT_SHARE * self.loop.epoch * self.loop.sampler.epoch_size)
        images = module.train_on_val_too()
        module.cache_maps()
        rates = {"lr": params.lr, "trunk_lr": params.trunk_lr}
        changes: dict[str, Any] = {key: rate and REFIT_SHARE * rate for key, rate in rates.items()}
        changes |= {"schedule": Cosine(), "warmup_epochs": _REFIT_WARM_UP}
        shared = module.settings.model_copy(update={"epoch_size": max(2, views)})
        context = replace(self.context, epochs=1, recorder=Context().recorder)
        self.loop = Loop(
            module, params.model_copy(update=changes), shared, module.hardware, context
        )
        self.loop.train_epoch()
        return images
