"""Find what would make every trial on a trunk fail, before any starts."""

from collections.abc import Iterable
from functools import partial

import torch

from tunekit.models.backbones import Backbone
from tunekit.models.checks import Problems, backbone_configs, backbone_problems, freeze_problems
from tunekit.models.freezing import freeze_through
from tunekit.spec.model import Spec
from tunekit.tasks.dense.model import Trunk

PROBE = (1, 3, 64, 96)

_STRIDES = (4, 8, 16, 32)


def check_trunks(spec: Spec) -> None:
    for recipe in backbone_configs(spec.space, any_size=True):
        use = partial(_trunk_problems, recipe.backbone, spec.space.extremes("freeze"))
        for key, message in backbone_problems(recipe, spec.search.seed, use):
            spec.document.complain(("space", key), message)


def _trunk_problems(name: str, cuts: Iterable[str], backbone: Backbone) -> Problems:
    def freeze(cut: str) -> None:
        trunk = Trunk(backbone.copy(), _STRIDES)
        freeze_through(trunk, cut, torch.rand(PROBE), within=trunk.network)

    try:
        with torch.no_grad():
            Trunk(backbone.network, _STRIDES)(torch.zeros(PROBE))
    except Exception as error:  # Each architecture objects in its own way.
        yield "backbone", f"{name} gives no feature maps for images of any size: {error}"
    else:
        yield from freeze_problems(name, cuts, freeze)
