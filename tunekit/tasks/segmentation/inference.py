"""Turns images or volumes into masks of their own size. Exported winners get a copy."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tunekit.data.decoding import Source
from tunekit.data.nifti import is_nifti, read_nifti
from tunekit.export.predictor import (
    ImagePredictor,
    Item,
    array_file,
    load_arrays,
    resized,
)
from tunekit.tasks.dense.geometry import scaled_shape
from tunekit.tasks.segmentation.model import Segmenter, load_segmenter, strips


class Predictor(ImagePredictor[Segmenter, np.ndarray]):
    """Runs a segmenter. An answer has each pixel's place in the classes."""

    takes_whole_images = True

    @property
    def takes_images(self) -> bool:
        """Whether its inputs are images, and not volumes."""
        return self.config["axes"] == 2

    @property
    def chunk_size(self) -> int:
        return 2 * self.config["batch_size"] if self.takes_images else 1

    def load_model(self) -> Segmenter:
        config = self.config
        offered = {"num_classes": len(config["classes"]), "channels": len(config["mean"])}
        own = self.own_network(**offered, image_size=config["image_size"])
        model = load_segmenter(self.folder, own)
        if own is None:
            layout = torch.channels_last if self.takes_images else torch.channels_last_3d
            model.network.to(memory_format=layout)
        return model

    def read(self, *sources: Source) -> Item:
        if self.takes_images:
            return super().read(*sources)
        [source] = sources
        return self.volume(read_nifti(source) if is_nifti(source) else load_arrays(source))

    def volume(self, array: np.ndarray) -> Item:
        """Return the item for a volume whose channels come first or last, or that has only one."""
        channels, shape = len(self.config["mean"]), np.shape(array)
        if len(shape) == 4 and shape[0] == channels:
            array = np.moveaxis(array, 0, -1)
        array = array[..., None] if len(shape) == 3 else array
        if np.shape(array)[3:] != (channels,):
            raise ValueError(f"its shape is {shape}, not a volume's with {channels} channels")
        if not np.isfinite(array).all():
            raise ValueError("it holds NaN or infinity")
        return self.item(array, array.shape[:3])

    def item(self, pixels: np.ndarray, original: Sequence[int]) -> Item:
        if not self.takes_images:
            return Item(torch.from_numpy(pixels.astype(np.float32)), pixels.shape, original)
        shape = scaled_shape(original, self.config["image_size"])
        return Item(resized(pixels, shape), shape, original)

    def batch_size(self, item: Item) -> int:
        """Return how many items have about as many pixels as a batch of tiles."""
        shape = item.inputs.shape[:-1]
        tile = math.prod(min(length, self.model.crop_size) for length in shape)
        return max(1, self.config["batch_size"] * tile // math.prod(shape))

    def logits(self, items: Sequence[Item]) -> Tensor:
        """Return a batch's logits, as (batch, classes, ...) at the size that the model sees."""
        return self.model.tiled(self.stacked(items), self.config["batch_size"])

    def forward(self, items: Sequence[Item]) -> list[np.ndarray]:
        masks = []
        for item, logits in zip(items, self.logits(items), strict=True):
            parts = [strip.max(dim=0).indices.byte() for _, strip in strips(logits, item.original)]
            masks.append(torch.cat(parts).cpu().numpy())
        return masks

    def row(self, answer: np.ndarray) -> dict[str, Any]:
        return {"mask": self.mask_file(answer)}

    def mask_file(self, mask: np.ndarray) -> bytes:
        """Return a PNG with a palette, or a volume's `.npy`, that holds the `mask_values`."""
        values = np.array(self.config["mask_values"], np.uint8)
        if not self.takes_images:
            return array_file(values.take(mask))
        palette, file = np.zeros((256, 3), np.uint8), io.BytesIO()
        palette[values] = self.config["colours"]
        image = Image.fromarray(values.take(mask))
        image.putpalette(palette.tobytes())
        image.save(file, "PNG", compress_level=1)
        return file.getvalue()
