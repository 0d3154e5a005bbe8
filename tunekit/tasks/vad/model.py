"""The networks that score snippets. It travels with the weights.

Each has an `encoder`, which sees every snippet alone, and a `forward` over windows of encoded
snippets. So windows that overlap share the encoding, which is most of the work.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_model
from torch import Tensor, nn
from torch.nn import functional


class StreamEncoder(nn.Module):
    """From (..., channels of all streams) to (..., streams, width), with an MLP for each stream."""

    def __init__(self, channels: Sequence[int], width: int, dropout: float) -> None:
        super().__init__()
        self._channels, self._dropout = list(channels), dropout
        self.streams = nn.ModuleList(
            nn.Sequential(nn.Linear(count, width), nn.GELU(), nn.Linear(width, width))
            for count in channels
        )

    def forward(self, snippets: Tensor) -> Tensor:
        # A video loses a channel throughout, so that no snippet stands out by it.
        if self.training:
            kept = functional.dropout(torch.ones_like(snippets[..., :1, :]), self._dropout)
            snippets = snippets * kept
        parts = zip(self.streams, snippets.split(self._channels, dim=-1), strict=True)
        return torch.stack([encode(part) for encode, part in parts], dim=-2)


class TemporalAttention(nn.Module):
    """Over (batch, streams, time, width).

    The logit from one snippet to another compares their contents within the stream and with the
    next stream, and the content of each with the distance between them.
    """

    def __init__(self, width: int, heads: int, reach: int) -> None:
        super().__init__()
        self._heads, self._reach = heads, reach
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.distances = nn.Parameter(torch.randn(2, heads, width // heads, 2 * reach + 1) * 0.02)
        self.merge = nn.Linear(width, width)

    def forward(self, streams: Tensor) -> Tensor:
        projected = self.project(self.norm(streams)).unflatten(-1, (3, self._heads, -1))
        queries, keys, values = projected.permute(3, 0, 1, 4, 2, 5).contiguous()
        times = torch.arange(streams.shape[2], device=streams.device)
        apart = (times - times[:, None]).clamp(-self._reach, self._reach) + self._reach
        apart = apart.expand(*queries.shape[:3], -1, -1)
        has_next = streams.shape[1] > 1
        logits = queries @ (keys + keys.roll(-1, dims=1) if has_next else keys).mT
        logits += (queries @ self.distances[0]).gather(-1, apart)
        logits += (keys @ self.distances[1]).gather(-1, apart).mT
        weights = (logits * ((3 + has_next) * queries.shape[-1]) ** -0.5).softmax(dim=-1)
        return streams + self.merge((weights @ values).transpose(2, 3).flatten(-2))


class Network(nn.Module):
    def __init__(self, channels: Sequence[int], config: Mapping[str, Any]) -> None:
        super().__init__()
        model, width, dropout = config["model"], config["width"], config["dropout"]
        self.encoder = StreamEncoder(channels, width, dropout)
        self.context: nn.Module = nn.Identity()
        if model["name"] == "attention":
            self.context = TemporalAttention(width, model["heads"], model["reach"])
        hidden = nn.Linear(width, width // 2), nn.GELU()
        self.head = nn.Sequential(nn.Dropout(dropout), *hidden, nn.Linear(width // 2, 1))

    def forward(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, time, streams, width) to logits, (batch, time), and their features."""
        features = self.context(encoded.transpose(1, 2)).mean(dim=1)
        return self.head(features)[..., 0], features


Features = Mapping[str, Any]
"""A video's arrays by stream, each (snippets, channels) or (snippets, crops, channels)."""

SNIPPETS_IN_A_BATCH = 2048


