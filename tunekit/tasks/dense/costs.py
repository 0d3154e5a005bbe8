"""How long a detector's or segmenter's trials will take, by the speeds measured so far."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunekit.contract import Metrics
from tunekit.models.portfolio import REFERENCE_SIZE, entry_for
from tunekit.tasks.base.stages import BACKWARD, SPEED, Params, TrialView, trained_share
from tunekit.tasks.dense.geometry import scaled_shape, tile_shape, tile_windows
from tunekit.tasks.dense.settings import REFIT_SHARE, SCORED, TRAINED

_JOB_SECONDS, _EPOCH_SECONDS, _EXPORT_SECONDS, _PICTURE_SECONDS = 3.0, 0.1, 10.0, 3.0
"""The times to build a model, to save a checkpoint, to package a winner, and to draw pictures."""
_QUICK_PARAMETERS = 40e6
"""The first and the third of those grow with the size of a model that has more parameters."""
_HEAD_SECONDS_A_PIXEL = 2.5e-7
"""The time to train the decoder, on one core of the reference machine."""
_HEAD_EXPONENT = 0.85
"""That time grows more slowly than the pixels, since a step has overheads."""
_FORWARD_SHARE = 0.35
"""The share of it that the forward pass takes."""
_ATTENTION_PIXELS = 1_500_000
"""In an image of so many pixels, a transformer's attention takes as long as its other layers."""
_FIRST_GUESS = 1.7
"""Until a trial has measured the machine, it is taken for so many cores of the reference one."""
_SMALL_MAP_BYTES, _MOST_MAP_BYTES = 12, 32
"""The bytes of feature maps for each pixel, from the portfolio's small backbones and from any."""
_LATENCY_RUNS = 3


@dataclass(frozen=True)
class DataShape:
    """What the cost of a trial depends on in the data."""

    sizes: Mapping[str, int]
    """The images in each split."""
    shape: Sequence[int]
    """The usual height and width of an image."""
    cache_bytes: float = math.inf
    """The room for one trial's feature maps."""
    epoch_size: int | None = None


def is_probe(params: Params) -> bool:
    """Whether a trial only trains a decoder, on the cached maps of a frozen backbone."""
    return params["freeze"] == "all" and params["augment"] == "fixed"


