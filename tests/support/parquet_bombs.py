"""Small Parquet files that unpack to far more, and a program that reads them with little memory."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.capped import try_capped
from tunekit.data.formats.classes.parquet import ParquetReader
from tunekit.data.formats.reader import CLASSES, ReadOptions, ReadRequest
from tunekit.errors import UserError


def _write(file, image=(b"x",), label=("a",), **options):
    table = pa.table({"image": image, "label": label})
    pq.write_table(table, file, compression="zstd", store_schema=False, **options)


def _large_page(file):
    """Its size is within the limit for a column, as the noise makes the file large."""
    _write(file, [np.random.default_rng(0).bytes(1 << 20) + bytes(150 << 20)])


def _understated_page(file):
    """Only the page's own header says that it is large. The footer says 2 MB."""
    _write(file, [bytes(2 << 20)], use_dictionary=False, write_statistics=False)
    content = bytearray(file.read_bytes())
    assert content[4:7] == b"\x15\x00\x15"
    assert content[9] >= 128 > content[10]  # Its size takes four bytes, and now gets five.
    content[7:11] = b"\xfe\xff\xff\xff\x0f"
    del content[40]
    file.write_bytes(content)


def _list(items, tag):
    def write(file):
        tags = pa.DictionaryArray.from_arrays(np.zeros(items, np.int8), [tag])
        _write(file, label=pa.ListArray.from_arrays([0, items], tags))

    return write


BOMBS = {
    "a large page": (_large_page, "a page of the column 'image' unpacks to 151 MiB"),
    "a page that the footer understates": (_understated_page, "unpacks to 2,047 MiB"),
    "a list of many tags": (_list(3_000_000, "a"), "'label' unpacks to"),
    "a list of one long tag": (_list(5000, "a" * 10**6), "'label' unpacks to"),
}


def _read(file):
    reader = ParquetReader(ReadRequest(file, CLASSES, ReadOptions()))
    return list(reader.read(reader.find()).images())


if __name__ == "__main__":
    pa.set_cpu_count(1)
    files = {name: Path(f"{number}.parquet").resolve() for number, name in enumerate(BOMBS)}
    for name, file in files.items():
        BOMBS[name][0](file)
    pa.default_memory_pool().release_unused()
    try_capped({name: partial(_read, f) for name, f in files.items()}, UserError, megabytes=300)
