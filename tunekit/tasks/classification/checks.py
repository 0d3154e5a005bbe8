"""What is odd about a data set without being wrong. Each function gives notes for the user."""

from collections import Counter

import numpy as np
import pyarrow as pa

from tunekit.data.files import some
from tunekit.data.splits import Codes


def alike_classes(classes: list[str]) -> list[str]:
    spellings = Counter(name.casefold() for name in classes)
    alike = sorted((name for name in classes if spellings[name.casefold()] > 1), key=str.casefold)
    return (
        [f"These classes differ only in case, and are kept apart: {some(alike)}"] if alike else []
    )


def conflicting_labels(names: pa.ChunkedArray, digests: Codes, labels: Codes) -> list[str]:
    order = np.lexsort([labels, digests])
    clashes = (np.diff(digests[order]) == 0) & (np.diff(labels[order]) != 0)
    pairs = zip(names.take(order[:-1][clashes]), names.take(order[1:][clashes]), strict=True)
    listed = some([f"{one} and {other}" for one, other in pairs], shown=3)
    return [f"Equal images have different labels: {listed}"] if listed else []
