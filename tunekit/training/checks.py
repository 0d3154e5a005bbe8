"""Find what would make every trial on a backbone fail, before any starts."""

from collections.abc import Iterable, Iterator

import timm
import torch

from tunekit.spec.document import did_you_mean
from tunekit.training.backbones import Backbone, MissingWeights, load_backbone
from tunekit.training.freezing import CannotFreeze, freeze_through


def backbone_problems(
    name: str, pretrained: bool, image_size: int, cuts: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Each setting that is wrong, with a message. Pretrained weights are downloaded on the way."""
    architecture, _, tag = name.partition(".")
    if ":" not in name and not timm.is_model(name):
        hint = did_you_mean(architecture, timm.list_models())
        yield "backbone", f"timm has no model '{name}'{hint}"
    elif ":" not in name and tag and name not in (tagged := _tagged(architecture)):
        yield "backbone", f"timm has no weights '{name}'{did_you_mean(name, tagged)}"
    else:
        try:
            backbone = load_backbone(name, pretrained, image_size, 0)
        except MissingWeights as error:
            yield "backbone", str(error)
        except Exception as error:  # Each architecture objects to a size in its own way.
            yield "image_size", f"{name} cannot run on images of {image_size} pixels: {error}"
        else:
            for cut in cuts:
                if problem := _cut_problem(backbone, cut, image_size):
                    yield "freeze", f"{name} cannot be frozen up to '{cut}': {problem}"


def _tagged(architecture: str) -> list[str]:
    return timm.list_models(f"{architecture}.*", include_tags=True)


def _cut_problem(backbone: Backbone, cut: str, image_size: int) -> str | None:
    if cut in ("all", "none"):
        return None
    modules = [name for name, _ in backbone.network.named_modules() if name]
    if cut not in modules:
        outermost = [name for name in modules if "." not in name]
        near = did_you_mean(cut, ["all", "none", *modules])
        return "it has no such module" + (near or did_you_mean(cut, ["all", "none", *outermost]))
    try:
        freeze_through(backbone.copy(), cut, torch.rand(1, 3, image_size, image_size))
    except CannotFreeze as error:
        return str(error)
    return None
