"""The record of a search's samples and splits, by which they are known again under any name."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunekit.data.splits import SPLITS, Codes, Rows, split_codes


@dataclass(frozen=True, eq=False)
class Membership:
    """The samples that a search had, and the split of each."""

    digests: Codes
    """A digest of each sample. An image's depends on the size at which it is stored."""
    splits: NDArray[np.int8]
    """Each sample's split, as its position in `SPLITS`, or -1 for none."""

    @classmethod
    def of(cls, digests: Codes, splits: Mapping[str, Rows]) -> "Membership":
        """Return the membership of samples with `digests`, given each split's rows."""
        return cls(digests, split_codes(splits, len(digests)))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Membership":
        """Read what `to_bytes` wrote."""
        return cls(**np.load(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self) -> bytes:
        """Return the content of a .npz file that holds it."""
        np.savez(file := io.BytesIO(), digests=self.digests, splits=self.splits)
        return file.getvalue()

    def overlap(self, digests: Codes) -> dict[str, int]:
        """Count `digests` by the first split that holds each. Splits with none are left out."""
        counts = {}
        for code, name in enumerate(SPLITS):
            held = np.isin(digests, self.digests[self.splits == code])
            counts[name], digests = int(held.sum()), digests[~held]
        return {name: count for name, count in counts.items() if count}

    def difference_from(self, earlier: "Membership") -> str | None:
        """Return in words how the samples or their splits differ, if they do."""
        before, now = (each.digests[each.splits >= 0] for each in (earlier, self))
        if len(before) != len(now):
            return f"there were {len(before):,} samples, and there are now {len(now):,}"
        if altered := np.count_nonzero(~np.isin(now, before)):
            return f"the content differs in {altered:,} of {len(now):,} samples"
        places = (
            np.isin(self.digests[self.splits == n], earlier.digests[earlier.splits == n])
            for n in range(len(SPLITS))
        )
        moved = sum(np.count_nonzero(~stayed) for stayed in places)
        return f"the split differs for {moved:,} of {len(now):,} samples" if moved else None

    def is_split_like(self, other: "Membership") -> bool:
        """Whether each row is in the same split as in `other`."""
        return np.array_equal(self.splits, other.splits)
