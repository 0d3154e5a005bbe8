"""Decode a video: a file, a folder of frames, or a zip of such a folder.

Exported winners copy this module, so it imports only what can be copied too.
"""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import av
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tunekit.data.decoding import Source, TooManyPixels, open_image
from tunekit.data.formats.videos.frames import (
    MAX_FRAME_PIXELS,
    MAX_FRAMES,
    USUAL_FPS,
    VIDEO_SUFFIXES,
    frames_among,
    frames_in,
)

_SLACK_SECONDS, _SLACK_SHARE = 1.0, 0.05
_MOST_FRAME_BYTES = 4 * MAX_FRAME_PIXELS
_MOST_FRAMES_TO_SEEK = 600
_STILL = "it is a still image; give a video, or the folder that holds its frames"
_TOO_LARGE = f"past the limit of {MAX_FRAME_PIXELS // 10**6} million pixels"
_TOO_LONG = f"it is past the limit of {MAX_FRAMES:,} frames; cut it into parts"


class BrokenVideo(Exception):
    """A video is truncated or damaged, is past a limit, or is no video."""


def square_frames(video: str | Path, size: int, seconds: list[float]) -> Iterator[np.ndarray]:
    """Yield a video's frames as upright squares, and append their times to `seconds`.

    Images have no times, and count as `USUAL_FPS` in a second.
    """
    scaler = av.video.reformatter.VideoReformatter()
    frames = _from_images(video, seconds) if _is_images(video) else _from_file(video, seconds)
    for frame in frames:
        square = scaler.reformat(frame, size, size, "rgb24", interpolation="AREA")
        yield np.rot90(square.to_ndarray(), round(frame.rotation / 90))


def read_frame(source: Source, name: str) -> Image.Image:
    """Return a frame that is an image file, upright and in colour."""
    try:
        with open_image(source) as image:
            if image.width * image.height > MAX_FRAME_PIXELS:
                raise TooManyPixels
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has over 8 bits; scale all frames to 8 by one range")
            return ImageOps.exif_transpose(image).convert("RGB")
    except TooManyPixels:
        raise BrokenVideo(f"its frame {name} is {_TOO_LARGE}") from None
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise BrokenVideo(f"its frame {name} cannot be read: {cause}") from None


@contextmanager
def open_video(file: str | Path, **options: str) -> Iterator[tuple[Any, Any]]:
    """Give a video file's container and its stream, of which no frame past the limit is decoded."""
    limit = {"max_pixels": str(MAX_FRAME_PIXELS)}
    with av.open(str(Path(file).absolute()), options=limit | options) as container:
        if container.format.name == "image2" or container.format.name.endswith("_pipe"):
            raise BrokenVideo(_STILL)
        if not container.streams.video:
            raise BrokenVideo("it has no picture, or is truncated before its index")
        stream = container.streams.video[0]
        if (codec := stream.cctx) is None:
            raise BrokenVideo("it is in a format that FFmpeg has no decoder for")
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise BrokenVideo(f"its frames are {_TOO_LARGE}")
        codec.options = {**codec.options, **limit}
        yield container, stream


def length_of(container: Any, stream: Any) -> tuple[float, float]:
    """Estimate the frames and the seconds of an open video from its header."""
    seconds, rate = (container.duration or 0) / av.time_base, float(stream.guessed_rate or 25)
    return stream.frames or seconds * rate, seconds or stream.frames / rate


def frame_at(container: Any, stream: Any, seconds: float) -> Image.Image:
    """Return the upright frame that an open video shows so long after its start."""
    wanted, shown = (stream.start_time or 0) + int(seconds / stream.time_base), None
    container.seek(wanted, stream=stream)
    for frame in islice(container.decode(stream), _MOST_FRAMES_TO_SEEK):
        if shown is not None and (frame.pts or 0) > wanted:
            break
        shown = frame
    if shown is None:
        raise BrokenVideo(f"it has no frame at {seconds:.1f} s")
    return shown.to_image().rotate(shown.rotation, expand=True)


def _is_images(video: str | Path) -> bool:
    if Path(video).is_dir():
        return True
    with Path(video).open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


