"""Find the dropout and the head of any model, by watching it run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

CHANNEL_DROPOUTS = nn.Dropout1d, nn.Dropout2d, nn.Dropout3d

Hook = Callable[[Any, tuple[Any, ...], Any], Any]


class UnsupportedModel(ValueError):
    """The model cannot be scored in the way that was asked for."""


@dataclass(frozen=True)
class ModelLayers:
    """The layers of a model that uncertainty and active learning work with."""

    dropouts: list[nn.Module]
    """The dropout layers that run, at a rate above 0 and outside what is frozen."""
    last_layer: nn.Module
    """The last linear or convolutional layer. Its input counts as an item's features."""
    head: nn.Module
    """The module called `head` around the last layer, or else that layer."""


def ensure_dropout(
    model: nn.Module, frozen: Sequence[nn.Module], rate: float | None, run: Callable[[], object]
) -> ModelLayers:
    """Set the model's dropout to `rate`, adding one before its last layer if it has none.

    Without a `rate`, the layers keep their own. `run` runs the model once, to show which layers it
    uses.
    """
    held = set(nn.ModuleList(frozen).modules())
    ran: list[nn.Module] = []
    with torch.no_grad(), hooked(model.modules(), lambda module, *_: ran.append(module)):
        run()
    free = [module for module in ran if module not in held]
    layers = [module for module in free if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d)]
    if not layers:
        raise UnsupportedModel(
            "the model trains no nn.Linear or nn.Conv2d, so it has no known head"
        )
    last = layers[-1]
    dropouts = [m for m in free if isinstance(m, (nn.Dropout, *CHANNEL_DROPOUTS)) and m.p]
    if rate and not dropouts:
        dropouts = [_add_dropout(last)]
    if rate is not None:
        for dropout in dropouts:
            dropout.p = rate
    heads = (m for name, m in model.named_modules() if name.rpartition(".")[2] == "head")
    head = next((module for module in heads if last in module.modules()), last)
    return ModelLayers([dropout for dropout in dict.fromkeys(dropouts) if dropout.p], last, head)


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Hook) -> Iterator[None]:
    """Within the block, pass each module's output through `hook`.

    Compilation is off meanwhile, since compiled code would skip the hook.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in modules:
            stack.enter_context(module.register_forward_hook(hook))
        yield


def _add_dropout(layer: nn.Module) -> Any:
    """Put a dropout before `layer`.

    As a child of the layer it follows the model's mode, and no weight changes its name.
    """

    def drop(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return dropout(inputs[0]), *inputs[1:]

    by_channel = nn.Dropout3d if isinstance(layer, nn.Conv3d) else nn.Dropout2d
    dropout = nn.Dropout() if isinstance(layer, nn.Linear) else by_channel()
    layer.add_module("dropout", dropout.train(layer.training))
    layer.register_forward_pre_hook(drop)
    return dropout
