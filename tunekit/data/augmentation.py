"""Resize, augment and mix whole batches, on the device that holds them.

Batches are (images, bands, side, side), from 0 to 255. Augmentation draws from torch's own random
generator, and mixing from NumPy's.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunekit.data.store import stored_side


@dataclass(frozen=True)
class Policy:
    """The strength of each kind of augmentation."""

    min_area: float
    """The smallest share of the image that a crop keeps."""
    degrees: float = 0
    """The most that an image is rotated by."""
    colour: float = 0
    """The most that brightness, contrast and saturation change, as a fraction."""
    erasing: float = 0
    """The chance that a box of an image is blanked out."""
    margin: float = 0
    """Crops are larger by this share, and can reach past the image."""
    mirrors: bool = True


POLICIES = {
    "none": None,
    "light": Policy(min_area=0.6),
    "medium": Policy(min_area=0.45, degrees=10, colour=0.2),
    "strong": Policy(min_area=0.3, degrees=20, colour=0.4, erasing=0.25),
    "affine": Policy(min_area=0.6, degrees=15, margin=0.15, mirrors=False),
}


def resize(images: Tensor, size: int) -> Tensor:
    """Return a batch at `size` by `size` pixels."""
    if images.shape[-1] == size:
        return images
    if not images.is_cpu:  # Only the CPU resizes bytes, and there that is the fastest way.
        images = images.float()
    return functional.interpolate(images, (size, size), mode="bilinear", antialias=True)


def augment(images: Tensor, size: int, policy: Policy) -> Tensor:
    """Return a batch at `size`, with each image randomly cropped, flipped, turned and so on."""
    # Sampling a grid does not smooth, so it must not shrink by much.
    images = resize(images, min(images.shape[-1], stored_side(size))).float()
    views = _random_views(len(images), policy, images.device)
    grid = functional.affine_grid(views, [*images.shape[:2], size, size], align_corners=False)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    images = recolour(images, policy.colour) if policy.colour else images
    return _erase(images, policy.erasing) if policy.erasing else images


def _random_views(count: int, policy: Policy, device: torch.device) -> Tensor:
    """Return affine maps, (count, 2, 3), from the output's coordinates to the image's."""
    area, aspect, across, down, turn, flip = torch.rand(6, count, device=device) * 2 - 1
    area = 1 - area.abs() * (1 - policy.min_area)
    aspect = (aspect * math.log(4 / 3)).exp()
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    angle = turn * math.radians(policy.degrees)
    reach = 1 + policy.margin
    width, height = width * reach, height * reach
    slack = reach + policy.margin / 2
    signed_width = width.copysign(flip) if policy.mirrors else width
    entries = [
        *(signed_width * angle.cos(), -height * angle.sin(), across * (slack - width)),
        *(signed_width * angle.sin(), height * angle.cos(), down * (slack - height)),
    ]
    return torch.stack(entries, dim=1).view(count, 2, 3)


def recolour(images: Tensor, amount: float) -> Tensor:
    """Change each image's brightness, contrast and saturation by up to the fraction `amount`."""
    factors = 1 + amount * (torch.rand(3, len(images), 1, 1, 1, device=images.device) * 2 - 1)
    brightness, contrast, saturation = factors
    grey = images.mean(dim=1, keepdim=True)
    images = grey.lerp(images, saturation)
    images = grey.mean(dim=(2, 3), keepdim=True).lerp(images, contrast)
    return images.mul_(brightness).clamp_(0, 255)


def _erase(images: Tensor, chance: float) -> Tensor:
    count, device = len(images), images.device
    halves = (0.1 + 0.15 * torch.rand(2, count, 1, device=device)) * (
        torch.rand(count, 1, device=device) < chance
    )
    places = torch.linspace(0, 1, images.shape[-1], device=device)
    down, across = (places - torch.rand(2, count, 1, device=device)).abs() < halves
    return images.masked_fill_(down[:, None, :, None] & across[:, None, None, :], 127.5)


def mix(images: Tensor, mixup: float, cutmix: float) -> tuple[Tensor, float]:
    """Blend each image with its neighbour in `images.roll(1, 0)`, by Mixup or CutMix.

    Return the blend, and the share that each image keeps of itself. `mixup` and `cutmix` are the
    alphas of beta distributions. If both are set, one is picked at random.
    """
    if cutmix and (not mixup or np.random.random() < 0.5):
        return _paste_box(images, np.random.beta(cutmix, cutmix))
    kept = float(np.random.beta(mixup, mixup))
    images = images.float()
    return images.roll(1, 0).lerp_(images, kept), kept


def _paste_box(images: Tensor, kept: float) -> tuple[Tensor, float]:
    height, width = images.shape[-2:]
    tall, wide = (round(length * math.sqrt(1 - kept)) for length in (height, width))
    top, left = np.random.randint(height - tall + 1), np.random.randint(width - wide + 1)
    box = ..., slice(top, top + tall), slice(left, left + wide)
    mixed = images.clone()
    mixed[box] = images[box].roll(1, 0)
    return mixed, 1 - tall * wide / (height * width)
