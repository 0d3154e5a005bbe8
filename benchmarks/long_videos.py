"""The speed of scoring windows, and the memory for scoring long videos. See docs/benchmarks.md.

python benchmarks/long_videos.py [windows] [memory]
"""

import resource
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
import timm
import torch

from tunekit.tasks.vad.model import Scorer, over_frames, window_starts
from tunekit.tasks.vad.settings import VadParams
from tunekit.tasks.vad.video import LookAndMotion, extract

RATE, SNIPPET, SIZE = 25, 16, 64


def scorer(streams):
    return Scorer(VadParams().model_dump() | {"streams": streams}).eval()


@torch.no_grad()
def one_at_a_time(model, video):
    snippets, window = torch.from_numpy(np.hstack(list(video.values()))), model.config["window"]
    sums, counts = torch.zeros(2, len(snippets))
    for start in window_starts(len(snippets), window, model.config["overlap"]).tolist():
        sums[start : start + window] += model(snippets[None, start : start + window])[0][
            0
        ].sigmoid()
        counts[start : start + window] += 1
    return (sums / counts).numpy()


def windows():
    torch.set_num_threads(1)
    for streams in ({"rgb": 1024, "flow": 1024}, {"rgb": 512, "motion": 512}, {"rgb": 512}):
        model, rng = scorer(streams), np.random.default_rng(0)
        videos = [
            {name: rng.random((length, count), np.float32) for name, count in streams.items()}
            for length in rng.integers(30, 900, 40)
        ]
        ways = [
            lambda model=model, videos=videos: [one_at_a_time(model, video) for video in videos],
            lambda model=model, videos=videos: model.score(videos),
        ]
        single, batched = (min(timeit.repeat(way, number=1, repeat=3)) for way in ways)
        apart = np.abs(np.subtract(*(np.concatenate(way()) for way in ways))).max()
        times = f"{single * 1e3:.0f} ms one at a time, {batched * 1e3:.0f} ms batched"
        print(f"{streams}: {times}, {single / batched:.1f} times; scores within {apart:.0e}")


def generate(file, minutes):
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", rate=RATE, width=96, height=64)
        for number in range(minutes * 60 * RATE):
            pixels = np.full((64, 96, 3), 60, np.uint8)
            pixels[24:40, number % 80 : number % 80 + 16] = 220
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())


def peak_while_scoring(file):
    extractor = LookAndMotion(timm.create_model("resnet18", num_classes=0)).eval()
    found = extract(file, extractor, SNIPPET, SIZE)
    [scores] = scorer({"rgb": 512, "motion": 512}).score([found.streams])
    frames = len(over_frames(scores, len(found.seconds), SNIPPET))
    return (
        f"{frames:,} frames, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
    )


def memory():
    with tempfile.TemporaryDirectory() as folder:
        for minutes in (6, 60):
            generate(file := Path(folder, f"{minutes}.mp4"), minutes)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(f"{minutes} minutes: {pool.submit(peak_while_scoring, file).result()}")


if __name__ == "__main__":
    parts = {"windows": windows, "memory": memory}
    for part in sys.argv[1:] or parts:
        parts[part]()
