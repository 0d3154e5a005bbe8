"""A labelling campaign under the trainer contract."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.contract import Context, Metrics
from tunekit.export.packaging import add_findings, package_model
from tunekit.progress import mean_seconds
from tunekit.tasks.active_learning import plots
from tunekit.tasks.active_learning.campaign import (
    Campaign,
    Picker,
    Plan,
    compare,
    trains_each_round,
)
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.module import ClassificationPool, Pool
from tunekit.tasks.active_learning.settings import ActiveParams, Coverage, TrialSettings
from tunekit.tasks.active_learning.task import model_task
from tunekit.tasks.classification.data import open_dataset, reopen_dataset
from tunekit.tasks.sharing import shared_dataset
from tunekit.training.diagnostics import footprint
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.settings import SharedSettings
from tunekit.training.trainer import write_model


class ActiveLearningTrainer:
    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        self._params = chosen = ActiveParams.model_validate(params)
        hardware = Hardware(context.device, settings.training)
        self._pool = pool = _open_pool(chosen, settings, hardware, context)
        self.context, self.sizes, data = context, pool.sizes, settings.data
        self._model_task = model_task(data)
        self._whole_plan = Plan(data.first_labels, data.label_budget, context.epochs)
        there = len(pool.splits["train"])  # A `sample_limit` can leave less than the budget.
        first, budget = min(data.first_labels, there), min(data.label_budget, there)
        self._plan = Plan(first, budget, context.epochs)
        self.learner = Learner(pool, chosen, settings, hardware, context)
        self.campaign = Campaign(self.learner, self._plan, context.seed)
        self._curve: list[float] = []

    def step(self) -> Metrics:
        if not self._curve:
            self._advance()
        metrics = self._advance()
        progress = {
            "label_auc": self._plan.area(self._curve),
            "labels": len(self.campaign.labelled),
        }
        cost = footprint(self._pool.module, self._pool.config, self.context.device)
        return progress | metrics | self.learner.metrics | cost

    def evaluate(self, split: str) -> Metrics:
        return self.learner.measure(split)

    def test(self) -> Metrics:
        """At the full budget, even if the search ended before this campaign did."""
        self._finish()
        return self.evaluate("test") if self.sizes["test"] else {}

    def export(self, folder: Path) -> None:
        self._finish()
        write_model(self._pool.module.model, self._pool.config, folder)
        info = self._pool.module.export_info()
        info = replace(info, config={**info.config, "dropout": self._params.dropout})
        package_model(folder, self._model_task.name, self._model_task.package, info, self.context)
        state, split = copy.deepcopy(self.state_dict()), "test" if self.sizes["test"] else "val"
        found = compare(self.learner, self._plan, self.campaign.picked, split, self.context.seed)
        self.load_state_dict(state)
        found.write(folder / "against_random.csv")
        picture = plots.against_random(found, self._params.heuristic.name)
        picture.save(folder / "against_random.png")
        self.context.log_image("against_random", picture)
        add_findings(folder, found.findings())

    def illustrate(self) -> None:
        pool, log = self._pool, self.context.log_image
        labels = self._plan.milestones[: len(self._curve)]
        log("curve", plots.curve(labels, self._curve, f"val {pool.accuracy}"))
        averaged = self._params.average_passes
        _, calibration = self.learner.predictor.measure("val", pool.splits["val"], averaged)
        log("calibration", plots.reliability(calibration))
        log("picks", plots.latest_picks(pool, self.campaign.labelled[self._plan.first :]))

    def state_dict(self) -> dict[str, Any]:
        return self.learner.state_dict() | self.campaign.state_dict() | {"curve": list(self._curve)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state)
        self.campaign.load_state_dict(state)
        self._curve = list(state["curve"])

    @property
    def loop(self) -> Loop:
        """For `check` and `lr-find`: a last round, on random labels."""
        rng, rows = np.random.default_rng(self.context.seed), self._pool.splits["train"]
        return self.learner.loop_on(rng.choice(rows, self._plan.budget, replace=False))

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        params, plan, splits = self._params, self._whole_plan, self._pool.splits
        loop, rounds = self.loop, plan.rounds(params.round_size)
        trained_at = {*plan.milestones, *(rounds if trains_each_round(params) else [])}
        samples = sum(max(count, params.min_batches * params.batch_size) for count in trained_at)
        training = (
            mean_seconds(loop.train_epoch) * params.round_epochs * samples / loop.sampler.epoch_size
        )
        picker = Picker(self.learner.predictor, params, splits["train"][:1], self.context.seed)
        limits = [self.sizes["train"], params.pool_size or self.sizes["train"]]
        limits += [params.heuristic.candidates] if isinstance(params.heuristic, Coverage) else []
        picking = mean_seconds(lambda: picker.pick(splits["train"], params.round_size))
        picking *= min(limits) / len(splits["train"])
        scoring = (
            mean_seconds(lambda: self.evaluate("val")) * self.sizes["val"] / len(splits["val"])
        )
        return (training + picking * len(rounds) + scoring * len(plan.milestones)) / plan.steps

    def _advance(self) -> Metrics:
        self.campaign.advance_to(self._plan.milestones[len(self._curve)])
        metrics = self.evaluate("val")
        self._curve.append(metrics[self._pool.accuracy])
        return metrics

    def _finish(self) -> None:
        while len(self._curve) <= self._plan.steps:
            self._advance()


def _open_pool(
    params: ActiveParams, settings: TrialSettings, hardware: Hardware, context: Context
) -> Pool:
    if settings.data.task == "classification":
        images = shared_dataset(settings, context.cache, reopen_dataset, open_dataset)
        return ClassificationPool(images, params, settings, hardware, context)
    # Imported here, since the decoders take seconds to load.
    from tunekit.tasks.active_learning.mask_pool import SegmentationPool
    from tunekit.tasks.segmentation import data as masks

    pairs = shared_dataset(settings, context.cache, masks.reopen_dataset, masks.open_dataset)
    return SegmentationPool(pairs, params, settings, hardware, context)
