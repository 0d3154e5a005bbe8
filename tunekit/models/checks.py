"""Find what would make every trial on a model fail, before any starts."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import product, starmap
from typing import Any

import timm
from torch import nn

from tunekit.models.backbones import (
    CONFIG_KEYS,
    Backbone,
    BackboneConfig,
    MissingWeights,
    load_backbone,
)
from tunekit.models.checkpoints import UnusableCheckpoint
from tunekit.models.freezing import CannotFreeze, find_module
from tunekit.spec.document import did_you_mean
from tunekit.spec.references import user_traceback
from tunekit.spec.space import Group

logger = logging.getLogger(__name__)


Problems = Iterator[tuple[str, str]]
"""Each setting that is wrong, with a message."""

_FROM_SCRATCH = ". To train from scratch, set space.pretrained=false"


def backbone_configs(space: Group, any_size: bool = False) -> Iterator[BackboneConfig]:
    """Yield each combination of the extremes of the backbone's settings in `space`."""
    values = [[None] if any_size and k == "image_size" else space.extremes(k) for k in CONFIG_KEYS]
    return starmap(BackboneConfig, product(*values))


def backbone_problems(
    config: BackboneConfig,
    seed: int,
    use: Callable[[Backbone], Problems],
    without_weights: str = _FROM_SCRATCH,
) -> Problems:
    """Yield what is wrong with a backbone, and download its pretrained weights on the way.

    `use` tries out a backbone that has loaded. `without_weights` is the advice for missing weights.
    """
    name, size = config.backbone, config.image_size
    architecture, _, tag = name.partition(".")
    if ":" not in name and not timm.is_model(name):
        hint = did_you_mean(architecture, timm.list_models())
        yield "backbone", f"timm has no model '{name}'{hint}"
    elif ":" not in name and tag and name not in (tagged := _tagged(architecture)):
        yield "backbone", f"timm has no weights '{name}'{did_you_mean(name, tagged)}"
    else:
        try:
            backbone = load_backbone(config, seed)
        except MissingWeights as error:
            yield "backbone", f"{error}{without_weights}"
        except UnusableCheckpoint as error:
            yield "checkpoint", f"for {name}, {error}"
        except Exception as error:  # Each architecture objects to a size in its own way.
            failure = f"run on images of {size} pixels" if size else "be built"
            yield "image_size" if size else "backbone", f"{name} cannot {failure}: {error}"
        else:
            if match := backbone.match:
                level = logging.WARNING if match.missing or match.surplus else logging.INFO
                logger.log(level, "%s, as %s: %s", config.checkpoint, name, match)
            yield from use(backbone)


def freeze_problems(name: str, cuts: Iterable[str], freeze: Callable[[str], object]) -> Problems:
    """Yield a problem for each of `cuts` up to which the model `name` cannot be frozen.

    `freeze` freezes a new copy of the model up to one module.
    """
    for cut in sorted(set(cuts) - {"all", "none"}):
        try:
            freeze(cut)
        except CannotFreeze as error:
            yield "freeze", f"{name} cannot be frozen up to '{cut}': {error}"


def own_model_problems(build: Callable[[], Any], cuts: Iterable[str]) -> Problems:
    """Yield what is wrong with the user's own model. Each message follows the model's name."""
    try:
        model = build()
    except Exception as error:
        yield "model", f"cannot be built with its defaults:\n{user_traceback(error).rstrip()}"
        return
    if not isinstance(model, nn.Module):
        yield "model", f"should give a torch.nn.Module, not a {type(model).__name__}"
        return
    for cut in sorted(set(cuts) - {"none"}):
        try:
            find_module(model, cut)
        except CannotFreeze as error:
            yield "freeze", f"cannot be frozen up to '{cut}': {error}"


def _tagged(architecture: str) -> list[str]:
    return timm.list_models(f"{architecture}.*", include_tags=True)
