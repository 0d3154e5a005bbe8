"""A segmenter with its data: how it is built, trained, scored and exported."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ImageColor
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional
from torchvision import tv_tensors

from tunekit.contract import Context, Metrics
from tunekit.data.array_store import VolumeStore
from tunekit.data.feeding import to_device
from tunekit.data.splits import Rows
from tunekit.data.views import Layout, paint_masks
from tunekit.export.mlmodel import FILE
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.export.predictor import array_file
from tunekit.models.backbones import BackboneConfig, for_bands
from tunekit.models.checks import Problems
from tunekit.spec.model import Spec
from tunekit.spec.settings import Part
from tunekit.tasks.base.module import BuiltModel, bands_of
from tunekit.tasks.dense.module import (
    DenseModule,
    stack_transformed,
    trunk_problems,
)
from tunekit.tasks.dense.trainer import DenseTrainer
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.data import Dataset
from tunekit.tasks.segmentation.losses import class_weights, loss_terms
from tunekit.tasks.segmentation.metrics import MetricAccumulator, scores
from tunekit.tasks.segmentation.model import Segmenter, build_network, strips
from tunekit.tasks.segmentation.settings import SegmentationParams, is_on_timm
from tunekit.tasks.segmentation.task import TASK
from tunekit.training.drawing import class_colours
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms
from tunekit.training.settings import SharedSettings


class Batch(NamedTuple):
    """Images or volumes with their channels second, and the class of each of their pixels."""

    images: Tensor
    masks: Tensor
    maps: Sequence[Tensor] = ()
    """What a frozen trunk makes of the images, if that is cached."""


class SegmentationModule(DenseModule[SegmentationParams, Dataset, Segmenter]):
    """A decoder on a timm encoder, a 3-D U-Net, or the user's own model."""

    has_static_losses = True

    def __init__(
        self,
        params: SegmentationParams,
        dataset: Dataset,
        settings: SharedSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        super().__init__(params, dataset, settings, hardware, context)
        pixels = dataset.class_counts(dataset.splits["train"])
        weights = class_weights(pixels, params.class_balance, dataset.classes, params.class_weights)
        self._class_weights = weights.to(self.device)

    @property
    def fill(self) -> Sequence[float]:
        return self.config["mean"]

    @classmethod
    def model_arguments(cls, dataset: Dataset, params: Mapping[str, Any]) -> dict[str, Any]:
        store, row = dataset.store, dataset.splits["train"][0]
        return {
            "num_classes": len(dataset.classes),
            "image_size": params["image_size"],
            "channels": store.shapes[row][-1]
            if isinstance(store, VolumeStore)
            else bands_of(dataset),
        }

    @classmethod
    def model_problems(cls, spec: Spec) -> Problems:
        if any(map(is_on_timm, spec.space.extremes("model"))):
            yield from trunk_problems(spec)

    def build_model(self) -> BuiltModel[Segmenter]:
        params, dataset = self.params, self.dataset
        config = params.model_dump(
            include={"model", "width", "image_size", "crop_size", "tile_overlap"}
        )
        config |= {"classes": dataset.classes, "values": list(dataset.class_map.classes.values())}
        scaling = [
            for_bands(each, self.bands) for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        ]
        encoder = None
        if is_on_timm(params.model.name):
            wanted = BackboneConfig.of(params, any_size=True)
            backbone = self.load_backbone(
                replace(wanted, dilated=params.model.name == "deeplabv3plus")
            )
            scaling, encoder = [backbone.mean, backbone.std], backbone.copy()
            config["backbone"] = backbone.arguments
            if backbone.licence:
                config["licence"] = backbone.licence
        if isinstance(dataset.store, VolumeStore):
            mean, std = dataset.store.statistics(dataset.splits["train"])
            axes, layout = 3, torch.channels_last_3d
        else:
            mean, std = ([255 * value for value in each] for each in scaling)
            axes, layout = 2, torch.channels_last
        config |= {"mean": mean, "std": std, "axes": axes}
        if isinstance(params.model, Part):
            network = self.build_own_model(params.model)
        else:
            network = build_network(config, encoder)
            network.to(memory_format=layout)
        probe = self.probe_shape if axes == 2 else (1, len(mean), 16, 16, 16)
        return BuiltModel(Segmenter(network, config), config, encoder, network, probe)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        for loaded in self.image_batches(rows, plain):
            masks = np.full((len(loaded.rows), *loaded.images.shape[2:]), VOID, np.uint8)
            store, own = self.dataset.masks, loaded.rows.tolist()
            shapes, codes = np.array([store.shapes[row] for row in own]), self.dataset.codes[own]
            paint_masks(map(store.places, own), shapes, codes, Layout.of(loaded.views), masks)
            batch = Batch(loaded.images, to_device(masks, self.device).long(), loaded.maps)
            yield self._transformed(batch) if self.own_transform and not plain else batch

    def losses(self, batch: Batch) -> Terms:
        with self.using_maps(batch.maps):
            logits, masks = self._logits_and_masks(batch)
        if self.own_loss is not None:
            return self.own_terms(logits, masks)
        names, gamma = self.params.loss.name.split("+"), self.params.focal_gamma
        return loss_terms(names, logits, masks, self._class_weights, gamma, self.ranks.total)

    def predictions(self, rows: Rows) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each row with its image and its logits, at the size that the model sees."""
        for loaded, run in self.scoring_batches(rows):
            logits = self.model.tiled(loaded.images, self.eval_batch_size, run)
            yield from zip(loaded.rows.tolist(), loaded.images, logits, strict=True)

    def new_accumulator(self) -> MetricAccumulator:
        """Return an empty accumulator for the module's classes."""
        return MetricAccumulator(len(self.dataset.classes), self.device)

    def add_to(self, accumulator: MetricAccumulator, row: int, logits: Tensor) -> MetricAccumulator:
        """Add one image's logits to `accumulator`, at the size of its mask, and return that."""
        mask = to_device(self.dataset.mask(row), self.device)
        for part, strip in strips(logits, mask.shape):
            accumulator.add(strip, mask[part])
        return accumulator

    def evaluate(self, split: str) -> Metrics:
        rows = self.ranks.part(self.splits[split])
        found = self.predictions(rows) if len(rows) else []
        return self.measure(split, ((row, logits) for row, _, logits in found))

    def measure(self, split: str, predictions: Iterable[tuple[int, Tensor]]) -> Metrics:
        """Return the metrics of rows with their logits, over all ranks."""
        accumulator = self.new_accumulator()
        for row, logits in predictions:
            self.add_to(accumulator, row, logits)
        accumulator.join(self.ranks)
        confusion = accumulator.confusion()
        loss = {"val_loss" if split == "val" else "loss": accumulator.loss()}
        own = self.own_metrics(torch.from_numpy(confusion)) if self.own_metric else {}
        return scores(confusion, self.dataset.class_map) | loss | own

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model.tiled, self.first_image())

    def export_info(self) -> ExportInfo:
        """Return what the winner's folder needs.

        Predicted masks get the numbers or the colours of the true ones, as far as bytes can.
        """
        values = [each[0] for each in self.config["values"]]
        are_bytes = all(isinstance(value, int) and 0 <= value < 256 for value in values)
        are_colours = all(isinstance(value, str) for value in values)
        colours = (
            list(map(ImageColor.getrgb, values)) if are_colours else class_colours(len(values))
        )
        channels = len(self.config["mean"])
        volume = {"volume": array_file(np.zeros((channels, 8, 8, 8), np.float32))}
        return ExportInfo(
            config={
                "batch_size": self.eval_batch_size,
                "dropout": None,
                "empty": self.dataset.class_map.empty,
                "mask_values": values if are_bytes else list(range(len(values))),
                "colours": colours,
            },
            example=example_image(self.bands) if self.config["axes"] == 2 else volume,
            outputs={"mask": FILE},
            onnx_shape=(channels, *self.tile_shape(self.splits["train"][0])),
            any_size=True,
        )

    def _logits_and_masks(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The light model learns at its own stride, or the loss would take most of its time."""
        if self.params.model.name != "light" or self.own_loss is not None:
            return self.model(batch.images), batch.masks
        inputs = self.model.prepared(batch.images)
        logits = self.model.network(inputs)
        down, across = (inputs.shape[axis] - batch.images.shape[axis] for axis in (2, 3))
        masks = functional.pad(batch.masks.byte(), (0, across, 0, down), value=VOID)
        masks = functional.interpolate(masks[:, None], logits.shape[2:], mode="nearest-exact")
        return logits, masks[:, 0].long()

    def _transformed(self, batch: Batch) -> Batch:
        """Apply the user's transform, to images from 0 to 1 and to volumes in their own units."""
        are_images = self.config["axes"] == 2
        scale = 255 if are_images else 1
        images, masks = [], []
        for image, mask in zip(batch.images / scale, batch.masks, strict=True):
            given = tv_tensors.Image(image) if are_images else image
            image, mask = self.own_transform(given, tv_tensors.Mask(mask))
            images.append(image.as_subclass(Tensor))
            masks.append(mask.as_subclass(Tensor))
        return Batch(stack_transformed(images) * scale, stack_transformed(masks))


class Trainer(DenseTrainer):
    """Runs a segmentation trial."""

    task = TASK
    module_class = SegmentationModule
