"""Small videos, and folders of features."""

from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from tunekit.data.cache import cache_folder
from tunekit.tasks.vad.data import open_dataset, read_listing
from tunekit.tasks.vad.settings import VadData


def write_video(file, shades, milliseconds=None, codec="mpeg4", rotation=0, **options):
    """A frame for each shade, with noise, and its top rows white."""
    import av  # The tests on a GPU do without it.

    Path(file).parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(Path(file).name.encode()))
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, width=48, height=32)
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, shade in enumerate(shades):
            pixels = (shade + rng.integers(0, 20, (32, 48, 3))).astype(np.uint8)
            pixels[:8] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            if milliseconds is not None:
                frame.pts, frame.time_base = milliseconds[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(file)


def write_frames(folder, shades, name="{}.png", first=0):
    """An image for each shade, as in `write_video`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(folder).encode()))
    for number, shade in enumerate(shades, first):
        pixels = (shade + rng.integers(0, 20, (32, 48, 3))).astype(np.uint8)
        pixels[:8] = 255
        Image.fromarray(pixels).save(Path(folder, name.format(number)))
    return Path(folder)


def write_photos(folder, count=4):
    """Numbered images of one size, of which none looks like another."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(folder).encode()))
    for number in range(count):
        blocks = Image.fromarray(rng.integers(0, 255, (4, 4), np.uint8))
        blocks.resize((48, 32)).save(Path(folder, f"{number}.jpg"))


def write_files(files, root="data"):
    """Text, an array, or the shape of random features, by path."""
    rng = np.random.default_rng(0)
    for name, content in files.items():
        (file := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_bytes(content.encode())
        else:
            np.save(
                file, rng.random(content, np.float32) if isinstance(content, tuple) else content
            )


def listed(root="data", **data):
    """The listed videos, by name."""
    listing = read_listing(Path(root).resolve(), VadData(**data), to_train=False)
    return {entry.name: entry for entry in listing.entries}


def read(root="data", **data):
    return open_dataset(VadData(path=str(Path(root).resolve()), **data), 0, cache_folder())
