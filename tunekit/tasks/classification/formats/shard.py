"""The cells of one Parquet file, within a limit on what they may unpack to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tunekit.data.files import Unreadable, require_file
from tunekit.errors import UserError

_ALWAYS_ALLOWED, _MOST_GROWTH = 128 << 20, 200
_BYTES_OF_A_CELL, _BATCH_ROWS = 100, 256


@contextmanager
def opened(file: Path) -> Iterator[pq.ParquetFile]:
    require_file(file)
    try:
        with file.open("rb") as stream, pq.ParquetFile(stream, buffer_size=2**20) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise Unreadable(f"{file} cannot be read as Parquet: {error}") from None


def cells(file: Path, column: str) -> Iterator[Any]:
    """A value that is stored once can fill any number of rows, so what comes out is counted too."""
    with opened(file) as parquet:
        if parquet.schema_arrow.names.count(column) > 1:
            raise UserError(f"{file} has more than one column called '{column}'")
        limit = max(_ALWAYS_ALLOWED, _MOST_GROWTH * file.stat().st_size)
        sizes, rows, unpacked = _stated_sizes(parquet, column), 0, 0
        _require_within(file, column, sum(sizes), limit)
        # No value is larger than its chunk, so no batch can be larger than the limit.
        at_once = min(_BATCH_ROWS, limit // max([1, *sizes]))
        for batch in parquet.iter_batches(at_once, columns=[column], use_threads=False):
            values = batch[column]
            values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
            rows, unpacked = rows + len(values), unpacked + values.nbytes
            _require_within(file, column, unpacked, limit)
            yield from values.to_pylist()
        if rows != parquet.metadata.num_rows:
            raise ValueError(f"it has {rows:,} rows, and says {parquet.metadata.num_rows:,}")


def _stated_sizes(parquet: pq.ParquetFile, column: str) -> list[int]:
    """For each chunk of the column, or of one of its fields."""
    leaves = enumerate(parquet.schema)
    widths = {n: leaf.length for n, leaf in leaves if f"{leaf.path}.".startswith(f"{column}.")}
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = ((group.column(n), width) for group in groups for n, width in widths.items())
    return [
        abs(chunk.total_uncompressed_size) + abs(chunk.num_values) * max(_BYTES_OF_A_CELL, width)
        for chunk, width in chunks
    ]


def _require_within(file: Path, column: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{file}: the column '{column}' unpacks to over {_MOST_GROWTH} times the file's size, "
            "which is the limit. If that is right, save it without compression or dictionaries"
        )