class Scorer(nn.Module):
    """From (batch, time, channels), with `streams` side by side, to logits and their features."""

    mean: Tensor
    scale: Tensor

    def __init__(self, config: Mapping[str, Any], network: nn.Module | None = None) -> None:
        """`network` is one's own: from (batch, time, channels) to logits, or those and features."""
        super().__init__()
        self.config, self.streams = config, list(config["streams"])
        channels = list(config["streams"].values())
        self.network: Any = Network(channels, config) if network is None else network
        self._is_own = network is not None
        self.register_buffer("mean", torch.zeros(sum(channels)))
        self.register_buffer("scale", torch.ones(sum(channels)))

    def forward(self, snippets: Tensor) -> tuple[Tensor, Tensor]:
        return self._relate(self._encode(snippets))

    @torch.no_grad()
    def score(self, videos: Sequence[Features], batch: int | None = None) -> list[np.ndarray]:
        """For each video a score from 0 to 1 for each snippet: the mean over windows and crops.

        Only the snippets of `batch` windows are read at a time, so features can be memory-mapped.
        """
        shapes = [shape_of(video, self.streams) for video in videos]
        sums, counts = ([np.zeros(length) for length, _ in shapes] for _ in range(2))
        window, overlap = self.config["window"], self.config["overlap"]
        batch = batch or max(1, SNIPPETS_IN_A_BATCH // window)
        for runs in batches_of_windows(shapes, window, overlap, batch):
            for run, scores in zip(runs, self._score_runs(videos, runs), strict=True):
                places = run.places().ravel()
                sums[run.video][run.span] += np.bincount(places, scores.ravel())
                counts[run.video][run.span] += np.bincount(places)
        width = self.config["smoothing"]
        return [smoothed(total / count, width) for total, count in zip(sums, counts, strict=True)]

    def _score_runs(self, videos: Sequence[Features], runs: Sequence["Run"]) -> list[np.ndarray]:
        bounds = np.cumsum([0, *(run.span.stop - run.span.start for run in runs)])
        snippets = np.empty((bounds[-1], len(self.mean)), np.float32)
        for run, rows in zip(runs, np.split(snippets, bounds[1:-1]), strict=True):
            side_by_side(videos[run.video], self.streams, run.crop, run.span, rows)
        places = np.concatenate([r.places() + at for r, at in zip(runs, bounds[:-1], strict=True)])
        gathered = torch.from_numpy(snippets).to(self.mean.device)
        encoded = self._encode(gathered, scratch=gathered)
        logits, _ = self._relate(encoded[torch.from_numpy(places).to(encoded.device)])
        # In float32, the scores of confident models would all be 1.
        scores = logits.cpu().double().sigmoid().numpy()
        return np.split(scores, np.cumsum([len(run.starts) for run in runs[:-1]], dtype=int))

    def _encode(self, snippets: Tensor, scratch: Tensor | None = None) -> Tensor:
        standard = torch.addcmul(-self.mean * self.scale, snippets.float(), self.scale, out=scratch)
        return standard if self._is_own else self.network.encoder(standard)

    def _relate(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        found = self.network(encoded)
        logits, features = found if isinstance(found, tuple | list) else (found, encoded)
        if logits.shape not in (encoded.shape[:2], (*encoded.shape[:2], 1)):
            wanted, gave = tuple(encoded.shape[:2]), tuple(logits.shape)
            raise ValueError(f"the model should give a logit for each of {wanted}, not {gave}")
        return logits.reshape(encoded.shape[:2]).float(), features.float()


def shape_of(video: Features, streams: Sequence[str]) -> tuple[int, int]:
    """The numbers of snippets and of crops."""
    shapes = [video[name].shape for name in streams]
    if len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the streams {', '.join(streams)} differ in length: {shapes}")
    return shapes[0][0], max(shape[1] if len(shape) == 3 else 1 for shape in shapes)


def side_by_side(
    video: Features, streams: Sequence[str], crop: int, span: slice, out: np.ndarray | None = None
) -> np.ndarray:
    """(snippets, channels). A stream with fewer crops repeats them."""
    arrays = [video[name] for name in streams]
    parts = [a[span, crop % a.shape[1]] if len(a.shape) == 3 else a[span] for a in arrays]
    return np.concatenate(parts, axis=1, out=out)


def load_scorer(folder: str | Path, network: nn.Module | None = None) -> Scorer:
    """The model in a search's `winner` folder, in eval mode.

    If the winner is a model of one's own, `network` is a new one with the winner's settings.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    if ":" in config["model"]["name"] and network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    model = Scorer(config, network)
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()


class Run(NamedTuple):
    """Windows that follow one another in one crop of one video."""

    video: int
    crop: int
    starts: np.ndarray
    length: int

    @property
    def span(self) -> slice:
        return slice(self.starts[0], self.starts[-1] + self.length)

    def places(self) -> np.ndarray:
        """(windows, length), from the start of `span`."""
        return (self.starts - self.starts[0])[:, None] + np.arange(self.length)


def window_starts(length: int, window: int, overlap: float) -> np.ndarray:
    """The last window ends at the end. A video that is shorter than one has one of its own size."""
    last, stride = max(0, length - window), max(1, round(window * (1 - overlap)))
    return np.append(np.arange(0, last, stride), last)


def batches_of_windows(
    shapes: Sequence[tuple[int, int]], window: int, overlap: float, size: int
) -> Iterator[list[Run]]:
    """Batches of up to `size` windows, for videos with these numbers of snippets and crops.

    A batch's windows have one length, so nothing is padded.
    """
    by_length = sorted((min(window, length), video) for video, (length, _) in enumerate(shapes))
    for length, alike in groupby(by_length, key=lambda pair: pair[0]):
        batch, room = list[Run](), size
        for video, crop in ((v, crop) for _, v in alike for crop in range(shapes[v][1])):
            starts = window_starts(shapes[video][0], window, overlap)
            while len(starts):
                batch.append(Run(video, crop, starts[:room], length))
                starts, room = starts[room:], room - len(batch[-1].starts)
                if not room:
                    yield batch
                    batch, room = [], size
        if batch:
            yield batch


def smoothed(scores: np.ndarray, width: int) -> np.ndarray:
    """A moving average along the last axis, which at the ends takes the neighbours that exist."""
    if width == 1:
        return scores
    places = np.arange(count := scores.shape[-1])
    first, last = (places - (width - 1) // 2).clip(0), (places + width // 2 + 1).clip(max=count)
    sums = np.insert(scores.cumsum(axis=-1, dtype=np.float64), 0, 0, axis=-1)
    return (sums[..., last] - sums[..., first]) / (last - first)


def over_frames(scores: np.ndarray, frames: int, snippet: int) -> np.ndarray:
    """A score for each frame. Rows that cannot be snippets are equal segments of the video."""
    numbers, rows = np.arange(frames), len(scores)
    if abs(frames - rows * snippet) <= snippet:
        return scores[(numbers // snippet).clip(max=rows - 1)]
    return scores[numbers * rows // frames]
