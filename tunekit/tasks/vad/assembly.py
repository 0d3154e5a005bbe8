"""A scorer, from a trial's settings and what is known of the data."""

from collections.abc import Mapping

import numpy as np
import torch

from tunekit.spec.document import did_you_mean
from tunekit.spec.settings import Part
from tunekit.tasks.vad.data import Facts
from tunekit.tasks.vad.model import Scorer
from tunekit.tasks.vad.settings import VadParams
from tunekit.training.parts import Parts

_FLOOR = 0.1
"""Of a stream's mean deviation. It keeps a channel that hardly varies from being blown up."""


def chosen_streams(written: str, channels: Mapping[str, int]) -> dict[str, int]:
    """Raises `ValueError` with a message for the user."""
    words = {"all": list(channels), "first": list(channels)[:1]}
    names = words.get(written) or [name.strip() for name in written.split("+")]
    for name in names:
        if name not in channels:
            hint = did_you_mean(name, [*channels, *words])
            raise ValueError(f"the data has no stream '{name}'{hint}")
    return {name: count for name, count in channels.items() if name in names}


def assemble(params: VadParams, facts: Facts, parts: Parts) -> Scorer:
    streams = chosen_streams(params.streams, facts.channels)
    kept = {"model", "width", "dropout", "window", "overlap", "smoothing"}
    config = params.model_dump(include=kept) | {"streams": streams, "snippet": facts.snippet}
    config |= {"extraction": facts.extraction, "data": facts.fingerprint}
    network = None
    if isinstance(params.model, Part):
        network = parts.build(params.model, channels=sum(streams.values()))
    model = Scorer(config, network)
    if params.standardise:
        bounds = np.cumsum(list(facts.channels.values()))[:-1]
        means, stds = (
            [
                part
                for name, part in zip(facts.channels, np.split(v, bounds), strict=True)
                if name in streams
            ]
            for v in (np.array(facts.mean), np.array(facts.std))
        )
        scales = [1 / (std + (_FLOOR * std.mean() or 1)) for std in stds]
        model.mean.copy_(torch.from_numpy(np.concatenate(means)))
        model.scale.copy_(torch.from_numpy(np.concatenate(scales)))
    return model
