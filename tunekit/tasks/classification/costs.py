"""How long a classifier's trials will take, judging by the speeds that trials have measured."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunekit.contract import Metrics
from tunekit.models.portfolio import REFERENCE_SIZE, SCRATCH_CNN, entry_for
from tunekit.tasks.base.stages import BACKWARD, SPEED, Params, TrialView, trained_share

_SIZE_EXPONENT = 2.05
"""Time grows with the area of an image, and a little faster for attention."""
_JOB_SECONDS, _EXPORT_SECONDS, _PICTURE_SECONDS = 2.0, 3.0, 0.5
"""The times to build a model and measure its latency, to package it, and to draw pictures."""
_QUICK_PARAMETERS = 40e6
"""Those times grow with the size of a model that has more parameters."""
_HEAD_MILLISECONDS = 0.12
"""The time to fit a head, for each sample and class, on one core of the reference machine."""
_AUGMENTING_MILLISECONDS = 1.5
"""The time to augment an image of the reference size, on one core of the reference machine."""
_FIRST_GUESS = 2.0
"""Until a trial has measured the machine, it is taken for so many cores of the reference one."""


@dataclass(frozen=True)
class DataShape:
    """What the cost of a trial depends on in the data."""

    sizes: Mapping[str, int]
    """The images in each split. With folds, `train` and `val` are those of one fold."""
    classes: int
    side: int
    """The usual shorter side of an image, in pixels."""
    folds: int = 0
    epoch_size: int | None = None


def is_probe(params: Params) -> bool:
    """Whether a trial only fits a head on a frozen backbone."""
    return params["freeze"] == "all" and params["head"]["name"] == "logistic"


class CostModel:
    """Predicts seconds from the `trials` so far, without a margin. `epochs` is `search.epochs`."""

    def __init__(self, data: DataShape, epochs: int, trials: Sequence[TrialView]) -> None:
        self.data, self.epochs, self._trials = data, epochs, trials
        self._timed = [(t.params, t.metrics) for t in trials if t.metrics and SPEED in t.metrics]
        self._cores = _FIRST_GUESS
        """How many cores of the reference machine a trial's hardware is worth."""
        if self._timed:
            params, metrics = max(self._timed, key=lambda pair: _reference_seconds(pair[0]))
            self._cores = _reference_seconds(params) * metrics[SPEED]

    def image_seconds(self, params: Params) -> float:
        """Return the time of the forward pass for one image in a batch."""
        if found := self._nearest(params):
            growth, metrics = found
            return growth / metrics[SPEED]
        return _reference_seconds(params) / self._cores

    def footprint(self, params: Params) -> Metrics:
        """Return the expected `latency_ms` and `parameters`, or lower bounds for a new backbone."""
        if found := self._nearest(params):
            growth, metrics = found
            # One image has overheads that do not grow with its size.
            latency = metrics.get("latency_ms", 0) * math.sqrt(growth)
            in_a_batch = 1000 * self.image_seconds(params)
            return {"latency_ms": max(latency, in_a_batch), "parameters": metrics["parameters"]}
        parameters = entry_for(params["backbone"]).parameters
        return {"latency_ms": 1000 * self.image_seconds(params), "parameters": parameters}

    def training_seconds(self, params: Params) -> float:
        """Return the time of a whole trial, with all of its folds."""
        seconds = _JOB_SECONDS + self._uncached_images(params) * self.image_seconds(params)
        return seconds + max(1, self.data.folds) * self._fit_seconds(params)

    def epoch_seconds(self, params: Params) -> float:
        """Return the time of an epoch of fine-tuning, corrected by one that has been timed."""
        for trial in self._trials:
            is_alike = trial.params["backbone"] == params["backbone"] and not is_probe(trial.params)
            if is_alike and trial.epoch_seconds:
                epochs = self.epochs_of(trial.params) if self.data.folds else 1
                share = self._modelled_epoch(params) / self._modelled_epoch(trial.params)
                return share * trial.epoch_seconds / epochs
        return self._modelled_epoch(params)

    def delivery_seconds(self, params: Params) -> float:
        """Return the time to finish, export and test the winner."""
        sizes = self.data.sizes
        images: float = sizes["test"] * (2 if params["tta"] else 1)
        if not self.data.folds:
            mirrored = sizes["val"] if params["tta"] else 0
            images += mirrored + sizes["val"] * trained_share(params)
        seconds = (_JOB_SECONDS + _EXPORT_SECONDS) * self._bulk(params)
        seconds += images * self.image_seconds(params)
        is_fitted_again = is_probe(params) or self.data.folds
        return seconds + (1.25 * self._fit_seconds(params) if is_fitted_again else 0)

    def picture_seconds(self, params: Params) -> float:
        """Return the time to draw a trial's pictures."""
        images = 0 if self.data.folds else self.data.sizes["val"] * trained_share(params)
        return _PICTURE_SECONDS * self._bulk(params) + images * self.image_seconds(params)

    def pass_seconds(self, params: Params) -> float:
        """Return the time to run the backbone on a trial's training and validation images."""
        return (self.train_size(params) + self.data.sizes["val"]) * self.image_seconds(params)

    def epochs_of(self, params: Params) -> int:
        """Return the epochs of a trial that has any."""
        return min(self.epochs, params.get("max_epochs") or self.epochs)

    def train_size(self, params: Params) -> int:
        """Return the number of images that a trial learns from."""
        return min(self.data.sizes["train"], params["samples"] or self.data.sizes["train"])

    def _bulk(self, params: Params) -> float:
        return max(1, self.footprint(params)["parameters"] / _QUICK_PARAMETERS)

    def _fit_seconds(self, params: Params) -> float:
        head = _HEAD_MILLISECONDS / 1000 * self.train_size(params) * self.data.classes
        epochs = 0 if is_probe(params) else self.epochs_of(params) * self.epoch_seconds(params)
        return epochs + (0 if params["backbone"] == SCRATCH_CNN else head / self._cores)

    def _modelled_epoch(self, params: Params) -> float:
        image, trained = self.image_seconds(params), trained_share(params)
        step = image * trained * (1 + BACKWARD)
        if params["augment"] != "none":  # The frozen layers cannot come from the cache.
            area = (params["image_size"] / REFERENCE_SIZE) ** 2
            step += image * (1 - trained) + _AUGMENTING_MILLISECONDS / 1000 * area / self._cores
        images = self.data.epoch_size or self.train_size(params)
        return images * step + self.data.sizes["val"] * image * trained

    def _uncached_images(self, params: Params) -> float:
        """Return the passes of one image that a trial makes to fill the cache of features."""
        if params["backbone"] == SCRATCH_CNN:
            return 0
        val, train = self.data.sizes["val"], self.train_size(params)
        if self.data.folds:
            val, train = val + self.data.sizes["train"], 0
        alike = [
            trial.params
            for trial in self._trials
            if trial.metrics
            and all(trial.params[k] == params[k] for k in ("backbone", "image_size"))
        ]
        has_head = any(self.train_size(each) == self.train_size(params) for each in alike)
        images: float = 0 if has_head else train
        if not any(each["freeze"] == params["freeze"] for each in alike):
            frozen = val + (train if params["augment"] == "none" and not is_probe(params) else 0)
            images += frozen * (1 - trained_share(params))
        return images

    def _nearest(self, params: Params) -> tuple[float, Metrics] | None:
        """Return how much slower this is than the backbone's nearest trial, and its metrics."""
        found = [
            ((params["image_size"] / other["image_size"]) ** _SIZE_EXPONENT, metrics)
            for other, metrics in self._timed
            if other["backbone"] == params["backbone"]
        ]
        return min(found, key=lambda pair: abs(math.log(pair[0])), default=None)


def _reference_seconds(params: Params) -> float:
    growth = (params["image_size"] / REFERENCE_SIZE) ** _SIZE_EXPONENT
    return entry_for(params["backbone"]).milliseconds / 1000 * growth
