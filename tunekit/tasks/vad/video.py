"""Decode a video file, and extract the features of its snippets.

This module imports nothing from tunekit, since it is copied into exported winners.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from torch import Tensor, nn

Extractor = Callable[[Tensor], Tensor | Mapping[str, Tensor]]
"""Maps snippets, (batch, 3, frames, size, size) from 0 to 1, to (batch, channels) by stream."""

_FRAMES_IN_A_BATCH = 128
_SLACK_SECONDS, _SLACK_SHARE = 1.0, 0.05


class BrokenVideo(Exception):
    """A video file is truncated or damaged, or has no frames."""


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

    Only a batch of frames is held at a time. The last snippet repeats its last frame.
    """
    seconds: list[float] = []
    found: dict[str, list[np.ndarray]] = {}
    frames = _frames(file, image_size, seconds)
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
    """Extract features from `file` in the way that those of the folder `winner` were.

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


def _frames(file: str | Path, size: int, seconds: list[float]) -> Iterator[np.ndarray]:
    """Yield the frames as upright squares, and append their times to `seconds`.

    The header's count and rate are often wrong, so neither decides anything.
    """
    try:
        with av.open(str(Path(file).absolute())) as container:
            if not container.streams.video:
                raise BrokenVideo("it has no picture, or is truncated before its index")
            stream, scaler = container.streams.video[0], av.video.reformatter.VideoReformatter()
            period = 1 / float(stream.guessed_rate or 25)
            for packet in _whole_packets(container, stream):
                for frame in packet.decode():
                    guessed = seconds[-1] + period if seconds else 0
                    is_timed = frame.time is not None and frame.time > guessed - period
                    seconds.append(frame.time if is_timed else guessed)
                    square = scaler.reformat(frame, size, size, "rgb24", interpolation="AREA")
                    yield np.rot90(square.to_ndarray(), round(frame.rotation / 90))
    except av.FFmpegError as error:
        where = f"after {len(seconds):,} frames" if seconds else "from the start"
        raise BrokenVideo(f"it is truncated or damaged {where}: {error.strerror}") from None


def _whole_packets(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the packets of `stream`, and raise `BrokenVideo` if the file was cut off.

    Demuxers end quietly in that case, and each leaves another trace of it.
    """
    if (least := _least_size(container, stream)) > container.size:
        raise BrokenVideo(f"it is truncated: {container.size:,} of at least {least:,} bytes")
    end = 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise BrokenVideo(f"it is truncated or damaged at {end:.1f} s")
            yield packet
    # Where there is a count of frames, the duration follows from it and is no more reliable.
    stated = 0 if stream.frames else (container.duration or 0) / av.time_base
    is_exact = "matroska" in container.format.name  # Others may be estimated from the bit rate.
    if end and stated - end > max(_SLACK_SECONDS, 0 if is_exact else _SLACK_SHARE * stated):
        raise BrokenVideo(f"it is truncated: {end:.1f} of {stated:.1f} s")


def _least_size(container: Any, stream: Any) -> int:
    """Return the bytes that the file should have at least.

    An AVI file's index comes last, but its header has its size, or -1.
    """
    if container.format.name == "avi":
        return int(np.fromfile(container.name, "<i4", count=2)[1])
    return max((entry.pos + entry.size for entry in stream.index_entries), default=0)
