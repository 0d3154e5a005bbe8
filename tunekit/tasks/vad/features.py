"""Read, check and measure videos' features. They stay in their files, and are read in pieces."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunekit.data.cache import cached_table, digest, file_stamps, lock_for, staged
from tunekit.data.files import printable, read_text
from tunekit.data.formats.array_files import map_array
from tunekit.data.parallel import map_ahead
from tunekit.errors import UserError
from tunekit.progress import with_progress

SECONDS = "frame times"
"""The one field of an extracted file that is not a stream."""

_MOST_CROPS = 16
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Stream:
    """One stream of one video's features, indexed by a slice of snippets and a crop.

    It keeps no file open, since a data set can have more files than a process may open.
    """

    files: list[str]
    """One file, or one for each crop."""
    shape: list[int]
    """The numbers of snippets, crops and channels."""
    field: str | None = None
    """The stream's name within an extracted file."""

    def __getitem__(self, where: tuple[slice, int]) -> np.ndarray:
        span, crop = where
        array = map_array(self.files[crop if len(self.files) > 1 else 0])
        array = array[self.field] if self.field else array
        return array[span, crop % array.shape[1]] if array.ndim == 3 else array[span]


Streams = dict[str, Stream]


@dataclass(frozen=True)
class FeatureStatistics:
    """What one pass over all the videos' features finds."""

    key: str
    channels: dict[str, int]
    """The number of channels in each stream, with `rgb` first."""
    digests: np.ndarray
    moments: np.ndarray
    """Each channel's mean and that of its square, as (videos, 2, channels of all streams)."""


def given_streams(files: Mapping[str, list[str]], entry: Path) -> Streams:
    """Return the streams in a video's `files`. Text is read once, into an array in `entry`."""
    streams = {}
    for name, crops in files.items():
        mapped = [f if f.lower().endswith(".npy") else _from_text(f, entry) for f in crops]
        first, *others = (map_array(file).shape for file in mapped)
        for file, shape in zip(crops[1:], others, strict=True):
            if shape != first:
                raise UserError(f"{file} is {shape}, but {crops[0]}, another crop, is {first}")
        count = len(crops) * (first[1] if len(first) == 3 else 1)
        if count > _MOST_CROPS or 0 in first:
            raise UserError(
                f"{printable(crops[0])} is {first}; features are (snippets, channels) or "
                f"(snippets, crops, channels), with a snippet or more and up to {_MOST_CROPS} crops"
            )
        streams[name] = Stream(mapped, [first[0], count, first[-1]])
    return streams


def extracted_streams(file: Path) -> Streams:
    """Return the streams in a file that extraction wrote."""
    records = map_array(file)
    return {
        name: Stream([str(file)], [len(records), 1, records[name].shape[1]], name)
        for name in records.dtype.names or ()
        if name != SECONDS
    }


def measure_features(
    names: Sequence[str], videos: Sequence[Streams], entry: Path
) -> FeatureStatistics:
    """Check that the videos' features fit together and are finite, and return their statistics.

    The result is kept in the cache's `entry`.
    """
    channels = _channels(names, videos)
    files = [file for video in videos for stream in video.values() for file in stream.files]
    layout = json.dumps([{name: asdict(s) for name, s in video.items()} for video in videos])
    key = digest([layout, *file_stamps(files)])

    def build() -> Iterator[pa.RecordBatch]:
        work = map_ahead(partial(_measure, list(channels)), videos, pa.cpu_count())
        return with_progress(work, len(videos), f"Checking the features of {len(videos):,} videos")

    table = cached_table(entry / f"{key}.arrow", build)
    moments = np.stack(table["moments"].to_numpy()).reshape(len(videos), 2, -1)
    return FeatureStatistics(key, channels, table["digest"].to_numpy(), moments)


def _channels(names: Sequence[str], videos: Sequence[Streams]) -> dict[str, int]:
    streams = sorted({name for video in videos for name in video}, key=lambda n: (n != "rgb", n))
    for name, video in zip(names, videos, strict=True):
        if lacking := [stream for stream in streams if stream not in video]:
            other = printable(next(v[lacking[0]].files[0] for v in videos if lacking[0] in v))
            raise UserError(f"{name} has no file for the stream {lacking[0]}, as {other} is one")
        lengths = {stream.shape[0]: stream.files[0] for stream in video.values()}
        if len(lengths) > 1:
            each = " and ".join(f"{file} has {rows:,}" for rows, file in lengths.items())
            raise UserError(f"the streams of a video should have as many snippets, but {each}")
    for stream in streams:
        for axis, what in [(2, "channels"), (1, "crops")]:
            sizes = {video[stream].shape[axis]: video[stream].files[0] for video in videos}
            if len(sizes.keys() - {1} if what == "crops" else sizes) > 1:
                each = " and ".join(f"{file} has {n:,}" for n, file in list(sizes.items())[:3])
                raise UserError(f"the videos of a stream should have as many {what}, but {each}")
    return {stream: videos[0][stream].shape[2] for stream in streams}


def _measure(order: list[str], video: Streams) -> pa.RecordBatch:
    content, moments = hashlib.sha256(), []
    for stream in (video[name] for name in order):
        rows, crops, channels = stream.shape
        sums = np.zeros((2, channels))
        for crop, start in ((c, s) for c in range(crops) for s in range(0, rows, _ROWS_AT_ONCE)):
            values = stream[start : start + _ROWS_AT_ONCE, crop].astype(np.float32, order="C")
            content.update(values.data)
            sums += values.sum(axis=0, dtype=float), np.square(values, dtype=float).sum(axis=0)
            if not np.isfinite(sums).all():
                file = stream.files[crop % len(stream.files)]
                raise UserError(f"{printable(file)} holds NaN or infinity")
        moments.append(sums / (rows * crops))
    number = np.frombuffer(content.digest(), np.int64, 1)
    return pa.record_batch({"digest": number, "moments": [np.hstack(moments).ravel()]})


def _from_text(file: str, entry: Path) -> str:
    array = entry / f"{digest(file_stamps([file]))}.npy"
    with lock_for(array):
        if not array.exists():
            text = io.StringIO(read_text(file).replace(",", " "), newline=None)
            try:
                values = np.loadtxt(text, np.float32, ndmin=2)
            except ValueError as error:
                cause = str(error).partition(";")[0]
                raise UserError(f"{printable(file)} is no table of numbers: {cause}") from None
            with staged(array) as draft, draft.open("wb") as stream:
                np.save(stream, values)
    return str(array)
