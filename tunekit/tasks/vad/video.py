"""Extract the features of a video's snippets.

Exported winners copy this module, so it imports only what can be copied too.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunekit.tasks.vad.decoding import BrokenVideo, square_frames

Extractor = Callable[[Tensor], Tensor | Mapping[str, Tensor]]
"""Maps snippets, (batch, 3, frames, size, size) from 0 to 1, to (batch, channels) by stream."""

_FRAMES_IN_A_BATCH = 128


class Extracted(NamedTuple):
    """The features of one video, and the times of its frames."""

    streams: dict[str, np.ndarray]
    """The features by the name of their stream, each (snippets, channels)."""
    seconds: np.ndarray
    """When each frame is shown, in seconds after the first."""


class LookAndMotion(nn.Module):
    """An extractor that shows an image backbone a snippet's middle frame and its change.

    The two streams are called `rgb` and `motion`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, snippets: Tensor) -> dict[str, Tensor]:
        frames = snippets.shape[2]
        middle, earlier = snippets[:, :, frames // 2], snippets[:, :, frames // 4]
        images = torch.cat([middle - self.mean, middle - earlier]) / self.std
        features = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return dict(zip(("rgb", "motion"), features.chunk(2), strict=True))


@torch.no_grad()
def extract(file: str | Path, extractor: Extractor, snippet: int, image_size: int) -> Extracted:
    """Return the features of each `snippet` frames of `file`, scaled to `image_size` pixels.

    `file` may be a folder of frames. Only a batch of frames is held at a time. The last snippet
    repeats its last frame.
    """
    seconds: list[float] = []
    found: dict[str, list[np.ndarray]] = {}
    frames = square_frames(file, image_size, seconds)
    for batch in _snippets(frames, snippet):
        features = extractor(torch.from_numpy(batch).permute(0, 4, 1, 2, 3) / 255)
        named = features if isinstance(features, Mapping) else {"rgb": features}
        for name, rows in named.items():
            if rows.ndim != 2 or len(rows) != len(batch):
                shapes = f"({len(batch)}, channels), not {tuple(rows.shape)}"
                raise ValueError(f"the extractor should give {shapes}")
            # A copy, since a view would keep all that the extractor computed.
            found.setdefault(name, []).append(rows.float().cpu().numpy().copy())
    if not seconds:
        raise BrokenVideo("it has no frames")
    streams = {name: np.concatenate(parts) for name, parts in found.items()}
    return Extracted(streams, np.array(seconds) - seconds[0])


def extract_as_for(
    winner: str | Path, file: str | Path, extractor: Extractor | None = None
) -> Extracted:
    """Extract features from a video `file`, or a folder of frames, as those of `winner` were.

    If the winner was trained with an extractor of your own, pass that as `extractor`.
    """
    how = json.loads(Path(winner, "model.json").read_text(encoding="utf-8"))["extraction"]
    if how is None:
        raise ValueError("the winner was trained on features; extract them as those were")
    if extractor is None:
        if "backbone" not in how:
            raise ValueError(f"the features were one's own; give {how['extractor']} as `extractor`")
        import timm

        extractor = LookAndMotion(timm.create_model(**how["backbone"], pretrained=True)).eval()
    return extract(file, extractor, how["snippet"], how["image_size"])


def _snippets(frames: Iterable[np.ndarray], snippet: int) -> Iterator[np.ndarray]:
    while batch := list(islice(frames, max(1, _FRAMES_IN_A_BATCH // snippet) * snippet)):
        batch += batch[-1:] * (-len(batch) % snippet)
        yield np.stack(batch).reshape(-1, snippet, *batch[0].shape)
