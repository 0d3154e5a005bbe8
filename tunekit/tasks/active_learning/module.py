"""The trainer of active learning, whose trial is a whole labelling campaign."""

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
    LabelSchedule,
    Picker,
    compare,
    trains_each_round,
)
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.pools import ClassificationPool, SegmentationPool
from tunekit.tasks.active_learning.settings import ActiveParams, Coverage, TrialSettings
from tunekit.tasks.active_learning.task import model_task
from tunekit.training.footprint import footprint
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.settings import SharedSettings
from tunekit.training.trainer import write_model


class Trainer:
    """Runs a campaign, in steps that each spend an equal share of the label budget.

    It is not a `TaskTrainer`, since it builds a new loop for each round.
    """

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings = TrialSettings.model_validate(context.settings)
        data = settings.data
        self.context = context
        self._params = chosen = ActiveParams.model_validate(params)
        self._model_task = model_task(data)
        hardware = Hardware(context.device, settings.training)
        dataset = self._model_task.load_trial_data(settings, context)
        pool_class = ClassificationPool if data.task == "classification" else SegmentationPool
        self._pool = pool = pool_class(dataset, chosen, settings, hardware, context)
        self.sizes = pool.sizes
        self._whole_plan = LabelSchedule(data.first_labels, data.label_budget, context.epochs)
        # A `sample_limit` can leave less than the budget.
        available = len(pool.splits["train"])
        first, budget = min(data.first_labels, available), min(data.label_budget, available)
        self._plan = LabelSchedule(first, budget, context.epochs)
        self.learner = Learner(pool, chosen, settings, hardware, context)
        self.campaign = Campaign(self.learner, self._plan, context.seed)
        self._curve: list[float] = []

    def step(self) -> Metrics:
        """Label up to the next milestone, and return the validation metrics there."""
        if not self._curve:
            self._advance()
        metrics = self._advance()
        progress = {
            "label_auc": self._plan.area(self._curve),
            "labels": len(self.campaign.labelled),
        }
        cost = footprint(self._pool.module, self._pool.module.config, self.context)
        return progress | metrics | self.learner.metrics | cost

    def evaluate(self, split: str) -> Metrics:
        """Return the metrics of `split`, with the labels so far."""
        return self.learner.measure(split)

    def test(self) -> Metrics:
        """Return the test metrics at the full budget, even if the search ended earlier."""
        self._finish()
        return self.evaluate("test") if self.sizes["test"] else {}

    def export(self, folder: Path) -> None:
        """Package the model at the full budget, with a comparison against random labelling."""
        self._finish()
        write_model(self._pool.module.model, self._pool.module.config, folder)
        info = self._pool.module.export_info()
        info = replace(info, config={**info.config, "dropout": self._params.dropout})
        package_model(folder, self._model_task.name, self._model_task.package, info, self.context)
        self._compare_with_random(folder)

    def illustrate(self) -> None:
        """Log the learning curve, the calibration and the latest picks."""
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
        """The loop of a last round on random labels, for `check` and `lr-find`."""
        rng, rows = np.random.default_rng(self.context.seed), self._pool.splits["train"]
        return self.learner.loop_on(rng.choice(rows, self._plan.budget, replace=False))

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        """Estimate the seconds of an average step, from splits cut down to `limit`."""
        params, plan, splits = self._params, self._whole_plan, self._pool.splits
        loop = self.loop
        rounds = plan.rounds(params.round_size)

        trained_at = {*plan.milestones, *(rounds if trains_each_round(params) else [])}
        samples = sum(max(count, params.min_batches * params.batch_size) for count in trained_at)
        epochs = params.round_epochs * samples / loop.sampler.epoch_size
        training = mean_seconds(loop.train_epoch) * epochs

        picker = Picker(self.learner.predictor, params, splits["train"][:1], self.context.seed)
        looked_at = min(self.sizes["train"], params.pool_size or self.sizes["train"])
        if isinstance(params.heuristic, Coverage):
            looked_at = min(looked_at, params.heuristic.candidates)
        picking = mean_seconds(lambda: picker.pick(splits["train"], params.round_size))
        picking *= looked_at / len(splits["train"])

        scoring = mean_seconds(lambda: self.evaluate("val"))
        scoring *= self.sizes["val"] / len(splits["val"])
        return (training + picking * len(rounds) + scoring * len(plan.milestones)) / plan.steps

    def _compare_with_random(self, folder: Path) -> None:
        state = copy.deepcopy(self.state_dict())  # The comparison trains the model again.
        split = "test" if self.sizes["test"] else "val"
        found = compare(self.learner, self._plan, self.campaign.picked, split, self.context.seed)
        self.load_state_dict(state)
        found.write(folder / "against_random.csv")
        picture = plots.against_random(found, self._params.heuristic.name)
        picture.save(folder / "against_random.png")
        self.context.log_image("against_random", picture)
        add_findings(folder, found.findings())

    def _advance(self) -> Metrics:
        self.campaign.advance_to(self._plan.milestones[len(self._curve)])
        metrics = self.evaluate("val")
        self._curve.append(metrics[self._pool.accuracy])
        return metrics

    def _finish(self) -> None:
        while len(self._curve) <= self._plan.steps:
            self._advance()
