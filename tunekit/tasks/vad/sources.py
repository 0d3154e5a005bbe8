"""Where each video's features are: in the files that were given, or extracted into the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunekit.data.cache import digest
from tunekit.data.eviction import mark_used
from tunekit.errors import UserError
from tunekit.tasks.vad.formats import Listing
from tunekit.tasks.vad.settings import VadData
from tunekit.tasks.vad.stream import Streams
from tunekit.tasks.vad.survey import extracted_streams, given_streams

SHELF = "videos"

_VERSION = 1
_ONLY_FOR = {"raw videos": ["backbone", "extractor", "image_size"], "features": ["streams"]}


@dataclass(frozen=True)
class Sources:
    entry: Path
    videos: list[Streams]
    extraction: dict[str, Any] | None = None
    digest: str | None = None
    """Of raw videos and their extractor, since the features differ a little between machines."""


def sources_of(
    listing: Listing, data: VadData, cache: Path, folders: Sequence[str], use_gpu: bool
) -> Sources:
    """`folders` are where one's own extractor is looked for."""
    other = "features" if listing.is_raw else "raw videos"
    for key in _ONLY_FOR[other]:
        if getattr(data, key) != getattr(VadData(), key):
            raise UserError(f"data.{key} is for {other}, which {listing.root} is not read as")
    if not listing.is_raw:
        entry = features_entry(listing.root, cache)
        return Sources(entry, [given_streams(each.files, entry) for each in listing.entries])

    from tunekit.tasks.vad.extraction import extracted, extraction_for  # It loads torch and PyAV.

    extractor, how = extraction_for(data, folders)
    mark_used(entry := cache / SHELF / digest([_VERSION, listing.root, how["key"]]))
    videos = [file for each in listing.entries for [file] in each.files.values()]
    files, digests = zip(*extracted(videos, extractor, how, entry, use_gpu), strict=True)
    return Sources(entry, list(map(extracted_streams, files)), how, digest([how["key"], *digests]))


def features_entry(root: Path, cache: Path) -> Path:
    """For what is derived from the features below `root`."""
    mark_used(entry := cache / SHELF / digest([_VERSION, root]))
    return entry
