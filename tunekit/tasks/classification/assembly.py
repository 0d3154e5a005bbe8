"""Put a trial's model together: a timm backbone or a cnn under a head, or a model of one's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from tunekit.data.nested import map_tensors
from tunekit.models.backbones import Backbone, BackboneConfig, load_backbone
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.freezing import Frozen, SplitModel, freeze_through
from tunekit.spec.settings import Part
from tunekit.tasks.classification.model import Classifier, build_cnn, build_head
from tunekit.tasks.classification.settings import ClassificationParams, Cnn, MlpHead
from tunekit.tasks.classification.sources import Source, StoredSource
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything


@dataclass(frozen=True)
class Assembly:
    model: Classifier
    config: dict[str, Any]
    """What `load_classifier` needs."""
    weights_digest: str | None = None
    """Of a timm backbone. One's own model has none, since its code can change too."""


def assemble(params: ClassificationParams, source: Source, parts: Parts, seed: int) -> Assembly:
    classes, weights = source.classes, None
    config: dict[str, Any] = {"image_size": params.image_size, "classes": classes}
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    seed_everything(seed)
    if isinstance(params.model, Part):
        network = parts.build(params.model, num_classes=len(classes), image_size=params.image_size)
        config["model"] = params.model.model_dump()
    elif isinstance(params.model, Cnn):
        network, width = build_cnn(params.model.channels, params.image_size)
        network.to(memory_format=torch.channels_last)
        config |= {"cnn": params.model.channels, "width": width}
    else:
        backbone = load_backbone(BackboneConfig.of(params), seed)
        seed_everything(seed)
        network = backbone.copy()
        mean, std, weights = backbone.mean, backbone.std, backbone.weights_digest
        config |= {"backbone": backbone.arguments, "width": backbone.width}
    head: nn.Module = nn.Identity()
    if not isinstance(params.model, Part):
        hidden = [params.head.width] * params.head.depth if isinstance(params.head, MlpHead) else []
        head = build_head(config["width"], hidden, len(classes), params.dropout)
        config["hidden"] = hidden
    scaling = (mean, std) if isinstance(source, StoredSource) else (None, None)
    config["mean"], config["std"] = scaling
    return Assembly(Classifier(network, head, classes, *scaling), config, weights)


def freeze(model: Classifier, cut: str, inputs: Callable[[], Any]) -> Frozen:
    """`inputs` gives a batch, and is called only for a cut inside the backbone."""
    if cut == "none":
        return Frozen([])
    if cut == "all":
        return Frozen(
            [model.backbone.requires_grad_(False)], SplitModel(model.features, model.head)
        )
    probe = map_tensors(lambda tensor: tensor[:1], inputs())
    if model.mean is not None:  # A blank image would hide what bypasses the cut.
        probe = torch.rand_like(probe, dtype=torch.float32) * 255
    return freeze_through(model, cut, probe, within=model.backbone)


def freezing_problems(recipe: BackboneConfig, cuts: list[str], backbone: Backbone) -> Problems:
    assert recipe.image_size is not None
    probe = torch.rand(1, 3, recipe.image_size, recipe.image_size)
    return freeze_problems(
        recipe.backbone, cuts, lambda c: freeze_through(backbone.copy(), c, probe)
    )
