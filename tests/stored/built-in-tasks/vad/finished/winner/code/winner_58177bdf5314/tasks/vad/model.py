"""The scorer. It travels with the weights, as does all that it imports from tunekit."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_model
from torch import Tensor, nn

from winner_58177bdf5314.tasks.vad.networks import Network
from winner_58177bdf5314.tasks.vad.windows import Run, batches_of_windows, smoothed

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

    def _score_runs(self, videos: Sequence[Features], runs: Sequence[Run]) -> list[np.ndarray]:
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
