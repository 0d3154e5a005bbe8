"""Find what would make every trial on a model fail, before any starts."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from itertools import product, starmap
from typing import Any

import timm
import torch
from torch import nn

from tunekit.spec.document import did_you_mean
from tunekit.spec.references import user_traceback
from tunekit.spec.space import Group
from tunekit.training.backbones import Backbone, MissingWeights, Recipe, load_backbone
from tunekit.training.freezing import CannotFreeze, freeze_through, module_called
from tunekit.training.saved import UnusableCheckpoint

logger = logging.getLogger(__name__)


def recipes_in(space: Group) -> Iterator[Recipe]:
    keys = [field.name for field in fields(Recipe)]
    return starmap(Recipe, product(*map(space.extremes, keys)))


def backbone_problems(recipe: Recipe, cuts: Iterable[str], seed: int) -> Iterator[tuple[str, str]]:
    """Each setting that is wrong, with a message. Pretrained weights are downloaded on the way."""
    name, size = recipe.backbone, recipe.image_size
    architecture, _, tag = name.partition(".")
    if ":" not in name and not timm.is_model(name):
        hint = did_you_mean(architecture, timm.list_models())
        yield "backbone", f"timm has no model '{name}'{hint}"
    elif ":" not in name and tag and name not in (tagged := _tagged(architecture)):
        yield "backbone", f"timm has no weights '{name}'{did_you_mean(name, tagged)}"
    else:
        try:
            backbone = load_backbone(recipe, seed)
        except MissingWeights as error:
            yield "backbone", str(error)
        except UnusableCheckpoint as error:
            yield "checkpoint", f"for {name}, {error}"
        except Exception as error:  # Each architecture objects to a size in its own way.
            yield "image_size", f"{name} cannot run on images of {size} pixels: {error}"
        else:
            if match := backbone.match:
                level = logging.WARNING if match.missing or match.surplus else logging.INFO
                logger.log(level, "%s, as %s: %s", recipe.checkpoint, name, match)
            for cut in cuts:
                if problem := _cut_problem(backbone, cut, size):
                    yield "freeze", f"{name} cannot be frozen up to '{cut}': {problem}"


def own_model_problems(build: Callable[[], Any], cuts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each setting that is wrong, with what to say after the model's name."""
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
            module_called(model, cut)
        except CannotFreeze as error:
            yield "freeze", f"cannot be frozen up to '{cut}': {error}"


def _tagged(architecture: str) -> list[str]:
    return timm.list_models(f"{architecture}.*", include_tags=True)


def _cut_problem(backbone: Backbone, cut: str, image_size: int) -> str | None:
    if cut in ("all", "none"):
        return None
    try:
        freeze_through(backbone.copy(), cut, torch.rand(1, 3, image_size, image_size))
    except CannotFreeze as error:
        return str(error)
    return None
