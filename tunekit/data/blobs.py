"""Random access to a memory-mapped binary column, without copying."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Rows = NDArray[np.int64]


class Blobs:
    """The values of a `large_binary` column, as read-only arrays of bytes."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks = []
        starts, stops = [], []
        for chunk in column.chunks:
            _, offsets, content = chunk.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(chunk) + 1, chunk.offset * 8)
            self._chunks.append(np.frombuffer(content or b"", np.uint8))
            starts.append(bounds[:-1])
            stops.append(bounds[1:])
        chunks = np.repeat(np.arange(len(starts)), [len(part) for part in starts])
        self._places = np.stack([chunks, np.concatenate(starts), np.concatenate(stops)], axis=1)

    def take(self, rows: Rows) -> Iterator[NDArray[np.uint8]]:
        for chunk, start, stop in self._places[rows].tolist():
            yield self._chunks[chunk][start:stop]
