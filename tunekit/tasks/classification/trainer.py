"""A classification trial: a fitted head, epochs or folds, and the last steps before the export."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.export.packaging import add_findings
from tunekit.models.cross_entropy import cross_entropy
from tunekit.models.linear_probe import fit_temperature
from tunekit.spec.settings import Part
from tunekit.tasks.base.folds import BaseFoldTrainer, FoldableTrainer, Predictions, pooled
from tunekit.tasks.base.stages import SPEED
from tunekit.tasks.classification.batches import OwnSource
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.module import ClassificationModule
from tunekit.tasks.classification.near_duplicates import near_duplicates
from tunekit.tasks.classification.ranking import choose_thresholds
from tunekit.tasks.classification.task import TASK
from tunekit.training.footprint import footprint
from tunekit.training.seeding import seed_everything


class Trainer(FoldableTrainer):
    """Trains on one split of the data. A step is an epoch, and a fitted head alone needs one."""

    task = TASK
    module_class = ClassificationModule
    module: ClassificationModule

    def load_data(self, params: Any, settings: Any, context: Context) -> Any:
        if isinstance(params.dataset, Part):
            seed_everything(context.seed)
            return OwnSource(params, settings, context)
        return super().load_data(params, settings, context)

    def step(self) -> Metrics:
        module = self.module
        if self.loop.epoch == 0 and module.has_fitted_head:
            with torch.no_grad():
                module.fit_head()
            self.loop.restart_average()
        if not module.params.is_probe():
            return super().step()
        scores = self.evaluate("val")
        with self.loop.evaluating():
            speed = {SPEED: module.extractor.speed()}
        return scores | footprint(module, module.config, self.context) | speed

    def is_done(self) -> bool:
        return self.module.params.is_probe() or super().is_done()

    def test(self) -> Metrics:
        if self.module.dataset.has_tags and "thresholds" not in self.module.config:
            self._choose_thresholds(self.predictions())  # The test split must not choose its own.
        return super().test()

    def predictions(self, mirrored: bool = False) -> Predictions:
        """Return the logits, (samples, classes), and the labels of the validation split."""
        module = self.module
        with self.loop.evaluating():
            batches = module.mirrored_predictions() if mirrored else module.predictions("val")
            kept = [(logits.float().cpu(), labels.cpu()) for logits, labels in batches]
        logits, labels = zip(*module.ranks.gathered(kept), strict=True)
        return torch.cat(logits), torch.cat(labels)

    def measure(self, held_out: list[Predictions]) -> Metrics:
        module = self.module
        mine = held_out if module.ranks.rank == 0 else []
        on_device = ((logits.to(module.device), y.to(module.device)) for logits, y in mine)
        return module.measure("val", on_device)

    def pictures_of(self, held_out: list[Predictions]) -> Iterator[tuple[str, Image]]:
        dataset = self.module.dataset
        assert isinstance(dataset, Dataset)
        rows = np.concatenate([dataset.at_fold(n).splits["val"] for n in range(len(held_out))])
        return TASK.import_module("plots").pictures(self.module, rows, [pooled(held_out)])

    def export(self, folder: Path, held_out: Predictions | None = None) -> None:
        """Finish the model and package it. `held_out` is from folds, if it has seen all data."""
        findings = self._finish(held_out)
        with self.loop.evaluating():
            findings |= near_duplicates(self.module)
        super().export(folder)
        add_findings(folder, findings)

    def _finish(self, held_out: Predictions | None) -> dict[str, str]:
        """Apply `refit`, `tta` and `calibrate`, choose any thresholds, and return the findings."""
        module, params, has_tags = self.module, self.module.params, self.module.dataset.has_tags
        if not (params.refit or params.tta or params.calibrate or held_out or has_tags):
            return {}
        self.loop.adopt_average()
        findings = {}
        has_seen_val = held_out is not None or self.context.settings["data"].get("train_on_val")
        if not has_seen_val:
            held_out = self.predictions()
            if params.tta:
                held_out, findings["Mirroring"] = self._try_mirroring(held_out)
        if params.refit and params.is_probe() and not has_seen_val:
            with torch.no_grad():
                module.fit_head(with_val=True)
            has_seen_val = True
        if params.calibrate and held_out and module.trunk is not None:
            held_out, findings["Calibration"] = self._try_calibrating(*held_out)
        elif params.calibrate and has_seen_val:
            findings["Calibration"] = "none, since no data is held out"
        if has_tags:
            findings["Thresholds"] = self._choose_thresholds(held_out)
        train, val = module.splits["train"], module.splits["val"]
        if has_seen_val:
            return self.note_training_on_val(len(np.union1d(train, val)), "images") | findings
        module.config["trained_on"] = ["train"]
        return {"Trained on": f"{len(train):,} images of the training split"} | findings

    def _try_calibrating(self, logits: Tensor, labels: Tensor) -> tuple[Predictions, str]:
        """Keep the fitted temperature if it lowers the loss."""
        temperature = fit_temperature(logits, labels)
        before, after = (_loss(logits / each, labels).mean() for each in (1, temperature))
        if after >= before:
            reason = "the fitted temperature does not lower the validation loss"
            return (logits, labels), f"not needed, since {reason}"
        self.module.divide_logits(temperature)
        losses = f"the validation loss from {before:.4f} to {after:.4f}"
        return (logits / temperature, labels), f"a temperature of {temperature:.2f} takes {losses}"

    def _choose_thresholds(self, held_out: Predictions | None) -> str:
        logits, labels = held_out or self.predictions()
        chosen = choose_thresholds(logits.double().sigmoid().numpy(), labels.bool().numpy())
        self.module.config["thresholds"] = chosen
        span = " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(chosen), max(chosen))))
        images = f"{len(labels):,} images that were {'held out' if held_out else 'trained on too'}"
        return f"a tag is given from a probability of {span}, for the best F1 on {images}"

    def _try_mirroring(self, plain: Predictions) -> tuple[Predictions, str]:
        """Keep mirroring if it lowers the calibrated loss by more than one standard error."""
        logits, labels = plain
        both = (logits + self.predictions(mirrored=True)[0]) / 2
        before, after = (_loss(x / fit_temperature(x, labels), labels) for x in (logits, both))
        gains = before - after
        losses = f"the validation loss from {before.mean():.4f} to {after.mean():.4f}"
        if not gains.mean() > gains.std() / math.sqrt(len(gains)):
            return plain, f"not kept, since it does not clearly help: it takes {losses}"
        self.module.model.mirrors = self.module.config["mirrors"] = True
        return (both, labels), f"kept, since it takes {losses}; it doubles the latency"


class FoldTrainer(BaseFoldTrainer):
    """Cross-validates over the training and validation images."""

    trainer_class = Trainer
    module_class = ClassificationModule


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits, labels, per_sample=True)
