"""Turns videos or their features into a score for each frame. Exported winners get a copy."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_model as load_weights
from torch import nn

from tunekit.data.decoding import Source
from tunekit.export.predictor import BasePredictor, Item, load_arrays, own_code
from tunekit.tasks.vad.model import Features, Scorer, load_scorer, over_frames, shape_of
from tunekit.tasks.vad.video import Extractor, LookAndMotion, extract

EXTRACTOR = "extractor.safetensors"
"""The file in a winner's folder that has the weights of its feature extractor."""


class Timeline(NamedTuple):
    """A scorer's answer for one video."""

    scores: np.ndarray
    """A score from 0 to 1 for each frame."""
    seconds: np.ndarray | None
    """When each frame is shown. Only a raw video says that."""


class Predictor(BasePredictor[Scorer, Timeline]):
    """Runs a scorer on what the search took: a video, or a `.npy` file for each stream.

    A video is a file, a folder of frames, or a zip of such a folder.
    """

    @property
    def takes_videos(self) -> bool:
        """Whether its inputs are raw videos, and not their features."""
        return self.config["extraction"] is not None

    @property
    def chunk_size(self) -> int:
        return 1 if self.takes_videos else self.config["batch_size"]

    def load_model(self) -> Scorer:
        channels = sum(self.config["streams"].values())
        return load_scorer(self.folder, self.own_network(channels=channels))

    def read(self, *sources: Source) -> Item:
        if not self.takes_videos:
            return self.item(dict(zip(self.model.streams, map(load_arrays, sources), strict=True)))
        [video], how, extractor = sources, self.config["extraction"], self.extractor
        if isinstance(video, bytes):
            with tempfile.NamedTemporaryFile() as file:
                file.write(video)
                file.flush()
                return self.read(file.name)
        streams, seconds = extract(
            video, lambda batch: extractor(batch.to(self.device)), how["snippet"], how["image_size"]
        )
        return Item(streams, None, (len(seconds), how["snippet"], seconds))

    def item(self, streams: Features, snippet: int | None = None) -> Item:
        """Return the item for a video's features, each row of which stands for `snippet` frames.

        A lone stream is taken as the model's lone one, whatever it is called, except that a model
        of RGB is never given what is named as flow.
        """
        wanted, snippet = self.config["streams"], snippet or self.config["snippet"]
        if len(streams) == len(wanted) == 1 and [*streams, *wanted] != ["flow", "rgb"]:
            streams = dict(zip(wanted, streams.values(), strict=True))
        for name, channels in wanted.items():
            if name not in streams:
                raise ValueError(f"it has no stream '{name}'; the winner takes {', '.join(wanted)}")
            shape = tuple(streams[name].shape)
            if len(shape) not in (2, 3) or shape[-1] != channels or 0 in shape:
                raise ValueError(f"its {name} is {shape}, not (snippets, [crops,] {channels})")
        return Item(streams, None, (shape_of(streams, list(wanted))[0] * snippet, snippet, None))

    def forward(self, items: Sequence[Item]) -> list[Timeline]:
        timelines = []
        for item, scores in zip(items, self.model.score([i.inputs for i in items]), strict=True):
            if not np.isfinite(scores).all():
                raise ValueError("its features hold NaN or infinity")
            frames, snippet, seconds = item.original
            timelines.append(Timeline(over_frames(scores, frames, snippet), seconds))
        return timelines

    def row(self, answer: Timeline) -> dict[str, Any]:
        return {name: each.tolist() for name, each in answer._asdict().items() if each is not None}

    @cached_property
    def extractor(self) -> Extractor:
        """What turns a raw video's frames into features, as it was in the search."""
        how = self.config["extraction"]
        if "backbone" in how:
            import timm

            extractor = LookAndMotion(timm.create_model(**how["backbone"]))
            extractor.to(memory_format=torch.channels_last)
        else:
            with own_code(self.folder, how["extractor"]) as build, torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                extractor = build()
        if isinstance(extractor, nn.Module):
            load_weights(extractor.eval(), self.folder / EXTRACTOR)
            extractor.to(self.device)
        return extractor
