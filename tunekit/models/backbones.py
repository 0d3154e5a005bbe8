"""timm models without their classifier, loaded once in each process."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn

from tunekit.data.cache import digest, file_stamps
from tunekit.models.checkpoints import Match, load_encoder
from tunekit.spec.settings import Settings

RECIPE_KEYS = ("backbone", "pretrained", "checkpoint", "checkpoint_prefix", "image_size")

_ANY_SIZE = [{"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}]
"""How timm's transformers are told to take any size of image."""


class MissingWeights(Exception):
    pass


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    """Shared by the trials of a process, so only `copy` may be trained."""
    arguments: dict[str, Any]
    """For `timm.create_model`, to build the same network again."""
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights_digest: str
    match: Match | None
    """How much of it came from a checkpoint."""

    def copy(self) -> nn.Module:
        return copy.deepcopy(self.network)


@dataclass(frozen=True)
class BackboneConfig:
    """The settings that a backbone is built from, under their names in a space."""

    backbone: str
    pretrained: bool
    checkpoint: str | None
    """It takes the place of the pretrained weights."""
    checkpoint_prefix: str | None
    image_size: int | None
    """None for a backbone that has to take any size."""
    dilated: bool = False
    """Whether its last stage keeps a stride of 16, where the architecture allows that."""

    @classmethod
    def of(cls, params: Settings, any_size: bool = False) -> "BackboneConfig":
        recipe = cls(*(getattr(params, key) for key in RECIPE_KEYS))
        return replace(recipe, image_size=None) if any_size else recipe


def load_backbone(recipe: BackboneConfig, seed: int) -> Backbone:
    return _load(recipe, seed, *file_stamps([recipe.checkpoint or ""]))


@lru_cache(maxsize=2)
def _load(recipe: BackboneConfig, seed: int, *stamps: bytes) -> Backbone:
    """`stamps` only keep the cache from answering for a checkpoint that has changed."""
    pretrained, image_size = recipe.pretrained and not recipe.checkpoint, recipe.image_size
    arguments: dict[str, Any] = {"model_name": recipe.backbone, "num_classes": 0}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _create(arguments, pretrained)
        if extra := _extra_arguments(recipe, arguments, network):
            arguments |= extra
            network = _create(arguments, pretrained)
    match = None
    if recipe.checkpoint:
        match = load_encoder(network, recipe.checkpoint, recipe.checkpoint_prefix)
    weights = digest(value.contiguous().numpy().data for value in network.state_dict().values())
    network.eval().to(memory_format=torch.channels_last)
    config, width = network.pretrained_cfg, network.num_features
    if image_size:
        with torch.no_grad():
            width = network(torch.zeros(1, 3, image_size, image_size)).shape[1]
    return Backbone(network, arguments, width, config["mean"], config["std"], weights, match)


def _extra_arguments(
    recipe: BackboneConfig, arguments: dict[str, Any], network: Any
) -> dict[str, Any]:
    options: list[Any] = [{"output_stride": 16}] if recipe.dilated else []
    if network.pretrained_cfg.get("fixed_input_size"):
        if recipe.image_size:
            return {"img_size": recipe.image_size}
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
    """Arguments that point timm at weights that are on disk, so that it does not ask the hub."""
    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config and config.hf_hub_id and not config.hf_hub_filename:
        file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        if isinstance(file, str):
            return {"pretrained_cfg_overlay": {"file": file, "custom_load": False}}
    return {}
