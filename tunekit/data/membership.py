"""Which samples a search had in which split, so that they are known again under any name."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunekit.data.splits import SPLITS, Codes, Rows, split_codes


@dataclass(frozen=True, eq=False)
class Membership:
    digests: Codes
    """For each sample. That of an image depends on the size at which it is stored."""
    splits: NDArray[np.int8]
    """For each, a place in `SPLITS`, or -1."""

    @classmethod
    def of(cls, digests: Codes, splits: Mapping[str, Rows]) -> "Membership":
        return cls(digests, split_codes(splits, len(digests)))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Membership":
        return cls(**np.load(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), digests=self.digests, splits=self.splits)
        return file.getvalue()

    def overlap(self, digests: Codes) -> dict[str, int]:
        """How many of `digests` each split holds, if any. Each counts in the first that has it."""
        counts = {}
        for code, name in enumerate(SPLITS):
            held = np.isin(digests, self.digests[self.splits == code])
            counts[name], digests = int(held.sum()), digests[~held]
        return {name: count for name, count in counts.items() if count}

    def is_split_like(self, other: "Membership") -> bool:
        return np.array_equal(self.splits, other.splits)
