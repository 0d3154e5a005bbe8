"""The networks that score snippets. It travels with the weights.

Each has an `encoder`, which sees every snippet alone, and a `forward` over windows of encoded
snippets. So windows that overlap share the encoding, which is most of the work.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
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
