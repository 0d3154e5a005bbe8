"""A picture of some videos with their labels, which is drawn without extracting any features."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from tunekit.data.cache import cache_folder
from tunekit.data.formats.listing import VideoEntry, VideoListing
from tunekit.errors import UserError
from tunekit.tasks.vad.data import clip_of, features_entry
from tunekit.tasks.vad.features import Stream, given_streams
from tunekit.training.drawing import BAD, GOOD, INK, Caption, contact_sheet, render_figure

_FRAMES, _TILE = 6, (176, 132)
_COLUMNS, _ROWS_PLOTTED = 3, 500


def preview_of(listing: VideoListing, snippet: int) -> Image.Image:
    """Return frames of raw videos, or timelines of features, with the anomalous spans marked."""
    if listing.is_raw:
        return _frame_sheet(_chosen(listing.entries, anomalous=4, normal=2))
    return _timelines(_chosen(listing.entries, anomalous=9, normal=3), listing.root, snippet)


def _chosen(entries: Sequence[VideoEntry], anomalous: int, normal: int) -> list[VideoEntry]:
    """Return so many videos of each label, from all over. Most are those with frame labels."""

    def spread(videos: list[VideoEntry], most: int) -> list[VideoEntry]:
        places = np.linspace(0, len(videos) - 1, min(most, len(videos))).round().astype(int)
        return [videos[place] for place in places]

    spanned = [entry for entry in entries if entry.spans or entry.times]
    others = [entry for entry in entries if entry.is_anomalous and not (entry.spans or entry.times)]
    first = spread(spanned, anomalous - min(len(others), anomalous // 3))
    normals = [entry for entry in entries if not entry.is_anomalous]
    return [*first, *spread(others, anomalous - len(first)), *spread(normals, normal)]


def _frame_sheet(entries: Sequence[VideoEntry]) -> Image.Image:
    tiles = [tile for entry in entries for tile in _tiles(entry)]
    images, captions = zip(*tiles, strict=True)
    height = max(min(_TILE[1], _TILE[0] * image.height // image.width) for image in images)
    title = "A video in each row, with the label of each frame where the data has one"
    return contact_sheet(title, images, captions, (_TILE[0], max(height, _TILE[1] // 2)), _FRAMES)


def _tiles(entry: VideoEntry) -> Iterator[tuple[Image.Image, Caption]]:
    """Yield a row of frames. Extraction names what cannot be read, so here that is left grey."""
    import av  # Features do without it.

    from tunekit.tasks.vad.decoding import BrokenVideo

    shown = 0
    with suppress(av.FFmpegError, BrokenVideo):
        for image, when, is_marked in _frames(entry):
            if entry.spans or entry.times:
                label = ("anomalous frame", BAD) if is_marked else ("normal frame", GOOD)
            else:
                label = ("anomalous video", BAD) if entry.is_anomalous else ("normal video", GOOD)
            image.thumbnail(_TILE)
            yield image, [(entry.name, INK), (f"{when}: {label[0]}", label[1])]
            shown += 1
    for _ in range(shown, _FRAMES):
        yield Image.new("RGB", _TILE, "lightgrey"), [(entry.name, INK), ("cannot be shown", INK)]


def _frames(entry: VideoEntry) -> Iterator[tuple[Image.Image, str, bool]]:
    """Yield frames, each with its place in words, and whether that is within a span."""
    from tunekit.tasks.vad.decoding import frame_at, length_of, open_video, read_frame

    [files] = entry.files.values()
    if len(files) > 1:
        for place, is_marked in _places(len(files), entry.spans or ()):
            yield read_frame(files[int(place)], ""), f"#{int(place):,}", is_marked
        return
    with open_video(files[0]) as (container, stream):
        frames, seconds = length_of(container, stream)
        period = seconds / (frames or 1)
        times = entry.times or [(start * period, end * period) for start, end in entry.spans or ()]
        for place, is_marked in _places(seconds, times):
            yield frame_at(container, stream, place), f"{place:,.1f} s", is_marked


def _places(length: float, spans: Sequence[Sequence[float]]) -> list[tuple[float, bool]]:
    """Return places along a video, of which one is amid its first span, and which are in a span."""
    places = (np.arange(_FRAMES) + 0.5) * length / _FRAMES
    if spans and spans[0][0] < length:
        middle = (spans[0][0] + min(spans[0][1], length)) / 2
        places[np.abs(places - middle).argmin()] = middle
    return [(p, any(start <= p < end for start, end in spans)) for p in places.tolist()]


def _timelines(entries: Sequence[VideoEntry], root: Path, snippet: int) -> Image.Image:
    from matplotlib.figure import Figure  # It is slow to import.

    rows, cached = math.ceil(len(entries) / _COLUMNS), features_entry(root, cache_folder())
    figure = Figure((12, 0.6 + 1.5 * rows))
    figure.subplots_adjust(0.02, 0.06, 0.98, 1 - 0.75 / figure.get_figheight(), 0.08, 0.7)
    figure.suptitle("How far each frame's features are from their video's mean; spans are shaded")
    for place, entry in enumerate(entries, 1):
        axes = figure.add_subplot(rows, _COLUMNS, place, yticks=[])
        label, colour = ("anomalous", BAD) if entry.is_anomalous else ("normal", GOOD)
        title = f"{entry.name.rpartition('/')[2][-40:]} ({label})"
        axes.set_title(title, fontsize=9, color=colour, parse_math=False)
        axes.tick_params(labelsize=8)
        with suppress(UserError):  # Checking the features names what is wrong.
            clip = clip_of(entry, given_streams(entry.files, cached), snippet)
            distances = _distances(next(iter(clip.streams.values())))
            axes.stairs(distances, np.linspace(0, clip.frames, len(distances) + 1), baseline=None)
            bars = [(start, end - start) for start, end in clip.spans or ()]
            axes.broken_barh(bars, (0, 1.1), color=BAD, alpha=0.2)
            axes.set(xlim=(0, clip.frames), ylim=(0, 1.1))
    return render_figure(figure)


def _distances(stream: Stream) -> np.ndarray:
    """Return how far rows at even steps are from their mean, as a share of the farthest."""
    step = math.ceil(stream.shape[0] / _ROWS_PLOTTED)
    rows = np.nan_to_num(stream[::step, 0], posinf=0, neginf=0).astype(float)
    distances = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
    return distances / (distances.max() or 1)
