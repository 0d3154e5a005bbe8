"""The scorer, which gives each snippet of a video an anomaly score from overlapping windows.

Its network has an `encoder`, which sees every snippet alone, and a `forward` over windows of
encoded snippets. So windows that overlap share the encoding, which is most of the work.

This module imports nothing from tunekit, since it is copied into exported winners.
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

Features = Mapping[str, Any]
"""A video's arrays by stream, each (snippets, channels) or (snippets, crops, channels)."""

SNIPPETS_IN_A_BATCH = 2048

_BACKGROUND_QUANTILE = 0.25


class StreamEncoder(nn.Module):
    """Maps (..., channels of all streams) to (..., streams, width), with an MLP a stream."""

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
    """Self-attention along the time of (batch, streams, time, width).

    The logit from one snippet to another compares their contents within the stream and with the
    next stream, and the content of each with the distance between them. With
    `mixes_local`, a learned share of the attention goes only to the snippets within `reach`.
    """

    def __init__(self, width: int, heads: int, reach: int, mixes_local: bool = False) -> None:
        super().__init__()
        self._heads, self._reach = heads, reach
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.distances = nn.Parameter(torch.randn(2, heads, width // heads, 2 * reach + 1) * 0.02)
        self.merge = nn.Linear(width, width)
        self.local_share = nn.Parameter(torch.zeros(())) if mixes_local else None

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
        terms = 4 if has_next else 3
        logits = logits * (terms * queries.shape[-1]) ** -0.5
        weights = logits.softmax(dim=-1)
        if self.local_share is not None:
            is_far = (times - times[:, None]).abs() > self._reach
            local = logits.masked_fill(is_far, -torch.inf).softmax(dim=-1)
            weights = weights + self.local_share.sigmoid() * (local - weights)
        return streams + self.merge((weights @ values).transpose(2, 3).flatten(-2))


class Network(nn.Module):
    """The built-in network: an encoder, optional attention over time, and a head."""

    def __init__(self, channels: Sequence[int], config: Mapping[str, Any]) -> None:
        super().__init__()
        model, width, dropout = config["model"], config["width"], config["dropout"]
        self.encoder = StreamEncoder(channels, width, dropout)
        self.context: nn.Module = nn.Identity()
        if model["name"] != "mlp":
            mixes_local = model["name"] == "pel"
            self.context = TemporalAttention(width, model["heads"], model["reach"], mixes_local)
        hidden = nn.Linear(width, width // 2), nn.GELU()
        self.head = nn.Sequential(nn.Dropout(dropout), *hidden, nn.Linear(width // 2, 1))

    def forward(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, time, streams, width) to logits, (batch, time), and their features."""
        features = self.context(encoded.transpose(1, 2)).mean(dim=1)
        return self.head(features)[..., 0], features


class WindowRun(NamedTuple):
    """Windows that follow one another in one crop of one video."""

    video: int
    crop: int
    starts: np.ndarray
    length: int

    @property
    def span(self) -> slice:
        """The snippets that the windows cover."""
        return slice(self.starts[0], self.starts[-1] + self.length)

    def places(self) -> np.ndarray:
        """Return each window's snippets as (windows, length), from the start of `span`."""
        return (self.starts - self.starts[0])[:, None] + np.arange(self.length)


def window_starts(length: int, window: int, overlap: float) -> np.ndarray:
    """Return the first snippet of each window over a video of `length` snippets.

    The last window ends at the video's end. A video that is shorter than a window has one of its
    own size.
    """
    last = max(0, length - window)
    stride = max(1, round(window * (1 - overlap)))
    return np.append(np.arange(0, last, stride), last)


def batches_of_windows(
    shapes: Sequence[tuple[int, int]], window: int, overlap: float, size: int
) -> Iterator[list[WindowRun]]:
    """Yield batches of up to `size` windows, for videos with these counts of snippets and crops.

    A batch's windows have one length, so nothing is padded.
    """
    by_length = sorted((min(window, length), video) for video, (length, _) in enumerate(shapes))
    for length, alike in groupby(by_length, key=lambda pair: pair[0]):
        batch, free = list[WindowRun](), size
        for video, crop in ((v, crop) for _, v in alike for crop in range(shapes[v][1])):
            starts = window_starts(shapes[video][0], window, overlap)
            while len(starts):
                batch.append(WindowRun(video, crop, starts[:free], length))
                starts, free = starts[free:], free - len(batch[-1].starts)
                if not free:
                    yield batch
                    batch, free = [], size
        if batch:
            yield batch


class Scorer(nn.Module):
    """Maps (batch, time, channels), with `streams` side by side, to logits and their features.

    `network` is the user's own, if any. It maps (batch, time, channels) to logits, or to those and
    features. A winner may have `others`, with whose logits its own are averaged.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, config: Mapping[str, Any], network: nn.Module | None = None) -> None:
        super().__init__()
        self.config, self.streams = config, list(config["streams"])
        channels = list(config["streams"].values())
        self.network: Any = Network(channels, config) if network is None else network
        self._is_own = network is not None
        self.register_buffer("mean", torch.zeros(sum(channels)))
        self.register_buffer("scale", torch.ones(sum(channels)))
        self.others: Any = nn.ModuleList(map(Scorer, config.get("others", ())))

    def forward(self, snippets: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self._logits_and_features(self._encode(snippets))
        if self.others:
            logits = torch.stack([logits, *(each(snippets)[0] for each in self.others)]).mean(dim=0)
        return logits, features

    @torch.no_grad()
    def score(self, videos: Sequence[Features], batch: int | None = None) -> list[np.ndarray]:
        """Return, for each video, a score from 0 to 1 for each snippet.

        A score is the mean over windows and crops. Only the snippets of `batch` windows are read at
        a time, so features can be memory-mapped.
        """
        scores = self._mean_over_windows(videos, batch)
        if self.others:
            others = [each._mean_over_windows(videos, batch) for each in self.others]
            together = zip(scores, *others, strict=True)
            scores = [_logits(np.stack(each)).mean(dim=0).sigmoid().numpy() for each in together]
        if self.config.get("discount_scene"):
            scores = list(map(against_background, scores))
        return [smoothed(each, self.config["smoothing"]) for each in scores]

    def _mean_over_windows(self, videos: Sequence[Features], batch: int | None) -> list[np.ndarray]:
        shapes = [shape_of(video, self.streams) for video in videos]
        sums, counts = ([np.zeros(length) for length, _ in shapes] for _ in range(2))
        window, overlap = self.config["window"], self.config["overlap"]
        batch = batch or max(1, SNIPPETS_IN_A_BATCH // window)
        for runs in batches_of_windows(shapes, window, overlap, batch):
            for run, scores in zip(runs, self._score_runs(videos, runs), strict=True):
                places = run.places().ravel()
                sums[run.video][run.span] += np.bincount(places, scores.ravel())
                counts[run.video][run.span] += np.bincount(places)
        return [total / count for total, count in zip(sums, counts, strict=True)]

    def _score_runs(
        self, videos: Sequence[Features], runs: Sequence[WindowRun]
    ) -> list[np.ndarray]:
        bounds = np.cumsum([0, *(run.span.stop - run.span.start for run in runs)])
        snippets = np.empty((bounds[-1], len(self.mean)), np.float32)
        for run, rows in zip(runs, np.split(snippets, bounds[1:-1]), strict=True):
            side_by_side(videos[run.video], self.streams, run.crop, run.span, rows)
        places = np.concatenate([r.places() + at for r, at in zip(runs, bounds[:-1], strict=True)])
        gathered = torch.from_numpy(snippets).to(self.mean.device)
        encoded = self._encode(gathered, scratch=gathered)
        logits, _ = self._logits_and_features(encoded[torch.from_numpy(places).to(encoded.device)])
        # In float32, the scores of confident models would all be 1.
        scores = logits.cpu().double().sigmoid().numpy()
        return np.split(scores, np.cumsum([len(run.starts) for run in runs[:-1]], dtype=int))

    def _encode(self, snippets: Tensor, scratch: Tensor | None = None) -> Tensor:
        standard = torch.addcmul(-self.mean * self.scale, snippets.float(), self.scale, out=scratch)
        return standard if self._is_own else self.network.encoder(standard)

    def _logits_and_features(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        found = self.network(encoded)
        logits, features = found if isinstance(found, tuple | list) else (found, encoded)
        if logits.shape not in (encoded.shape[:2], (*encoded.shape[:2], 1)):
            wanted, gave = tuple(encoded.shape[:2]), tuple(logits.shape)
            raise ValueError(f"the model should give a logit for each of {wanted}, not {gave}")
        return logits.reshape(encoded.shape[:2]).float(), features.float()


def shape_of(video: Features, streams: Sequence[str]) -> tuple[int, int]:
    """Return the numbers of snippets and of crops in `video`."""
    shapes = [video[name].shape for name in streams]
    if len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the streams {', '.join(streams)} differ in length: {shapes}")
    return shapes[0][0], max(shape[1] if len(shape) == 3 else 1 for shape in shapes)


def side_by_side(
    video: Features, streams: Sequence[str], crop: int, span: slice, out: np.ndarray | None = None
) -> np.ndarray:
    """Return one crop of all `streams` as (snippets, channels). Those with fewer repeat them."""
    arrays = [video[name] for name in streams]
    parts = [a[span, crop % a.shape[1]] if len(a.shape) == 3 else a[span] for a in arrays]
    return np.concatenate(parts, axis=1, out=out)


def against_background(scores: np.ndarray) -> np.ndarray:
    """Return a video's scores without what its scene adds to all of them.

    Labels of whole videos let a model score the place and not the event. So whatever a snippet's
    odds have above 1 is multiplied by the probability that the video's quiet snippets are normal.
    No score crosses 0.5 by that, since an anomaly may well fill a whole clip.
    """
    logits = _logits(scores)
    is_normal = (-logits.quantile(_BACKGROUND_QUANTILE)).sigmoid()
    discounted = (logits.relu().expm1() * is_normal).log1p()
    return logits.minimum(discounted).sigmoid().numpy()


def _logits(scores: np.ndarray) -> Tensor:
    return torch.from_numpy(scores).logit(eps=1e-15)


def smoothed(scores: np.ndarray, width: int) -> np.ndarray:
    """Return a moving average along the last axis. At the ends it takes what neighbours exist."""
    if width == 1:
        return scores
    count = scores.shape[-1]
    places = np.arange(count)
    first, last = (places - (width - 1) // 2).clip(0), (places + width // 2 + 1).clip(max=count)
    sums = np.insert(scores.cumsum(axis=-1, dtype=np.float64), 0, 0, axis=-1)
    return (sums[..., last] - sums[..., first]) / (last - first)


def over_frames(scores: np.ndarray, frames: int, snippet: int) -> np.ndarray:
    """Return a score for each of `frames`, from those of snippets of `snippet` frames.

    If the number of scores does not fit that, they are taken for equal segments of the video.
    """
    numbers, rows = np.arange(frames), len(scores)
    if abs(frames - rows * snippet) <= snippet:
        return scores[(numbers // snippet).clip(max=rows - 1)]
    return scores[numbers * rows // frames]


def load_scorer(folder: str | Path, network: nn.Module | None = None) -> Scorer:
    """Return the model in a search's `winner` folder, in eval mode.

    If the winner is a model of your own, pass a new one with the winner's settings as `network`.
    """
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    if ":" in config["model"]["name"] and network is None:
        raise ValueError(f"the winner is one's own model; build {config['model']} as `network`")
    model = Scorer(config, network)
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()
