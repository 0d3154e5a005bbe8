"""A data set of videos, ready to train on: their features, labels and splits."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tunekit.data.cache import digest, evict_for, mark_used, size_of
from tunekit.data.files import noted
from tunekit.data.folds import folds_for, splits_at_fold
from tunekit.data.formats.array_files import map_array
from tunekit.data.formats.listing import Spans, VideoEntry, VideoListing
from tunekit.data.formats.reader import ANOMALIES
from tunekit.data.formats.registry import list_samples
from tunekit.data.formats.videos.folders import PHOTOS
from tunekit.data.formats.videos.lines import spans_around
from tunekit.data.splits import Codes, Partition, Rows, Splits, partition, split_codes, splits_from
from tunekit.errors import UserError
from tunekit.tasks.base.description import leak_notes
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.sharing import publish
from tunekit.tasks.vad.features import (
    SECONDS,
    Stream,
    Streams,
    extracted_streams,
    given_streams,
    measure_features,
)
from tunekit.tasks.vad.sample import sample_folder
from tunekit.tasks.vad.settings import VadData

CACHE_SECTION = "videos"

_VERSION = 1
_ONLY_FOR = {"raw videos": ["backbone", "extractor", "image_size"], "features": ["streams"]}
_MOST_OVERRUN = 1.25
_LEAST_VAL_WITHOUT_FOLDS = 500
_BOTH_ARE_NEEDED = (
    "This task learns from normal and anomalous videos, each labelled as a whole: put them into "
    "folders `normal` and `anomalous`, or list each with a 0 or a 1"
)
_FOR_ONE_CLASS_SETS = (
    "A set that trains on normal videos alone, as UCSD Ped and Avenue do, needs some of its "
    "anomalous test videos moved to training"
)


@dataclass(frozen=True)
class Clip:
    """One video's features and labels."""

    name: str
    streams: Streams
    is_anomalous: bool
    frames: int
    spans: Sequence[Sequence[int]] | None
    """The ranges of anomalous frames, from 0 and without their end, or None if unknown."""
    is_timed: bool = True
    """Whether the frames' times are real. Those of a folder of frames are not."""

    def truth(self) -> np.ndarray | None:
        """Return whether each frame is anomalous, or None if that is not known."""
        if self.spans is None and self.is_anomalous:
            return None
        truth = np.zeros(self.frames, bool)
        for start, end in self.spans or ():
            truth[start:end] = True
        return truth

    def seconds(self) -> np.ndarray | None:
        """Return when each frame is shown, which only a video file says."""
        return _seconds(self.streams) if self.is_timed else None


@dataclass(frozen=True)
class Facts:
    """What trials know of the data set as a whole."""

    channels: dict[str, int]
    mean: list[float]
    std: list[float]
    """Like `mean`, a value for each channel of the training videos, with streams side by side."""
    snippet: int
    extraction: dict[str, Any] | None
    fingerprint: str
    """A digest that changes with contents, labels and splits, and not with places or times."""
    survey: str
    """A digest that changes with the files' places, so that each layout is published apart."""


@dataclass(frozen=True)
class Dataset:
    """Videos with their features and labels, and the rows of each split."""

    entry: Path
    clips: list[Clip]
    splits: Splits
    facts: Facts
    folds: Codes | None = None
    """With cross-validation, the fold of each row of `train` and `val`, and -1 for the others."""
    notes: list[str] = field(default_factory=list)
    listing: VideoListing | None = None
    """The videos as they were listed, unless the data set was reopened."""

    @property
    def labels(self) -> np.ndarray:
        """Whether each video is anomalous."""
        return np.array([clip.is_anomalous for clip in self.clips])

    def at_fold(self, fold: int) -> "Dataset":
        """Return the data with `fold` as its validation split. One past the last holds none out."""
        return replace(self, splits=splits_at_fold(self.splits, self.folds, fold))

    def rows_ever_in(self, split: str) -> Rows:
        """Return the rows of a split. With folds, `train` and `val` each have all folds."""
        if self.folds is None or split == "test":
            return self.splits[split]
        return np.flatnonzero(self.folds >= 0)

    def has_frame_labels(self, split: str) -> bool:
        """Whether every anomalous video of a split says which of its frames are."""
        clips = [self.clips[row] for row in self.rows_ever_in(split)]
        return all(clip.spans for clip in clips if clip.is_anomalous)

    def publish(self) -> DatasetKey:
        """Write the clips and the splits into the cache, for trials to reopen."""
        columns = {
            "clip": [json.dumps(asdict(clip)) for clip in self.clips],
            "split": split_codes(self.splits, len(self.clips)),
        }
        if self.folds is not None:
            columns["fold"] = self.folds
        index = pa.record_batch(columns, metadata={"facts": json.dumps(asdict(self.facts))})
        return publish(self.entry, self.facts.fingerprint, index)


