"""The segmenter. It travels with the weights, as does all that it imports from tunekit."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_model
from torch import Tensor, nn
from torch.nn import functional

from winner_310a9aef82f1.tasks.dense.sizing import as_batch, padded
from winner_310a9aef82f1.tasks.segmentation.networks import build_network

_STRIP_VALUES = 1 << 24
_MULTIPLES = {"fpn": 16, "unet": 16, "deeplabv3plus": 16, "unet3d": 8}


class Segmenter(nn.Module):
    """From RGB images, (batch, 3, height, width) and from 0 to 255, to logits of the same size.

    Volumes are (batch, channels, depth, height, width), in the units of their files.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.classes = network, list(config["classes"])
        self.image_size, self.crop_size = config["image_size"], config["crop_size"]
        self._overlap = config["tile_overlap"]
        self._multiple = _MULTIPLES.get(config["model"]["name"], 32)
        for name in ("mean", "std"):
            values = torch.tensor(config[name]).view(-1, *[1] * config["axes"])
            self.register_buffer(name, values, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        batch = padded((inputs - self.mean).div_(self.std), self._multiple)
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
        """Logits for inputs of any size, from overlapping tiles of `crop_size`.

        Where tiles overlap, each counts less towards its edge, at which it sees least. `run`
        gives other values for each pixel than the logits, and at most as many.
        """
        shape, run = inputs.shape[2:], run or self
        if max(shape) <= self.crop_size:
            return run(inputs).float()
        tiles = list(product(range(len(inputs)), product(*map(self._spans, shape))))
        sums = inputs.new_zeros(len(inputs), len(self.classes), *shape)
        totals = inputs.new_zeros(len(inputs), 1, *shape)
        weights = _tent([min(length, self.crop_size) for length in shape], inputs.device)
        for start in range(0, len(tiles), batch_size):
            chosen = tiles[start : start + batch_size]
            found = run(torch.stack([inputs[n, :, *spans] for n, spans in chosen]))
            for (n, spans), logits in zip(chosen, found, strict=True):
                sums[n, : len(logits), *spans] += logits * weights
                totals[n, :, *spans] += weights
        return sums.div_(totals)[:, : found.shape[1]]

    @torch.no_grad()
    def segment(self, source: Image.Image | Tensor) -> Tensor:
        """Each pixel's place in `classes`, at the size of the image, or of a volume whose
        channels come first."""
        if isinstance(source, Tensor):
            batch, shape = source[None].float(), tuple(source.shape[1:])
        else:
            batch, shape = as_batch(source, self.image_size)
        logits = self.tiled(batch.to(self.mean.device))[0]
        return torch.cat([strip.argmax(dim=0) for _, strip in strips(logits, shape)])

    def _spans(self, length: int) -> list[slice]:
        """Evenly spaced, from one end to the other."""
        spare = max(0, length - self.crop_size)
        steps = math.ceil(spare / (self.crop_size * (1 - self._overlap)))
        starts = [round(spare * step / max(1, steps)) for step in range(steps + 1)]
        return [slice(start, start + self.crop_size) for start in starts]


def strips(logits: Tensor, shape: Sequence[int]) -> Iterator[tuple[slice, Tensor]]:
    """One image's logits resized to `shape`, a few rows at a time, since masks can be huge."""
    if list(logits.shape[1:]) == list(shape):
        yield slice(None), logits
        return
    (height, width), own = shape, logits.shape[1]
    each = max(1, _STRIP_VALUES // (len(logits) * width))
    for start in range(0, height, each):
        rows = torch.arange(start, min(start + each, height), device=logits.device)
        places = ((rows + 0.5) * own / height - 0.5).clamp(0, own - 1)
        above, below = logits[:, places.floor().long()], logits[:, places.ceil().long()]
        strip = above.lerp(below, places.frac()[:, None])
        strip = functional.interpolate(strip[None], (len(rows), width), mode="bilinear")[0]
        yield slice(start, start + each), strip


def _tent(shape: Sequence[int], device: torch.device) -> Tensor:
    ramps = (torch.arange(1.0, length + 1, device=device) for length in shape)
    grids = torch.meshgrid(*(torch.minimum(ramp, ramp.flip(0)) for ramp in ramps), indexing="ij")
    return torch.stack(grids).prod(dim=0)


def load_segmenter(folder: str | Path, network: nn.Module | None = None) -> Segmenter:
    """The model in a search's `winner` folder, in eval mode.

    If the winner is a model of one's own, `network` is a new one with the winner's settings.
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
