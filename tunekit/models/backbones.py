"""timm models without their classifier, loaded once in each process."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn

from tunekit.data.cache import digest, file_stamps
from tunekit.data.decoding import band_mixture
from tunekit.models.checkpoints import Match, load_encoder
from tunekit.spec.settings import Settings

CONFIG_KEYS = ("backbone", "pretrained", "checkpoint", "checkpoint_prefix", "image_size")
"""The settings of a space that a `BackboneConfig` is made of, in the order of its fields."""

_ANY_SIZE = [{"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}]
"""The arguments with which timm's transformers take any size of image."""


class MissingWeights(Exception):
    """Pretrained weights could neither be found on disk nor downloaded."""


@dataclass(frozen=True)
class Backbone:
    """A loaded timm network, with its number of features and the normalisation of its input."""

    network: nn.Module
    """All trials of a process share this, so only a `copy` may be trained."""
    arguments: dict[str, Any]
    """The arguments with which `timm.create_model` builds the same network again."""
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights_digest: str
    match: Match | None
    """How much of the network came from a checkpoint, if one was given."""
    licence: str | None
    """The licence of its published weights, if it has those and timm knows it."""

    def copy(self) -> nn.Module:
        """Return a copy of the network that may be trained."""
        return copy.deepcopy(self.network)


@dataclass(frozen=True)
class BackboneConfig:
    """The settings that a backbone is built from, under their names in a space."""

    backbone: str
    pretrained: bool
    checkpoint: str | None
    """A file whose weights take the place of the pretrained ones."""
    checkpoint_prefix: str | None
    image_size: int | None
    """The side of its images in pixels, or None if it has to take any size."""
    dilated: bool = False
    """Whether its last stage keeps a stride of 16, where the architecture allows that."""
    bands: int = 3
    """The channels of its images."""

    @classmethod
    def of(cls, params: Settings, any_size: bool = False) -> "BackboneConfig":
        """Return the backbone's settings among a trial's `params`."""
        config = cls(*(getattr(params, key) for key in CONFIG_KEYS))
        return replace(config, image_size=None) if any_size else config


def load_backbone(config: BackboneConfig, seed: int) -> Backbone:
    """Return the backbone of `config`. Weights that no file gives are drawn from `seed`."""
    return _load(config, seed, *file_stamps([config.checkpoint or ""]))


def forget_backbones() -> int:
    """Drop the backbones that this process has kept for its next trials, and return their count."""
    count = _load.cache_info().currsize
    _load.cache_clear()
    return count


def for_bands(colours: Sequence[float], bands: int) -> tuple[float, ...]:
    """Return a value for each band, such as its mean, from those for red, green and blue."""
    if bands == 3:
        return tuple(colours)
    mixture = band_mixture(bands)
    return tuple((colours @ mixture / mixture.sum(axis=0)).round(4).tolist())


def module_names(backbone: str) -> set[str]:
    """Return the names of a timm model's modules, without loading or making any weights."""
    with torch.device("meta"):
        return {name for name, _ in timm.create_model(backbone).named_modules()}


@lru_cache(maxsize=2)
def _load(config: BackboneConfig, seed: int, *stamps: bytes) -> Backbone:
    """Build the backbone. `stamps` only keep a changed checkpoint from hitting the cache."""
    pretrained = config.pretrained and not config.checkpoint
    image_size = config.image_size
    arguments: dict[str, Any] = {"model_name": config.backbone, "num_classes": 0}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _create(arguments, pretrained)
        if extra := _extra_arguments(config, arguments, network):
            arguments |= extra
            del network  # A large one should not be in memory twice.
            network = _create(arguments, pretrained)
        if config.bands != 3:
            if config.checkpoint:  # Its first layer fits either this network or the next.
                load_encoder(network, config.checkpoint, config.checkpoint_prefix)
            arguments["in_chans"] = config.bands
            network = _with_bands(network, arguments)
    match = None
    if config.checkpoint:
        match = load_encoder(network, config.checkpoint, config.checkpoint_prefix)
    weights = digest(value.contiguous().numpy().data for value in network.state_dict().values())
    network.eval().to(memory_format=torch.channels_last)
    width = network.num_features
    if image_size:
        with torch.no_grad():
            width = network(torch.zeros(1, config.bands, image_size, image_size)).shape[1]
    mean, std = (for_bands(network.pretrained_cfg[key], config.bands) for key in ("mean", "std"))
    licence = network.pretrained_cfg.get("license") if pretrained else None
    return Backbone(network, arguments, width, mean, std, weights, match, licence)


def _with_bands(network: nn.Module, arguments: dict[str, Any]) -> Any:
    """Return the network for other bands than RGB, whose first layer sees them `in_colour`.

    So a frozen trunk sees every band, and training can weigh each by itself. timm would repeat the
    weights, which upsets the balance of the colours, and makes every third band look the same.
    """
    adapted, weights = timm.create_model(**arguments), network.state_dict()
    mixture = torch.from_numpy(band_mixture(arguments["in_chans"]))
    for name, own in adapted.state_dict().items():
        if (given := weights[name]).shape == own.shape:
            own.copy_(given)
        elif given.ndim == 4 and given.shape[1] == 3:
            own.copy_(torch.einsum("ochw,cb->obhw", given, mixture))
    return adapted


def _extra_arguments(
    config: BackboneConfig, arguments: dict[str, Any], network: Any
) -> dict[str, Any]:
    options: list[Any] = [{"output_stride": 16}] if config.dilated else []
    if network.pretrained_cfg.get("fixed_input_size"):
        if config.image_size:
            # One that takes any size at run time refuses a part of a patch. Others leave it out.
            is_dynamic = getattr(network, "dynamic_img_size", False)
            has_rest = is_dynamic and config.image_size % network.patch_embed.patch_size[0]
            return {"img_size": config.image_size} | (
                {"dynamic_img_size": False} if has_rest else {}
            )
        options = _ANY_SIZE
    for option in options:
        with suppress(AssertionError, TypeError, ValueError):
            timm.create_model(**arguments, **option)
            return option
    return {}


def _create(arguments: dict[str, Any], pretrained: bool) -> Any:
    if not pretrained:
        return timm.create_model(**arguments)
    name = arguments["model_name"]
    try:
        return timm.create_model(**arguments, pretrained=True, **_downloaded(name))
    except (AssertionError, TypeError):  # The network refuses its arguments, whatever its weights.
        raise
    except Exception as error:  # The hub's client, its transport and timm each have their own.
        cause = str(error).strip().partition("\n")[0][:200]
        raise MissingWeights(
            f"the weights of {name} could not be loaded ({type(error).__name__}: {cause}). "
            "Run once where huggingface.co can be reached, or name a copy as local-dir:FOLDER"
        ) from error


def _downloaded(name: str) -> dict[str, Any]:
    """Return arguments that point timm at weights on disk, so that it does not ask the hub."""
    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config and config.hf_hub_id and not config.hf_hub_filename:
        file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        if isinstance(file, str):
            return {"pretrained_cfg_overlay": {"file": file, "custom_load": False}}
    return {}
