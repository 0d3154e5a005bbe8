"""Read the columns of a Parquet file, within limits on what they unpack to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunekit.data.files import Unreadable, require_file
from tunekit.data.formats.classes.parquet_pages import pages
from tunekit.errors import UserError

_ALWAYS_ALLOWED_BYTES = 128 << 20
_MOST_GROWTH = 200
_MOST_GROWTH_OF_A_PAGE = 20
_BYTES_OF_A_CELL = 100
_BATCH_ROWS = 256


@contextmanager
def opened(file: Path, dictionaries: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    """Open a file, and raise `Unreadable` for any damage that reading it meets."""
    require_file(file)
    try:
        with (
            file.open("rb") as stream,
            pq.ParquetFile(stream, buffer_size=2**20, read_dictionary=dictionaries) as parquet,
        ):
            yield parquet
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise Unreadable(f"{file} cannot be read as Parquet: {error}") from None


def is_list(kind: pa.DataType) -> bool:
    """Whether a column holds lists of plain values."""
    is_any = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_any and not pa.types.is_nested(kind.value_type)


def values_of(file: Path, column: str) -> Iterator[Any]:
    """Yield a column's values.

    A value that is stored once can fill any number of rows, so what comes out is counted too.
    """
    with opened(file) as parquet:
        schema = parquet.schema_arrow
        if schema.names.count(column) > 1:
            raise UserError(f"{file} has more than one column called '{column}'")
        leaves = _leaves(parquet, column)
        sizes = list(_chunk_sizes(file, parquet, column, leaves))
        # It can fill any number of places in one list too, so those are counted while packed.
        packed = (
            [leaf.path for leaf in leaves.values()] if is_list(schema.field(column).type) else None
        )
    limit = max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * file.stat().st_size)
    _require_within(file, column, sum(sizes), limit)
    # No value is larger than its chunk, so no batch can be larger than the limit.
    at_once, rows, unpacked = min(_BATCH_ROWS, limit // max([1, *sizes])), 0, 0
    with opened(file, packed) as parquet:
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(at_once, [group], [column], use_threads=False):
                values = batch[column]
                rows, unpacked = rows + len(values), unpacked + _unpacked_size(values)
                _require_within(file, column, unpacked, limit)
                yield from values.to_pylist()
        if rows != parquet.metadata.num_rows:
            raise ValueError(f"it has {rows:,} rows, and says {parquet.metadata.num_rows:,}")


def may_lack(file: Path, field: str) -> bool:
    """Whether a field such as `image.bytes` can be null in some row, by the file's statistics."""
    with opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        leaves = _leaves(parquet, field)
        counts = [group.column(n).statistics for group in groups for n in leaves]
        return any(each is None or each.null_count != 0 for each in counts)


def _leaves(parquet: pq.ParquetFile, column: str) -> dict[int, pq.ColumnSchema]:
    leaves = enumerate(parquet.schema)
    return {n: leaf for n, leaf in leaves if f"{leaf.path}.".startswith(f"{column}.")}


def _chunk_sizes(
    file: Path, parquet: pq.ParquetFile, column: str, leaves: dict[int, pq.ColumnSchema]
) -> Iterator[int]:
    """Yield the bytes that each chunk of the column, or of one of its fields, unpacks to."""
    with file.open("rb") as stream:
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            for number, leaf in leaves.items():
                size = 0
                for page in pages(stream, group.column(number)):
                    stored = min(page.stored, file.stat().st_size)
                    if page.unpacked > max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH_OF_A_PAGE * stored):
                        raise UserError(
                            f"{file}: a page of the column '{column}' unpacks to "
                            f"{page.unpacked >> 20:,} MiB, past the limit of "
                            f"{_ALWAYS_ALLOWED_BYTES >> 20} MiB or {_MOST_GROWTH_OF_A_PAGE} times "
                            "its stored size. If that is right, save it in smaller row groups"
                        )
                    size += page.unpacked + page.values * max(_BYTES_OF_A_CELL, leaf.length)
                yield size


def _unpacked_size(values: pa.Array) -> int:
    items = values.flatten() if is_list(values.type) else values
    if not pa.types.is_dictionary(items.type) or pa.types.is_primitive(items.type.value_type):
        return values.nbytes
    return pc.sum(pc.binary_length(items.dictionary).take(items.indices), min_count=0).as_py()


def _require_within(file: Path, column: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{file}: the column '{column}' unpacks to over {_MOST_GROWTH} times the file's size, "
            "which is the limit. If that is right, save it without compression or dictionaries"
        )
