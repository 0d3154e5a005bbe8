"""Extract the features of raw videos once, into a file in the cache for each video."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from tunekit.data.cache import digest, file_digest, file_stamps, lock_for, staged
from tunekit.data.files import printable, some
from tunekit.data.formats.listing import VideoListing
from tunekit.data.formats.videos.frames import video_of
from tunekit.data.parallel import map_ahead
from tunekit.errors import UserError
from tunekit.progress import with_progress
from tunekit.spec.references import Reference, user_traceback
from tunekit.tasks.vad.decoding import BrokenVideo, length_of, open_video, read_frame
from tunekit.tasks.vad.features import SECONDS
from tunekit.tasks.vad.settings import VadData
from tunekit.tasks.vad.video import Extracted, Extractor, LookAndMotion, extract

_MOST_HEADERS, _IMAGES_A_SNIPPET = 200, 2
_SOURCE = ".sha256"
"""The suffix of a file beside the features, with the digest of their video."""


def extraction_for(data: VadData, folders: Sequence[str]) -> tuple[Extractor, dict[str, Any]]:
    """Return the extractor, and what `video.extract_as_for` needs to do the same.

    The `key` in that changes with all that the features depend on, besides the video.
    """
    sizes = {"snippet": data.snippet, "image_size": data.image_size}
    if data.extractor:
        reference = Reference.parse(data.extractor, folders)
        code = file_digest(inspect.getfile(reference.import_module()))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            extractor = _called(reference.load(), "cannot be built")
        key = digest([reference.name, code, sizes, *_weights(extractor)])
        return extractor, {"extractor": data.extractor, **sizes, "key": key}

    from tunekit.models.backbones import BackboneConfig, load_backbone  # It loads timm.
    from tunekit.models.checks import backbone_problems

    config = BackboneConfig(data.backbone, True, None, None, data.image_size)
    for setting, message in backbone_problems(config, 0, lambda _: iter(()), without_weights=""):
        raise UserError(f"data.{setting}: {message}")
    backbone = load_backbone(config, 0)
    key = digest([backbone.weights_digest, sizes])
    return LookAndMotion(backbone.copy()), {"backbone": backbone.arguments, **sizes, "key": key}


def images_to_extract(listing: VideoListing, snippet: int) -> tuple[int, int]:
    """Estimate how many images a backbone has to run on, and their shorter side, from headers."""
    sampled = listing.entries[:: math.ceil(len(listing.entries) / _MOST_HEADERS)]
    found = []
    for files in (files for entry in sampled for files in entry.files.values()):
        with suppress(av.FFmpegError, BrokenVideo):  # Extraction names these videos.
            found.append(_length_and_side(files))
    frames, side = np.mean(found or [(0, 0)], axis=0)
    return round(len(listing.entries) * frames / snippet * _IMAGES_A_SNIPPET), round(side)


def _length_and_side(files: Sequence[str]) -> tuple[float, int]:
    if len(files) > 1:
        return len(files), min(read_frame(files[0], "").size)
    with open_video(files[0]) as (container, stream):
        return length_of(container, stream)[0], min(stream.cctx.width, stream.cctx.height)


def extracted(
    videos: Sequence[Sequence[str]],
    extractor: Extractor,
    how: Mapping[str, Any],
    entry: Path,
    use_gpu: bool,
) -> list[tuple[Path, str]]:
    """Return each video's file of features in `entry`, and its digest. Earlier files are kept.

    A video is given as its one file, or as its frames.
    """
    files = {tuple(video): entry / f"{digest(file_stamps(video))}.npy" for video in videos}
    if missing := [video for video, file in files.items() if not _is_whole(file)]:
        message = f"Extracting features from {len(missing):,} of {len(videos):,} videos"
        device = "cuda" if use_gpu and torch.cuda.is_available() else "cpu"
        threads = min(pa.cpu_count(), len(missing))
        with _ExtractionPool(extractor, how, threads, device).running() as pool:
            jobs = [(video, files[video]) for video in missing]
            results = map_ahead(pool.extract, jobs, pool.size, on_leaving=pool.stop.set)
            broken = list(filter(None, with_progress(results, len(missing), message)))
        if broken:
            raise UserError(
                f"{len(broken):,} of the videos cannot be read: {some(broken, 20)}. Replace or "
                "remove them; the others' features are kept"
            )
    return [(file, file.with_suffix(_SOURCE).read_text("ascii")) for file in files.values()]


class _ExtractionPool:
    """Threads that each decode a video. On a GPU they take turns with the extractor."""

    def __init__(
        self, extractor: Extractor, how: Mapping[str, Any], size: int, device: str
    ) -> None:
        self.size, self._device = size, device
        self.stop = threading.Event()
        self._extractor, self._snippet, self._side = extractor, how["snippet"], how["image_size"]
        self._extractor_slots = threading.Semaphore(1 if self._device == "cuda" else size)

    @contextmanager
    def running(self) -> Iterator["_ExtractionPool"]:
        """Move the extractor to the device, and afterwards free the GPU's memory for the trials."""
        threads = torch.get_num_threads()
        module = self._extractor if isinstance(self._extractor, nn.Module) else nn.Identity()
        torch.set_num_threads(max(1, threads // self.size))
        module.eval().to(self._device)
        try:
            yield self
        finally:
            torch.set_num_threads(threads)
            module.cpu()
            torch.cuda.empty_cache()

    def extract(self, job: tuple[Sequence[str], Path]) -> str | None:
        """Write a video's features to their file, or return what is wrong with the video."""
        sources, file = job
        video = video_of(sources)
        with lock_for(file):
            if _is_whole(file):  # Another search was at it.
                return None
            try:
                found = extract(video, partial(self._run, video), self._snippet, self._side)
            except BrokenVideo as error:
                return f"{printable(video)} ({error})"
            except ValueError as error:
                raise UserError(f"data.extractor: {error}") from None
            with staged(file.with_suffix(_SOURCE)) as draft:
                digests = list(map(file_digest, sources))
                draft.write_text(digest(digests) if len(digests) > 1 else digests[0], "ascii")
            with staged(file) as draft, draft.open("wb") as stream:
                np.save(stream, _as_records(found, self._snippet))
        return None

    def _run(self, video: str, snippets: Tensor) -> Any:
        with self._extractor_slots:
            if self.stop.is_set():
                raise InterruptedError
            work = partial(self._extractor, snippets.to(self._device))
            return _called(work, f"fails on {printable(video)}")


def _as_records(found: Extracted, snippet: int) -> np.ndarray:
    """Return a record for each snippet, with a field for each stream and one for frames' times."""
    padded = np.pad(found.seconds, (0, -len(found.seconds) % snippet), constant_values=np.nan)
    fields = {**found.streams, SECONDS: padded.reshape(-1, snippet)}
    layout = [(name, values.dtype, values.shape[1:]) for name, values in fields.items()]
    records = np.empty(len(fields[SECONDS]), layout)
    for name, values in fields.items():
        records[name] = values
    return records


def _weights(extractor: Extractor) -> Iterator[bytes]:
    state = extractor.state_dict() if isinstance(extractor, nn.Module) else {}
    tensors = (value for value in state.values() if isinstance(value, Tensor))
    return (tensor.cpu().float().numpy().tobytes() for tensor in tensors)


def _called(function: Callable[[], Any], failure: str) -> Any:
    try:
        return function()
    except Exception as error:
        raise UserError(f"the extractor {failure}:\n{user_traceback(error).rstrip()}") from None


def _is_whole(file: Path) -> bool:
    with suppress(OSError, ValueError):
        return np.lib.format.open_memmap(file, "r").size > 0 and file.with_suffix(_SOURCE).exists()
    return False