def _from_images(video: str | Path, seconds: list[float]) -> Iterator[Any]:
    for image in _in_folder(video) if Path(video).is_dir() else _in_zip(video):
        seconds.append(len(seconds) / USUAL_FPS)
        yield av.VideoFrame.from_ndarray(np.asarray(image))


def _in_folder(folder: str | Path) -> Iterator[Image.Image]:
    return (read_frame(file, Path(file).name) for file in _checked(frames_in(folder)))


def _in_zip(file: str | Path) -> Iterator[Image.Image]:
    try:
        with ZipFile(file) as archive:
            for name in _checked(frames_among(archive.namelist())):
                member = archive.getinfo(name)
                # Python unpacks bzip2 and LZMA without a bound.
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                    raise BadZipFile("it is not compressed with deflate")
                if member.file_size > _MOST_FRAME_BYTES:
                    raise BrokenVideo(f"its frame {name} is {_TOO_LARGE}")
                with archive.open(member) as stream:
                    yield read_frame(stream.read(member.file_size), name)
    except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
        raise BrokenVideo(f"it cannot be unpacked: {error}") from None


def _checked(frames: list[str]) -> list[str]:
    if not frames:
        raise BrokenVideo("it does not hold the numbered frames of one video")
    if len(frames) > MAX_FRAMES:
        raise BrokenVideo(_TOO_LONG)
    return frames


def _from_file(file: str | Path, seconds: list[float]) -> Iterator[Any]:
    """Yield the frames. The header's count and rate are often wrong, so neither places any."""
    try:
        _check_size(file)
        with open_video(file) as (container, stream):
            period = 1 / float(stream.guessed_rate or 25)
            for packet in _whole_packets(container, stream):
                for frame in packet.decode():
                    guessed = seconds[-1] + period if seconds else 0
                    is_timed = frame.time is not None and frame.time > guessed - period
                    seconds.append(frame.time if is_timed else guessed)
                    yield frame
    except av.FFmpegError as error:
        where = f"after {len(seconds):,} frames" if seconds else "from the start"
        # That is all that FFmpeg says of a frame that is larger than the header has it.
        other = f"; or a frame is {_TOO_LARGE}" if error.errno == errno.EINVAL else ""
        raise BrokenVideo(f"it is truncated or damaged {where}: {error.strerror}{other}") from None


def _check_size(file: str | Path) -> None:
    """Count the frames without decoding any. Photos such as HEIC are videos of one frame."""
    with open_video(file, codec_whitelist="none") as (container, stream):
        if stream.frames > MAX_FRAMES:
            raise BrokenVideo(_TOO_LONG)
        packets = (packet for packet in container.demux(stream) if packet.size)
        count = sum(1 for _ in islice(packets, MAX_FRAMES + 1))
    if count > MAX_FRAMES:
        raise BrokenVideo(_TOO_LONG)
    if count == 1 and not str(file).lower().endswith(VIDEO_SUFFIXES):
        raise BrokenVideo(_STILL)


def _whole_packets(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the packets of `stream`, and raise `BrokenVideo` if the file was cut off.

    Demuxers end quietly in that case, and each leaves another trace of it.
    """
    if (least := _least_size(container, stream)) > container.size:
        raise BrokenVideo(f"it is truncated: {container.size:,} of at least {least:,} bytes")
    end = 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise BrokenVideo(f"it is truncated or damaged at {end:.1f} s")
            yield packet
    # Where there is a count of frames, the duration follows from it and is no more reliable.
    stated = 0 if stream.frames else (container.duration or 0) / av.time_base
    is_exact = "matroska" in container.format.name  # Others may be estimated from the bit rate.
    if end and stated - end > max(_SLACK_SECONDS, 0 if is_exact else _SLACK_SHARE * stated):
        raise BrokenVideo(f"it is truncated: {end:.1f} of {stated:.1f} s")


def _least_size(container: Any, stream: Any) -> int:
    """Return the bytes that the file should have at least.

    An AVI file's index comes last, but its header has its size, or -1.
    """
    if container.format.name == "avi":
        return int(np.fromfile(container.name, "<i4", count=2)[1])
    return max((entry.pos + entry.size for entry in stream.index_entries), default=0)
