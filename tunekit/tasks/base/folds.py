"""A trial that cross-validates, and what it needs of a task's trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import mean, median_high
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.export.packaging import add_findings
from tunekit.spec.settings import Part
from tunekit.tasks.base.module import TaskTrainer
from tunekit.training.loop import Loop

Predictions = tuple[Tensor, Tensor]
"""A model's outputs, and what tells their truth, on the CPU. Those of folds can be concatenated."""


class FoldableTrainer(TaskTrainer, ABC):
    """A trainer that can hold out one fold of its data set, which has `at_fold`."""

    def __init__(
        self, params: Mapping[str, Any], context: Context, fold: int | None = None
    ) -> None:
        """With a `fold`, that one is the validation split. One past the last holds nothing out."""
        self._params, self._fold = params, fold
        if fold is not None and not self._reads_scores(params):
            training = context.settings["training"] | {"eval_every": context.epochs}
            context = replace(context, settings={**context.settings, "training": training})
        super().__init__(params, context)

    def load_data(self, params: Any, settings: Any, context: Context) -> Any:
        dataset = super().load_data(params, settings, context)
        return dataset if self._fold is None else dataset.at_fold(self._fold)

    def is_done(self) -> bool:
        return self.loop.epoch >= self.context.epochs or super().is_done()

    @abstractmethod
    def predictions(self) -> Predictions:
        """Return what the model says of the validation split."""

    @abstractmethod
    def measure(self, held_out: list[Predictions]) -> Metrics:
        """Return the metrics of the first folds together, from the `predictions` of each."""

    @abstractmethod
    def pictures_of(self, held_out: list[Predictions]) -> Iterator[tuple[str, Image]]:
        """Yield pictures of the first folds together."""

    def export(self, folder: Path, held_out: Predictions | None = None) -> None:
        """Package the model. If it has seen all folds, `held_out` has their `predictions`."""
        super().export(folder)

    def _reads_scores(self, params: Mapping[str, Any]) -> bool:
        """Whether training depends on the scores of the epochs before the last."""
        chosen = self.task.read_params(params)
        return chosen.patience is not None or isinstance(chosen.hooks, Part)


class BaseFoldTrainer:
    """Cross-validates. A step trains a new model without one fold, and scores all folds so far.

    The model that is exported is then trained on all of them. A subclass sets the two attributes.
    """

    trainer_class: ClassVar[type[FoldableTrainer]]
    module_class: ClassVar[type[Any]]

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        self._params = params
        self._folds = context.epochs
        settings = dict(context.settings)
        self._context = replace(context, epochs=settings.pop("fold_epochs"), settings=settings)
        self._held_out: list[Predictions] = []
        self._results: list[tuple[int, Metrics]] = []
        """For each fold so far, the number of its steps and its latest metrics."""
        self.trainer = self.trainer_class(params, self._context, fold=0)
        """The trainer of the latest fold."""
        self._next_fold: int | None = 0
        """The fold of `trainer`, while that has not been trained."""
        self.sizes = self.trainer.sizes

    @property
    def loop(self) -> Loop:
        """The loop of the latest fold, for `check` and `lr-find`."""
        return self.trainer.loop

    def step(self) -> Metrics:
        """Train without the next fold, and return the metrics of all samples held out so far.

        What cannot be pooled, such as the training loss or a hook's metric, is the folds' mean.
        """
        self._begin(len(self._held_out))
        steps, metrics = 1, self.trainer.step()
        while not self.trainer.is_done():
            steps, metrics = steps + 1, metrics | self.trainer.step()
        self._results.append((steps, metrics))
        self._held_out.append(self.trainer.predictions())
        shared = (name for name in metrics if all(name in each for _, each in self._results))
        means = {name: mean(each[name] for _, each in self._results) for name in shared}
        return means | self.trainer.measure(self._held_out)

    def state_dict(self) -> dict[str, Any]:
        return {"held_out": list(self._held_out), "results": list(self._results)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._held_out, self._results = list(state["held_out"]), list(state["results"])

    def step_seconds(self, shared: Any, limit: int) -> float:
        """Estimate the seconds of a fold."""
        shared = shared.model_copy(update={"training": self.trainer.module.settings.training})
        return self.trainer.step_seconds(shared, limit) * self.trainer.context.epochs

    def illustrate(self) -> None:
        """Log pictures of what was predicted for the samples while they were held out."""
        for name, picture in self.trainer.pictures_of(self._held_out):
            self._context.log_image(name, picture)

    def export(self, folder: Path) -> None:
        """Train on all folds, for as long as they usually did, and package that model."""
        self._begin(self._folds)
        for _ in range(median_high(steps for steps, _ in self._results)):
            self.trainer.step()
        self.trainer.export(folder, pooled(self._held_out))
        scores = f"each of a trial's {self._folds} epochs is one fold, and its score pools them"
        add_findings(folder, {"Folds": scores})

    def test(self) -> Metrics:
        """Return the test metrics of the model that `export` has trained."""
        return self.trainer.test()

    def _begin(self, fold: int) -> None:
        if fold != self._next_fold:
            self.trainer = self.trainer_class(self._params, self._context, fold)
        self._next_fold = None


def pooled(held_out: list[Predictions]) -> Predictions:
    """Return the predictions of several folds as one."""
    outputs, truths = zip(*held_out, strict=True)
    return torch.cat(outputs), torch.cat(truths)
