"""Read the headers of a Parquet file's pages.

Arrow sets aside as much memory as a page's header asks for, whatever the file's footer has said,
and does not show these headers. They are structures in Thrift's compact protocol.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow.parquet as pq

_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
_UNPACKED, _STORED = 2, 3
_KINDS_OF_PAGE = (5, 7, 8)
"""The fields that describe a page of data or a dictionary. Each starts with its count of values."""
_DEEPEST = 4


class Page(NamedTuple):
    """A page's sizes in bytes, and its number of values."""

    stored: int
    unpacked: int
    values: int


def pages(stream: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Yield the pages of a column's chunk. Raises `ValueError` if a header is damaged."""
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    stream.seek(start)
    while chunk.num_values and stream.tell() < start + chunk.total_compressed_size:
        header = _structure(stream, _DEEPEST)
        kinds = (header.get(field) for field in _KINDS_OF_PAGE)
        counts = [kind.get(1) for kind in kinds if isinstance(kind, dict)]
        numbers: list[Any] = [header.get(_STORED), header.get(_UNPACKED), *counts]
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError("the header of a page is damaged")
        yield Page(header[_STORED], header[_UNPACKED], sum(numbers[2:]))
        stream.seek(header[_STORED], os.SEEK_CUR)


def _structure(stream: BinaryIO, depth: int) -> dict[int, Any]:
    """Return the numbers and the structures in a structure, by the numbers of their fields."""
    fields: dict[int, Any] = {}
    field = 0
    while byte := _byte(stream):
        step, kind = divmod(byte, 16)
        field = field + step if step else _signed(stream)
        if field in fields:
            raise ValueError("the header of a page is damaged")
        if kind in (_I16, _I32, _I64):
            fields[field] = _signed(stream)
        elif kind == _STRUCT and depth:
            fields[field] = _structure(stream, depth - 1)
        elif kind == _BINARY:
            stream.seek(_unsigned(stream), os.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("the header of a page is damaged")
    return fields


def _signed(stream: BinaryIO) -> int:
    number = _unsigned(stream)
    return (number >> 1) ^ -(number & 1)


def _unsigned(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = _byte(stream)
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number


def _byte(stream: BinaryIO) -> int:
    if not (byte := stream.read(1)):
        raise ValueError("it ends within the header of a page")
    return byte[0]
