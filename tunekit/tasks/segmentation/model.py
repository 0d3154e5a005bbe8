"""The segmenter: its networks, and the tiling with which it takes inputs of any size.

This module is copied into exported winners, so it imports only what is copied too.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_model
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3PlusDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from tunekit.tasks.dense.geometry import longer_side, tile_shape, tile_windows
from tunekit.tasks.dense.model import DenseModel, LightDecoder, Trunk, as_batch, padded

_PIXELS_PER_DILATION = 85
"""DeepLab's rates of 6, 12 and 18 are for 513 pixels."""


_STRIP_VALUES = 1 << 24
_MULTIPLES = {"fpn": 16, "unet": 16, "deeplabv3plus": 16, "unet3d": 8}


class Fpn(nn.Module):
    """A feature pyramid whose levels are added up, and classified at a quarter of the size."""

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, (4, 8, 16, 32))
        self.pyramid = FeaturePyramidNetwork(self.trunk.channels, width)
        self.head = nn.Sequential(Conv2dNormActivation(width, width), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        finest, *others = self.pyramid(OrderedDict(enumerate(self.trunk(images)))).values()
        enlarged = (functional.interpolate(o, finest.shape[2:], mode="bilinear") for o in others)
        return self.head(sum(enlarged, finest))


class Light(nn.Module):
    """The light decoder, classified at about a quarter of the size."""

    def __init__(
        self, encoder: nn.Module, width: int, classes: int, dropout: float, bands: int
    ) -> None:
        super().__init__()
        self.decoder = LightDecoder(encoder, width, 4, dropout, bands)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decoder(images))


