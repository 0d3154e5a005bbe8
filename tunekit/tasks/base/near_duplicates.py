"""Find held-out images that nearly repeat a training image, from a frozen trunk's features.

A near duplicate is much closer to one training image than to the next ones. That is Lowe's ratio
test, with the tenth neighbour in the place of the second, since a photo can have several copies.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from tunekit.data.batches import in_batches
from tunekit.data.splits import Codes, Rows

_NEIGHBOURS = 10
_RATIO = 0.3
"""The distance to the nearest training image, as a share of that to the tenth, of a near copy."""
_MOST_COMPARED = 1000
"""Of a larger split, a sample is compared, so that the cost grows only with the training split."""
_BATCH_ROWS = 2048
_EXAMPLES = 3


class Features(NamedTuple):
    """Some rows, and the function that gives any of them as (rows, features)."""

    rows: Rows
    take: Callable[[Rows], Tensor]


def describe_near_duplicates(
    train: Features,
    held_out: Mapping[str, Features],
    names: pa.ChunkedArray,
    digests: Codes,
    folds: Codes | None = None,
) -> dict[str, str]:
    """Return a finding if any images of the splits `held_out` nearly repeat one in `train`.

    Exact duplicates are left to the note on leaks. With `folds`, only other folds count as `train`.
    """
    counts, pairs = [], dict[frozenset[int], str]()
    for split, (rows, take) in held_out.items():
        if not len(rows) or len(train.rows) < 3 * _NEIGHBOURS:
            continue
        sample = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_COMPARED])
        nearest, ratios = nearest_neighbours(Features(sample, take), train, folds)
        close = np.flatnonzero((ratios < _RATIO) & (digests[sample] != digests[nearest]))
        if len(close):
            shown = close[np.argsort(ratios[close])[:_EXAMPLES]]
            for one, other in zip(sample[shown], nearest[shown], strict=True):
                pairs.setdefault(frozenset([one, other]), f"{names[one]} is like {names[other]}")
            among = f"{len(sample):,} sampled" if len(sample) < len(rows) else f"{len(rows):,}"
            counts.append(f"{len(close):,} of {among} {split} images")
    if not counts:
        return {}
    finding = f"{' and '.join(counts)} nearly repeat a training image, which can flatter scores"
    return {"Near copies": f"{finding}: {', '.join(pairs.values())}"}


def nearest_neighbours(
    asked: Features, train: Features, folds: Codes | None = None
) -> tuple[Rows, np.ndarray]:
    """Return each asked row's nearest training row, and its distance as a share of the tenth's."""
    with torch.autocast("cpu", enabled=False):
        centre = train.take(train.rows[:: 1 + len(train.rows) // _BATCH_ROWS]).float().cpu().mean(0)

        def directions(of: Features, rows: Rows) -> Tensor:
            return functional.normalize(of.take(rows).float().cpu() - centre)

        own = directions(asked, asked.rows)
        best, places = torch.empty(len(own), 0), torch.empty(len(own), 0, dtype=torch.int64)
        for rows in in_batches(train.rows, _BATCH_ROWS):
            cosines = own @ directions(train, rows).T
            if folds is not None:
                cosines[torch.from_numpy(folds[asked.rows, None] == folds[rows])] = -1
            best = torch.cat([best, cosines], dim=1)
            places = torch.cat([places, torch.tensor(rows).expand(len(own), -1)], dim=1)
            best, kept = best.topk(min(_NEIGHBOURS, best.shape[1]))
            places = places.gather(1, kept)
    distances = (1 - best).clamp(min=1e-6)
    return places[:, 0].numpy(), (distances[:, 0] / distances[:, -1]).numpy()