class CostModel:
    """Predicts seconds from the `trials` so far, without a margin. `epochs` is `search.epochs`."""

    def __init__(self, data: DataShape, epochs: int, trials: Sequence[TrialView]) -> None:
        self.data, self.epochs, self._trials = data, epochs, trials
        self._timed = [(t.params, t.metrics) for t in trials if t.metrics and SCORED in t.metrics]

    def training_seconds(self, params: Params) -> float:
        """Return the time of a whole trial."""
        epoch = self.epoch_views(params) * self.view_seconds(params) + self.scoring_seconds(params)
        return self.setup_seconds(params) + self.epochs_of(params) * epoch

    def setup_seconds(self, params: Params) -> float:
        """Return the time to build and time a trial's model, and to put its maps into the cache."""
        cached = (
            self._kept_views(trial.params)
            for trial in self._trials
            if trial.metrics and _map_key(trial.params) == _map_key(params)
        )
        lacking = max(0, self._kept_views(params) - max(cached, default=0))
        lacking += _LATENCY_RUNS * self._tiles(params)
        return _JOB_SECONDS * self._bulk(params) + lacking * self.trunk_seconds(params)

    def view_seconds(self, params: Params) -> float:
        """Return the time to train on one view."""
        passes = 0 if is_probe(params) else 1 + BACKWARD * trained_share(params)
        return self._head_seconds(params) + passes * self.trunk_seconds(params)

    def scoring_seconds(self, params: Params) -> float:
        """Return the time to score the validation split after an epoch, and to save the trial."""
        trunk = 0 if is_probe(params) else self._tiles(params) * self.trunk_seconds(params)
        return _EPOCH_SECONDS + self.data.sizes["val"] * (self._image_seconds(params) + trunk)

    def delivery_seconds(self, params: Params) -> float:
        """Return the time to refit, export and test the winner."""
        sizes, trunk = self.data.sizes, self._tiles(params) * self.trunk_seconds(params)
        seconds = (_JOB_SECONDS + _EXPORT_SECONDS) * self._bulk(params)
        seconds += sizes["test"] * (trunk + self._image_seconds(params))
        seconds += self.scoring_seconds(params)
        if params["refit"]:
            seconds += REFIT_SHARE * self.seen_views(params) * self.view_seconds(params)
        return seconds

    def picture_seconds(self, params: Params) -> float:
        """Return the time to draw a trial's pictures."""
        return _PICTURE_SECONDS * self._bulk(params) + self.scoring_seconds(params)

    def trunk_seconds(self, params: Params) -> float:
        """Return the time of the backbone's forward pass for one view."""
        own = [pair for pair in self._timed if pair[0]["backbone"] == params["backbone"]]
        if timed := own or self._timed:
            other, metrics = max(timed, key=lambda pair: self._reference_seconds(pair[0]))
            return self._reference_seconds(params) / self._reference_seconds(other) / metrics[SPEED]
        return self._reference_seconds(params) / _FIRST_GUESS

    def footprint(self, params: Params) -> Metrics:
        """Return lower bounds of `latency_ms` and `parameters`."""
        tile = self.trunk_seconds(params) + _FORWARD_SHARE * self._head_seconds(params)
        parameters = entry_for(params["backbone"]).parameters
        return {"latency_ms": 1000 * self._tiles(params) * tile, "parameters": parameters}

    def speeds(self, params: Params) -> Metrics:
        """Return the speeds that a probe is expected to report."""
        seconds = self.trunk_seconds, self._head_seconds, self._image_seconds
        names = SPEED, TRAINED, SCORED
        return {name: 1 / each(params) for name, each in zip(names, seconds, strict=True)}

    def fits_the_cache(self, params: Params) -> bool:
        """Whether a trial's maps can be kept. Otherwise each step would run the backbone."""
        is_small = 0 < entry_for(params["backbone"]).parameters < _QUICK_PARAMETERS
        each = self._pixels(params) * (_SMALL_MAP_BYTES if is_small else _MOST_MAP_BYTES)
        return self._kept_views(params) * each <= self.data.cache_bytes

    def epochs_of(self, params: Params) -> int:
        """Return the epochs of a trial."""
        return min(self.epochs, params["max_epochs"] or self.epochs)

    def views(self, params: Params) -> int:
        """Return the number of different views, or of crops, that a trial learns from."""
        images = min(self.data.sizes["train"], params["samples"] or self.data.sizes["train"])
        if params["augment"] == "fixed":
            return images * self._tiles(params)
        area = math.prod(scaled_shape(self.data.shape, params["image_size"]))
        return images * round(area / self._pixels(params))

    def epoch_views(self, params: Params) -> int:
        """Return the views that an epoch trains on."""
        return self.data.epoch_size or self.views(params) * params["repeats"]

    def seen_views(self, params: Params) -> int:
        """Return the views that all epochs together train on."""
        return self.epochs_of(params) * self.epoch_views(params)

    def seen_pixels(self, params: Params) -> int:
        """Return the pixels of all the different views that a trial learns from."""
        return self.views(params) * self._pixels(params)

    def _kept_views(self, params: Params) -> int:
        val = self.data.sizes["val"] * self._tiles(params)
        return self.views(params) + val if is_probe(params) else 0

    def _head_seconds(self, params: Params) -> float:
        if not self._timed:
            return self._pixels(params) * _HEAD_SECONDS_A_PIXEL / _FIRST_GUESS
        other, metrics = self._most_alike(params)
        return (self._pixels(params) / self._pixels(other)) ** _HEAD_EXPONENT / metrics[TRAINED]

    def _image_seconds(self, params: Params) -> float:
        """Return the time to score an image from its maps. The metrics take as long at any size."""

        def forward(each: Params) -> float:
            return self._tiles(each) * _FORWARD_SHARE * self._head_seconds(each)

        if not self._timed:
            return 2 * forward(params)
        other, metrics = self._most_alike(params)
        return forward(params) + max(0, 1 / metrics[SCORED] - forward(other))

    def _most_alike(self, params: Params) -> tuple[Params, Metrics]:
        def distance(timed: tuple[Params, Metrics]) -> tuple[bool, float]:
            ratio = self._pixels(timed[0]) / self._pixels(params)
            return timed[0]["backbone"] != params["backbone"], abs(math.log(ratio))

        return min(self._timed, key=distance)

    def _reference_seconds(self, params: Params) -> float:
        entry = entry_for(params["backbone"])

        def work(pixels: int) -> float:
            return pixels * (1 + pixels / _ATTENTION_PIXELS if entry.has_attention else 1)

        return entry.milliseconds / 1000 * work(self._pixels(params)) / work(REFERENCE_SIZE**2)

    def _bulk(self, params: Params) -> float:
        return max(1, entry_for(params["backbone"]).parameters / _QUICK_PARAMETERS)

    def _pixels(self, params: Params) -> int:
        shape = scaled_shape(self.data.shape, params["image_size"])
        return math.prod(tile_shape(shape, params["crop_size"]))

    def _tiles(self, params: Params) -> int:
        shape = scaled_shape(self.data.shape, params["image_size"])
        return len(tile_windows(shape, params["crop_size"], params["tile_overlap"]))


def _map_key(params: Params) -> list[object]:
    return [params[key] for key in ("backbone", "image_size", "crop_size", "tile_overlap")]