class Unet(nn.Module):
    """A U-Net decoder on a timm encoder."""

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, (2, 4, 8, 16, 32))
        widths = [2 * width, width, width, width // 2, width // 4]
        self.decoder = UnetDecoder([3, *self.trunk.channels], widths)
        self.head = nn.Conv2d(widths[-1], classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.decoder([images, *self.trunk(images)]))


class DeepLabV3Plus(nn.Module):
    """A DeepLabV3+ decoder on a timm encoder, with dilations for images of `side` pixels."""

    def __init__(self, encoder: nn.Module, width: int, classes: int, side: int) -> None:
        super().__init__()
        self.trunk = Trunk(encoder, (4, 16))
        channels = [0, 0, *self.trunk.channels]
        rate = max(1, round(side / _PIXELS_PER_DILATION))
        rates = rate, 2 * rate, 3 * rate
        self.decoder = DeepLabV3PlusDecoder(channels, 5, width, rates, 16, True, 0.1)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        # The decoder looks for the stride of 4 in the third place.
        return self.head(self.decoder([None, None, *self.trunk(images)]))


class Unet3d(nn.Module):
    """A U-Net of four levels for volumes. Group norm suits the small batches that they allow."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(4)]
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([channels, *widths]))
        self.up = nn.ModuleList(_block(deep + wide, wide) for deep, wide in pairwise(widths[::-1]))
        self.head = nn.Conv3d(width, classes, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        # On a CPU, training this in bfloat16 lets uninitialised memory into the weights.
        with torch.autocast("cpu", enabled=False):
            return self._logits(volumes.float())

    def _logits(self, volumes: Tensor) -> Tensor:
        skipped = [self.down[0](volumes)]
        for block in self.down[1:]:
            skipped.append(block(functional.max_pool3d(skipped[-1], 2)))
        features = skipped.pop()
        for block in self.up:
            enlarged = functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([enlarged, skipped.pop()], dim=1))
        return self.head(features)


def _block(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        layers += [nn.Conv3d(channels, after, 3, padding=1, bias=False), nn.GroupNorm(4, after)]
        layers += [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def build_network(config: Mapping[str, Any], encoder: nn.Module | None) -> nn.Module:
    """Return the untrained network of `config`. Without an `encoder`, it is the one for volumes."""
    name, width, classes = config["model"]["name"], config["width"], len(config["classes"])
    if encoder is None:
        return Unet3d(len(config["mean"]), width, classes)
    if name == "light":
        return Light(encoder, width, classes, config["model"]["dropout"], len(config["mean"]))
    if name == "deeplabv3plus":
        side = min(config["crop_size"], longer_side(config["image_size"]))
        return DeepLabV3Plus(encoder, width, classes, side)
    return {"fpn": Fpn, "unet": Unet}[name](encoder, width, classes)


class Segmenter(DenseModel):
    """Maps images, (batch, bands, height, width) and from 0 to 255, to logits of that size.

    Volumes are (batch, channels, depth, height, width), in the units of their files.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.classes = network, list(config["classes"])
        self.image_size, self.crop_size = config["image_size"], config["crop_size"]
        self._overlap, self._pixels = config["tile_overlap"], config.get("pixels", {})
        self.multiple = _MULTIPLES.get(config["model"]["name"], 32)
        if isinstance(network, Light):
            self.multiple = network.decoder.trunk.multiple
        for name in ("mean", "std"):
            values = torch.tensor(config[name]).view(-1, *[1] * config["axes"])
            self.register_buffer(name, values, persistent=False)

    def prepared(self, inputs: Tensor) -> Tensor:
        return padded((inputs - self.mean).div_(self.std), self.multiple)

    def forward(self, inputs: Tensor) -> Tensor:
        batch = self.prepared(inputs)
        logits = self.network(batch)
        if isinstance(logits, Mapping):
            logits = logits["out" if "out" in logits else "logits"]
        logits = logits[0] if isinstance(logits, list | tuple) else logits
        if logits.ndim != batch.ndim or logits.shape[1] != len(self.classes):
            wanted = f"{len(self.classes)} logits for each pixel, in its second axis"
            raise ValueError(f"the model gave the shape {tuple(logits.shape)}, and not {wanted}")
        if logits.shape[2:] != batch.shape[2:]:
            mode = "bilinear" if batch.ndim == 4 else "trilinear"
            logits = functional.interpolate(logits, batch.shape[2:], mode=mode)
        return logits[..., *map(slice, inputs.shape[2:])]

    def tiled(
        self, inputs: Tensor, batch_size: int = 8, run: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Return logits for inputs of any size, from overlapping tiles of `crop_size`.

        Where tiles overlap, each counts less towards its edge, at which it sees least. `run` takes
        the model's place, and gives other values for each pixel than the logits, but at most as
        many.
        """
        shape = inputs.shape[2:]
        run = run or self
        if max(shape) <= self.crop_size:
            return run(inputs).float()
        windows = tile_windows(shape, self.crop_size, self._overlap)
        tiles = list(product(range(len(inputs)), windows))
        sums = inputs.new_zeros(len(inputs), len(self.classes), *shape)
        totals = inputs.new_zeros(len(inputs), 1, *shape)
        weights = _tent(tile_shape(shape, self.crop_size), inputs.device)
        for start in range(0, len(tiles), batch_size):
            chosen = tiles[start : start + batch_size]
            found = run(torch.stack([inputs[n][:, *spans] for n, spans in chosen]))
            for (n, spans), logits in zip(chosen, found, strict=True):
                sums[n][: len(logits), *spans] += logits * weights
                totals[n][:, *spans] += weights
        return sums.div_(totals)[:, : found.shape[1]]

    @torch.no_grad()
    def segment(self, source: Image.Image | Tensor) -> Tensor:
        """Return each pixel's index in `classes`, at the size of `source`.

        `source` is an image, or a volume whose channels come first.
        """
        if isinstance(source, Tensor):
            batch, shape = source[None].float(), tuple(source.shape[1:])
        else:
            batch, shape = as_batch(source, self.image_size, self._pixels)
        logits = self.tiled(batch.to(self.mean.device))[0]
        return torch.cat([strip.argmax(dim=0) for _, strip in strips(logits, shape)])


def strips(logits: Tensor, shape: Sequence[int]) -> Iterator[tuple[slice, Tensor]]:
    """Yield one image's logits resized to `shape`, a few rows at a time, as masks can be huge."""
    if list(logits.shape[1:]) == list(shape):
        yield slice(None), logits
        return
    height, width = shape
    own = logits.shape[1]
    each = max(1, _STRIP_VALUES // (len(logits) * width))
    for start in range(0, height, each):
        rows = torch.arange(start, min(start + each, height), device=logits.device)
        places = ((rows + 0.5) * own / height - 0.5).clamp(0, own - 1)
        above, below = logits[:, places.floor().long()], logits[:, places.ceil().long()]
        strip = above.lerp(below, places.frac()[:, None])
        strip = functional.interpolate(strip[None], (len(rows), width), mode="bilinear")[0]
        yield slice(start, start + each), strip


def _tent(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return weights that rise linearly from the edges of a tile to its middle."""
    ramps = (torch.arange(1.0, length + 1, device=device) for length in shape)
    grids = torch.meshgrid(*(torch.minimum(ramp, ramp.flip(0)) for ramp in ramps), indexing="ij")
    return torch.stack(grids).prod(dim=0)


def load_segmenter(folder: str | Path, network: nn.Module | None = None) -> Segmenter:
    """Return the model in a search's `winner` folder, in eval mode.

    If the winner is a model of your own, pass a new one with the winner's settings as `network`.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    if ":" not in config["model"]["name"]:
        encoder = timm.create_model(**config["backbone"]) if "backbone" in config else None
        network = build_network(config, encoder)
    elif network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    model = Segmenter(network, config)
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()