@dataclass(frozen=True)
class _FeatureSources:
    """Where each video's features are: in the given files, or extracted into the cache."""

    entry: Path
    videos: list[Streams]
    extraction: dict[str, Any] | None = None
    digest: str | None = None
    """A digest of raw videos and their extractor, since features differ between machines."""


def reopen_dataset(entry: Path, index: pa.Table, _: int) -> Dataset:
    """Return the data set that `Dataset.publish` wrote."""
    clips = [
        Clip(
            **described
            | {"streams": {name: Stream(**s) for name, s in described["streams"].items()}}
        )
        for described in map(json.loads, index["clip"].to_pylist())
    ]
    facts = Facts(**json.loads(index.schema.metadata[b"facts"]))
    folds = index["fold"].to_numpy() if "fold" in index.column_names else None
    return Dataset(entry, clips, splits_from(index["split"].to_numpy()), facts, folds)


def open_dataset(
    data: VadData, seed: int, cache: Path, folders: Sequence[str] = (), use_gpu: bool = True
) -> Dataset:
    """Return the data ready to train on, split by `seed`. Raw videos have their features extracted.

    The user's own extractor is looked for in `folders`.
    """
    listing = listing_of(data, cache)
    entries = listing.entries
    sources = _sources_of(listing, data, cache, folders, use_gpu)
    found = measure_features([entry.name for entry in entries], sources.videos, sources.entry)
    evict_for(sources.entry, size_of(sources.entry))
    clips = [clip_of(*each, data.snippet) for each in zip(entries, sources.videos, strict=True)]
    parted, folds = _partition(listing.table, found.digests, data, seed)

    mean, squares = found.moments[parted.splits["train"]].mean(axis=0)
    described = [(clip.name, clip.is_anomalous, clip.frames, clip.spans) for clip in clips]
    contents = sources.digest or found.digests.tobytes()
    codes = split_codes(parted.splits, len(clips)).tobytes()
    if folds is not None:
        codes += folds.tobytes()
    facts = Facts(
        channels=found.channels,
        mean=mean.tolist(),
        std=np.sqrt((squares - mean**2).clip(0)).tolist(),
        snippet=data.snippet,
        extraction=sources.extraction,
        fingerprint=digest([contents, described, codes, found.channels, data.snippet]),
        survey=found.key,
    )
    leaks = leak_notes(parted.leaks, "videos")
    notes = [*listing.notes, *parted.notes, *leaks, *_miscounted(entries, clips), *_overrun(clips)]
    return Dataset(sources.entry, clips, parted.splits, facts, folds, notes, listing)


def read_listing(path: Path, data: VadData, to_train: bool = True) -> VideoListing:
    """List the videos in the folder `path`. Data `to_train` on needs videos of both labels."""
    listing = list_samples(ANOMALIES, path, data)
    labels = {entry.is_anomalous for entry in listing.entries if entry.split in (None, "train")}
    for label, word in [(False, "normal"), (True, "anomalous")]:
        if to_train and label not in labels:
            advice = [f"{path} has no {word} video to train on", _BOTH_ARE_NEEDED]
            if any(entry.split == "test" for entry in listing.entries):
                advice.append(_FOR_ONE_CLASS_SETS)
            if listing.is_raw and len(listing.files) > len(listing.entries):
                advice.append(PHOTOS)
            raise UserError(". ".join(advice))
    return listing


def listing_of(data: VadData, cache: Path) -> VideoListing:
    """List the videos to train on, from the built-in sample if the spec gives no path."""
    return read_listing(Path(data.path) if data.path else sample_folder(cache), data)


def _partition(
    table: pa.Table, digests: Codes, data: VadData, seed: int
) -> tuple[Partition, Codes | None]:
    """Return the splits, and any folds. A validation split that the data brings is preferred."""
    labels = table["is_anomalous"].to_numpy().astype(np.int64)
    parted = partition(table, np.ones(len(table), bool), labels, digests, data, seed, "videos")
    if len(set(labels[parted.splits["val"]])) < 2:
        raise UserError("the val split needs both normal and anomalous videos, to score trials on")
    is_given = "val" in table["split"].to_pylist()
    is_noisy = not is_given and len(parted.splits["val"]) < _LEAST_VAL_WITHOUT_FOLDS
    return parted, folds_for(data.wanted_folds(is_noisy), parted, labels, seed, "videos")


