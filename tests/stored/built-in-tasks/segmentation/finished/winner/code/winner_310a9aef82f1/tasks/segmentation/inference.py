"""From image files or volumes to masks of their own size. It travels with the weights."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from winner_310a9aef82f1.data.decoding import Source, decode
from winner_310a9aef82f1.tasks.dense.sizing import scaled_shape
from winner_310a9aef82f1.tasks.segmentation.model import Segmenter, load_segmenter, strips
from winner_310a9aef82f1.tasks.winner.predictor import BasePredictor, Item, array_file, load_arrays, resized


class Predictor(BasePredictor[Segmenter, np.ndarray]):
    """An answer has each pixel's place in the classes."""

    @property
    def takes_images(self) -> bool:
        return self.config["axes"] == 2

    def _load(self) -> Segmenter:
        config = self.config
        offered = {"num_classes": len(config["classes"]), "channels": len(config["mean"])}
        own = self.own_network(**offered, image_size=config["image_size"])
        model = load_segmenter(self.folder, own)
        if own is None:
            layout = torch.channels_last if self.takes_images else torch.channels_last_3d
            model.network.to(memory_format=layout)
        return model

    def read(self, *sources: Source) -> Item:
        [source] = sources
        if self.takes_images:
            return self.item(*decode(source, self.config["decoded_side"], whole=True))
        return self.volume(load_arrays(source))

    def volume(self, array: np.ndarray) -> Item:
        """Its channels come first or last, or it has one and no axis for it."""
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
        """So many that they have about as many pixels as a batch of tiles."""
        shape = item.inputs.shape[:-1]
        tile = math.prod(min(length, self.model.crop_size) for length in shape)
        return max(1, self.config["batch_size"] * tile // math.prod(shape))

    def logits(self, items: Sequence[Item]) -> Tensor:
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
        """A PNG with a palette, or a volume's `.npy`. It holds the `mask_values`."""
        values = np.array(self.config["mask_values"], np.uint8)
        if not self.takes_images:
            return array_file(values.take(mask))
        palette, file = np.zeros((256, 3), np.uint8), io.BytesIO()
        palette[values] = self.config["colours"]
        image = Image.fromarray(values.take(mask))
        image.putpalette(palette.tobytes())
        image.save(file, "PNG", compress_level=1)
        return file.getvalue()
