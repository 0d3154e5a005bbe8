"""What the modules of detection and segmentation share: whole images, on a trunk of any size."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.data.cache import digest
from tunekit.data.splits import Rows
from tunekit.models.backbones import Backbone, BackboneConfig
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.feature_cache import features_folder
from tunekit.models.freezing import freeze_through
from tunekit.spec.model import Spec
from tunekit.tasks.base.module import BaseModule, problems_of_backbones
from tunekit.tasks.base.stages import SPEED
from tunekit.tasks.dense.batches import DenseLoader, ImageBatch, Tile
from tunekit.tasks.dense.data import DenseDataset
from tunekit.tasks.dense.geometry import tile_shape
from tunekit.tasks.dense.maps import MapExtractor
from tunekit.tasks.dense.model import DenseModel, Trunk, trunk_of
from tunekit.tasks.dense.settings import SCORED, TRAINED, DenseParams
from tunekit.training.hardware import Hardware
from tunekit.training.sampling import limit_splits
from tunekit.training.settings import SharedSettings

_PROBE = (1, 3, 64, 96)
"""The shape of a batch of one image, on which a trunk is tried out."""

_STRIDES = (4, 8, 16, 32)

P = TypeVar("P", bound=DenseParams)
D = TypeVar("D", bound=DenseDataset)
M = TypeVar("M", bound=DenseModel)


class DenseModule(BaseModule[P, D, M]):
    """A module whose batches are images or crops, with the views that their labels have to follow.

    With `augment: fixed`, its `rows` are not those of the data, but places in a list of tiles.
    """

    def __init__(
        self, params: P, dataset: D, settings: SharedSettings, hardware: Hardware, context: Context
    ) -> None:
        self._weights_digest: str | None = None
        super().__init__(params, dataset, settings, hardware, context)
        self._map_trunk = trunk_of(self.model) if self._weights_digest else None
        self.extractor = self._extractor() if params.is_probe() else None
        self._tiles: list[Tile] = []
        self._has_cached_maps = False
        self._sample = limit_splits(dataset.splits, params.samples)["train"]
        self.train_on(self._sample)

    @property
    @abstractmethod
    def fill(self) -> Sequence[float]:
        """The value of each channel of the input where no image covers it."""

    @property
    def probe_shape(self) -> tuple[int, ...]:
        """The shape of a batch of one small image with the data's bands."""
        return 1, self.bands, *_PROBE[2:]

    @cached_property
    def loader(self) -> DenseLoader:
        """The source of the module's images."""
        fill = torch.tensor(self.fill, device=self.device)
        return DenseLoader(self.dataset.store, self.params, fill)

    def load_backbone(self, config: BackboneConfig) -> Backbone:
        backbone = super().load_backbone(config)
        self._weights_digest = digest([backbone.weights_digest, backbone.arguments])
        return backbone

    def train_on(self, images: Rows) -> None:
        """Set `rows` so that an epoch sees each pixel of these images about `repeats` times."""
        params, limit = self.params, self.settings.sample_limit
        if params.augment == "fixed":
            tiles = self.loader.tiles(images)
            count, kept = len(tiles), limit_splits({"train": np.arange(len(tiles))}, limit)["train"]
            self._tiles, self._has_cached_maps = [tiles[place] for place in kept], False
            rows = np.arange(len(kept))
        else:
            rows = np.repeat(images, list(map(self._count_crops, images)))
            count = len(rows)
        self.sizes["train"] = count * params.repeats
        self.rows = limit_splits({"train": np.tile(rows, params.repeats)}, limit)["train"]

    def train_on_val_too(self) -> int:
        """Add the validation split to the training images, and return how many these are."""
        self.train_on(images := np.union1d(self._sample, self.splits["val"]))
        return len(images)

    def cache_maps(self) -> None:
        """Put a frozen trunk's maps for training and validation into the cache, once."""
        if self.extractor and not self._has_cached_maps:
            self.extractor.keep([*self._tiles, *self.loader.tiles(self.splits["val"])])
            self._has_cached_maps = True

    def image_batches(self, rows: Sequence[Rows], plain: bool) -> Iterator[ImageBatch]:
        """Yield the images of each training batch, with their maps where those are cached."""
        if self.params.augment != "fixed":
            yield from self.loader.training(rows, plain)
            return
        batches = [[self._tiles[place] for place in places] for places in rows]
        found = self.loader.fixed(batches, self.model.multiple, plain)
        for tiles, loaded in zip(batches, found, strict=True):
            maps = self.extractor.take(tiles, loaded.views) if self.extractor else ()
            yield replace(loaded, maps=maps)

    def using_maps(self, maps: Sequence[Tensor]) -> AbstractContextManager[None]:
        """Return a context in which the trunk gives `maps`, if there are any, without running."""
        return self._map_trunk.using_maps(maps) if self._map_trunk else nullcontext()

    def scoring_batches(self, rows: Rows) -> Iterator[tuple[ImageBatch, Callable[[Tensor], Any]]]:
        """Yield whole images, each batch with the function that runs the model on its tiles.

        That has to get the tiles in their order. The test split is scored only once, and so does
        without the cache.
        """
        is_cached = self.extractor is not None and rows[0] in self.splits["val"]
        pixels = self.eval_batch_size * math.prod(self.tile_shape(rows[0]))
        for loaded in self.loader.whole(rows, pixels):
            wanted = iter(self.loader.tiles(loaded.rows))
            yield loaded, partial(self._run_on_maps, wanted) if is_cached else self.model

    def speeds(self, seconds: Mapping[str, float], trained: int) -> Metrics:
        """Return a probe's speeds, from the `seconds` of an epoch on so many views."""
        assert self.extractor is not None
        scoring = seconds.get("metrics", 0)
        found = {
            SPEED: self.extractor.speed(self._tiles[0]),
            TRAINED: trained / (sum(seconds.values()) - scoring),
        } | ({SCORED: len(self.splits["val"]) / scoring} if scoring else {})
        return {name: float(f"{value:.3g}") for name, value in found.items()}

    def choose_on_validation(self) -> dict[str, str]:
        """Fix what the validation split decides, before the export, and return that in words."""
        return {}

    def tile_shape(self, row: int) -> tuple[int, ...]:
        """Return the shape of the tiles in which the model sees an image."""
        return tile_shape(self.loader.shape(row), self.params.crop_size)

    def first_image(self) -> Tensor:
        """Return a batch of one training image, without augmentation."""
        return next(self.loader.whole(self.splits["train"][:1], pixels=1)).images

    def _extractor(self) -> MapExtractor | None:
        if (trunk := self._map_trunk) is None:
            return None
        params, hardware, store = self.params, self.hardware, self.dataset.store
        model = (
            self._weights_digest,
            trunk.stages,
            self.model.multiple,
            self.config["model"]["name"],
        )
        inputs = store.entry.name, params.image_size
        key = digest(["maps", *model, *inputs, hardware.dtype, hardware.device.type])
        return MapExtractor(
            lambda images: trunk.maps(self.model.prepared(images)),
            self.loader,
            hardware,
            features_folder(self.context.cache) / key,
            store.entry,
        )

    def _run_on_maps(self, wanted: Iterator[Tile], tiles: Tensor) -> Any:
        assert self.extractor is not None
        with self.using_maps(self.extractor.take(list(islice(wanted, len(tiles))))):
            return self.model(tiles)

    def _count_crops(self, row: int) -> int:
        return round(math.prod(self.loader.shape(row)) / math.prod(self.tile_shape(row)))


def trunk_problems(spec: Spec) -> Problems:
    """Yield why a backbone of the space gives no feature maps, or cannot be frozen as asked."""
    try_out = partial(_problems_of_trunk, spec.space.extremes("freeze"))
    return problems_of_backbones(spec, try_out, any_size=True)


def _problems_of_trunk(cuts: Iterable[str], config: BackboneConfig, backbone: Backbone) -> Problems:
    def freeze(cut: str) -> None:
        trunk = Trunk(backbone.copy(), _STRIDES)
        freeze_through(trunk, cut, torch.rand(_PROBE), within=trunk.network)

    name = config.backbone
    try:
        with torch.no_grad():
            Trunk(backbone.network, _STRIDES)(torch.zeros(_PROBE))
    except Exception as error:  # Each architecture objects in its own way.
        yield "backbone", f"{name} gives no feature maps for images of any size: {error}"
    else:
        yield from freeze_problems(name, cuts, freeze)


def stack_transformed(images: list[Tensor]) -> Tensor:
    """Return what the user's own transform gave, as a batch."""
    if len(sizes := {tuple(image.shape) for image in images}) > 1:
        raise ValueError(f"the transform should give images of one size, not {sorted(sizes)[:2]}")
    return torch.stack(images)
