"""Sliding windows over videos of any length. It travels with the weights."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np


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
