"""A trial's model with all that the loop and the export need to know of it."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from tunekit.models.freezing import freeze_through

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Assembly(Generic[M]):
    model: M
    config: dict[str, Any]
    """What the task's `model` module needs to build it again."""
    trunk: nn.Module | None
    """None where the network has no part that starts from trained weights."""
    network: nn.Module
    """Where `freeze` looks for its module if there is no trunk."""
    fixed: list[nn.Module] = field(default_factory=list)
    """What stays frozen whatever `freeze` says."""

    def freeze(self, cut: str, probe: Tensor) -> list[nn.Module]:
        """The modules that stay in eval mode. `probe` is a batch of one input."""
        within = self.network if self.trunk is None else self.trunk
        frozen = []
        if cut == "all":
            frozen = [within]
        elif cut != "none":
            frozen = freeze_through(self.model, cut, probe, within).modules
        return [module.requires_grad_(False) for module in [*frozen, *self.fixed]]