def clip_of(
    entry: VideoEntry, streams: Streams, snippet: int, seconds: np.ndarray | None = None
) -> Clip:
    """Return a listed video with its features, of which each row stands for `snippet` frames.

    `seconds` has the times of a raw video's frames, if its `streams` are not in the cache.
    """
    rows = next(iter(streams.values())).shape[0]
    seconds = _seconds(streams) if seconds is None else seconds
    frames = (entry.frames or rows * snippet) if seconds is None else len(seconds)
    spans = _spans_at(entry, seconds) if entry.times and seconds is not None else entry.spans
    if spans and spans[0][0] >= frames:
        message = (
            f"the anomaly in {entry.name} starts at frame {spans[0][0]:,}, "
            f"but the video has {frames:,}"
        )
        if seconds is None and not entry.frames:
            message += (
                f", if each of its {rows} rows is {snippet} frames. Set data.snippet, or for rows "
                "that are segments, list each video as NAME|FRAMES|[FIRST, LAST]"
            )
        raise UserError(message)
    is_timed = all(len(files) == 1 for files in entry.files.values())
    return Clip(entry.name, streams, entry.is_anomalous, frames, spans, is_timed)


def _spans_at(entry: VideoEntry, seconds: np.ndarray) -> Spans:
    """Return the frames that are shown during a video's anomalies, however its rate varies."""
    times, rate = np.array(entry.times), (len(seconds) - 1) / (seconds[-1] or 1)
    if (start := times.min()) >= (end := seconds[-1] + 1 / (rate or 1)):
        raise UserError(
            f"the anomaly in {entry.name} starts at {start:,.10g} s, but it lasts {end:,.1f} s"
        )
    beyond = (times - seconds[-1]).clip(0) * rate
    return spans_around(np.interp(times, seconds, np.arange(len(seconds))) + beyond)


def _seconds(streams: Streams) -> np.ndarray | None:
    stream = next(iter(streams.values()))
    if stream.field is None:
        return None
    times = map_array(stream.files[0])[SECONDS].ravel()
    return times[~np.isnan(times)]


def _overrun(clips: Sequence[Clip]) -> list[str]:
    """Return a note on spans that end well past their video. Benchmarks overrun by a little."""
    ends = [(clip, max(end for _, end in clip.spans)) for clip in clips if clip.spans]
    names = [
        f"{clip.name} ({end:,} of {clip.frames:,})"
        for clip, end in ends
        if end > clip.frames * _MOST_OVERRUN
    ]
    return noted(names, "Videos whose spans are cut off by their end; is data.snippet right?")


def _miscounted(entries: Sequence[VideoEntry], clips: Sequence[Clip]) -> list[str]:
    names = [
        f"{clip.name} ({clip.frames:,}, not {entry.frames:,})"
        for entry, clip in zip(entries, clips, strict=True)
        if entry.frames not in (None, clip.frames)
    ]
    return noted(names, "Videos with another number of frames than their labels have")


def _sources_of(
    listing: VideoListing, data: VadData, cache: Path, folders: Sequence[str], use_gpu: bool
) -> _FeatureSources:
    other = "features" if listing.is_raw else "raw videos"
    for key in _ONLY_FOR[other]:
        if getattr(data, key) != getattr(VadData(), key):
            raise UserError(f"data.{key} is for {other}, which {listing.root} is not read as")
    if not listing.is_raw:
        entry = features_entry(listing.root, cache)
        return _FeatureSources(
            entry, [given_streams(each.files, entry) for each in listing.entries]
        )

    from tunekit.tasks.vad.extraction import extracted, extraction_for  # It loads torch and PyAV.

    extractor, how = extraction_for(data, folders)
    mark_used(entry := cache / CACHE_SECTION / digest([_VERSION, listing.root, how["key"]]))
    videos = [files for each in listing.entries for files in each.files.values()]
    files, digests = zip(*extracted(videos, extractor, how, entry, use_gpu), strict=True)
    return _FeatureSources(
        entry, list(map(extracted_streams, files)), how, digest([how["key"], *digests])
    )


def features_entry(root: Path, cache: Path) -> Path:
    """Return the cache's entry for what is derived from the features below `root`."""
    mark_used(entry := cache / CACHE_SECTION / digest([_VERSION, root]))
    return entry
