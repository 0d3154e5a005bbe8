"""The size at which a model sees an image. It travels with the weights."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

ImageSize = int | Sequence[int]
"""The longer side, or a height and a width."""


def scaled_shape(shape: Sequence[int], image_size: ImageSize) -> tuple[int, ...]:
    if isinstance(image_size, int):
        return tuple(max(1, round(length * image_size / max(shape))) for length in shape)
    return tuple(image_size)


def as_batch(image: Image.Image, image_size: ImageSize) -> tuple[Tensor, tuple[int, int]]:
    """A batch of one for a model, and the upright image's own height and width."""
    upright = ImageOps.exif_transpose(image).convert("RGB")
    height, width = scaled_shape(upright.size[::-1], image_size)
    pixels = np.array(upright.resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels)[None].movedim(-1, 1).float(), upright.size[::-1]


def padded(batch: Tensor, multiple: int) -> Tensor:
    """With zeros at the end of each axis, so that a network's strides divide it."""
    ends = [amount for length in batch.shape[:1:-1] for amount in (0, -length % multiple)]
    return functional.pad(batch, ends) if any(ends) else batch
