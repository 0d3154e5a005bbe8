"""Small videos that say they are huge, and a program that decodes them with little memory."""

import struct
import zipfile
import zlib
from functools import partial
from pathlib import Path

import av

from support.capped import try_capped
from tunekit.tasks.vad.decoding import BrokenVideo, square_frames


def _png(side):
    chunks = [
        b"IHDR" + side.to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0]),
        b"IDAT" + zlib.compress(bytes(min(10**6, side * (3 * side + 1)))),
        b"IEND",
    ]
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _file(name, stated_side, sides):
    with av.open(name, "w") as container:
        stream = container.add_mux_stream("png", rate=25, width=stated_side, height=stated_side)
        for number, side in enumerate(sides):
            packet = av.Packet(_png(side))
            packet.stream, packet.pts, packet.dts = stream, number, number
            container.mux(packet)
    return name


def _long():
    content = bytearray(Path(_file("long.avi", 8, [8, 8])).read_bytes())
    struct.pack_into("<I", content, content.index(b"strh") + 40, 10**9)
    Path("long.avi").write_bytes(content)
    return "long.avi"


def _folder():
    Path("frames").mkdir()
    for number in range(2):
        Path(f"frames/{number}.png").write_bytes(_png(9000))
    return "frames"


def _zip():
    with zipfile.ZipFile("frames.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(2):
            archive.writestr(f"{number}.png", _png(8))
            archive.getinfo(f"{number}.png").file_size = 2 * 10**9
    return "frames.zip"


LARGE, LONG = "limit of 40 million pixels", "limit of 3,000,000 frames"
BOMBS = {
    "large frames": (
        lambda: _file("large.avi", 12_000, [12_000] * 2),
        f"frames are past the {LARGE}",
    ),
    "larger than the header says": (lambda: _file("hidden.mov", 8, [12_000] * 2), LARGE),
    "frames that grow": (lambda: _file("growing.avi", 8, [8] * 9 + [12_000]), LARGE),
    "many frames": (_long, LONG),
    "a folder of large frames": (_folder, LARGE),
    "a zip of large frames": (_zip, LARGE),
}


def _decode(video):
    return list(square_frames(video, 8, []))


if __name__ == "__main__":
    attempts = {name: partial(_decode, write()) for name, (write, _) in BOMBS.items()}
    _decode(_file("sound.avi", 8, [8, 8]))  # The libraries set up their threads.
    try_capped(attempts, BrokenVideo, megabytes=200)
