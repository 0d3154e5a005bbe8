"""The built-in sample: generated features in two streams, with a mask of frames for each video."""

from pathlib import Path

import numpy as np

from tunekit.data.cache import cached_folder

_STREAMS = {"rgb": 24, "flow": 16}
_SPLITS = {"train": 160, "test": 40}
_EVENTS, _SNIPPET = 3, 16


def sample_folder(cache: Path) -> Path:
    """Return the sample's folder. It is written as files, so that it is read like any data."""
    return cached_folder(cache / "samples" / "events-1", _write)


def _write(folder: Path) -> None:
    """Write the sample into `folder`.

    A video is a scene and noise. An anomaly adds one of a few events to it for a while.
    """
    rng = np.random.default_rng(0)
    events = {name: rng.normal(0, 1, (_EVENTS, count)) for name, count in _STREAMS.items()}
    splits = [split for split, count in _SPLITS.items() for _ in range(count)]
    for number, split in enumerate(splits):
        length, event, label = rng.integers(20, 90), rng.integers(_EVENTS), number % 2
        start, truth = rng.integers(length - 5), np.zeros(length, np.uint8)
        truth[start : start + rng.integers(5, length // 2)] = label
        files = {"masks": truth.repeat(_SNIPPET)}
        for name, count in _STREAMS.items():
            features = rng.normal(0, 0.4, count) + rng.normal(0, 1, (length, count))
            features += truth[:, None] * events[name][event]
            files[f"{name}/{split}"] = features.astype(np.float16)
        for inner, values in files.items():
            (folder / inner).mkdir(parents=True, exist_ok=True)
            np.save(folder / inner / f"{number:03}.npy", values)
