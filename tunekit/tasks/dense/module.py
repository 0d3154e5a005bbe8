"""What the modules of detection and segmentation share: whole images, on a trunk of any size."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from tunekit.models.backbones import Backbone, BackboneConfig
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.freezing import freeze_through
from tunekit.spec.model import Spec
from tunekit.tasks.base.module import BaseModule, D, M, problems_of_backbones
from tunekit.tasks.dense.batches import DenseLoader
from tunekit.tasks.dense.model import Trunk
from tunekit.tasks.dense.settings import DenseParams

PROBE = (1, 3, 64, 96)
"""The shape of a batch of one image, on which a trunk is tried out."""

_STRIDES = (4, 8, 16, 32)

P = TypeVar("P", bound=DenseParams)


class DenseModule(BaseModule[P, D, M]):
    """A module whose batches are whole images, with the views that their labels have to follow."""

    @property
    @abstractmethod
    def fill(self) -> Sequence[float]:
        """The value of each channel of the input where no image covers it."""

    @cached_property
    def loader(self) -> DenseLoader:
        """The source of the module's images."""
        fill = torch.tensor(self.fill, device=self.device)
        return DenseLoader(cast(Any, self.dataset).store, self.params, fill)

    def first_image(self) -> Tensor:
        """Return a batch of one training image, without augmentation."""
        return next(self.loader.whole(self.rows[:1], pixels=1)).images


def trunk_problems(spec: Spec) -> Problems:
    """Yield why a backbone of the space gives no feature maps, or cannot be frozen as asked."""
    try_out = partial(_problems_of_trunk, spec.space.extremes("freeze"))
    return problems_of_backbones(spec, try_out, any_size=True)


def _problems_of_trunk(cuts: Iterable[str], config: BackboneConfig, backbone: Backbone) -> Problems:
    def freeze(cut: str) -> None:
        trunk = Trunk(backbone.copy(), _STRIDES)
        freeze_through(trunk, cut, torch.rand(PROBE), within=trunk.network)

    name = config.backbone
    try:
        with torch.no_grad():
            Trunk(backbone.network, _STRIDES)(torch.zeros(PROBE))
    except Exception as error:  # Each architecture objects in its own way.
        yield "backbone", f"{name} gives no feature maps for images of any size: {error}"
    else:
        yield from freeze_problems(name, cuts, freeze)


def stack_transformed(images: list[Tensor]) -> Tensor:
    """Return what the user's own transform gave, as a batch."""
    if len(sizes := {tuple(image.shape) for image in images}) > 1:
        raise ValueError(f"the transform should give images of one size, not {sorted(sizes)[:2]}")
    return torch.stack(images)
