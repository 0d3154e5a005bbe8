"""The built-in sample: scikit-learn's copy of the UCI handwritten digits, 1,797 of 8 by 8."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tunekit.data.cache import lock_for, staged


def sample_file(cache: Path) -> Path:
    """Return the sample's file. It is written as Parquet, so that it is read like any data."""
    file = cache / "samples" / "digits.parquet"
    with lock_for(file):
        if not file.exists():
            from sklearn.datasets import load_digits

            digits = load_digits()
            table = pa.table({"image": list(map(_png, digits.images)), "label": digits.target})
            with staged(file) as draft:
                pq.write_table(table, draft)
    return file


def _png(levels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray((levels * (255 / 16)).round().astype(np.uint8)).save(content, "PNG")
    return content.getvalue()
