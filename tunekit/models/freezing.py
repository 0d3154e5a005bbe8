"""Freeze a model up to any of its modules, and run the two sides of that cut apart."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tunekit.spec.document import did_you_mean

_SHARE = re.compile(r"([1-9]\d?|100)%")


class CannotFreeze(ValueError):
    """A model has no module of the given name, or never runs it."""


@dataclass(frozen=True)
class SplitModel:
    """Two functions that make up a model: `rest(front(x))` equals `model(x)`."""

    front: Callable[[Tensor], Tensor]
    rest: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Frozen:
    """The frozen part of a model."""

    modules: list[nn.Module]
    """The outermost frozen modules. They stay in eval mode, batch-norm statistics included."""
    halves: SplitModel | None = None
    """The model split at the cut, or None if something bypasses that, as in a residual block."""


def freeze_through(
    model: nn.Module, name: str, probe: Any, within: nn.Module | None = None
) -> Frozen:
    """Freeze all that runs up to the end of the module that `within`, or `model`, calls `name`.

    `probe` is a batch of one input.
    """
    within = model if within is None else within
    inside = set(find_module(within, name).modules())
    model.eval()
    outputs = _run_recording(model, probe)
    cut = next((module for module in reversed(outputs) if module in inside), None)
    if cut is None:
        raise CannotFreeze("the model never runs it")
    finished = list(outputs)[: list(outputs).index(cut) + 1]
    nested = {inner for module in finished for inner in module.modules() if inner is not module}
    modules = [module for module in finished if module not in nested]
    output = outputs[cut]
    if isinstance(output, Tensor) and output.requires_grad:
        # This finds weights that belong to no earlier module, such as position embeddings.
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(output.sum(), weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is None)
    for module in modules:
        module.requires_grad_(False)

    with torch.no_grad():
        constants = {
            m: output for m, output in _run_recording(model, probe).items() if m in modules
        }
    halves = SplitModel(partial(_front, model, cut), partial(_rest, model, cut, probe, constants))
    return Frozen(modules, halves if _splits_cleanly(model, halves, probe) else None)


def find_module(model: nn.Module, name: str) -> nn.Module:
    """Return the module of `model` called `name`, or raise `CannotFreeze` with a suggestion.

    A name such as `67%` stands for the last block within that share of all blocks.
    """
    if share := _SHARE.fullmatch(name):
        if not (blocks := blocks_of(model)):
            raise CannotFreeze("it has no numbered blocks, so name one of its modules")
        return blocks[max(1, round(len(blocks) * int(share[1]) / 100)) - 1]
    names = [known for known, _ in model.named_modules() if known]
    if name not in names:
        outermost = [known for known in names if "." not in known]
        hints = (did_you_mean(name, ["all", "none", *known]) for known in (names, outermost))
        raise CannotFreeze(f"it has no module '{name}'{next(filter(None, hints), '')}")
    return model.get_submodule(name)


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """Return the innermost numbered modules that have layers, such as `layer3.1` or `blocks.7`."""
    numbered = {
        name: module
        for name, module in model.named_modules()
        if name[-1:].isdigit() and sum(_has_weights(each) for each in module.children()) > 1
    }
    return [
        module
        for name, module in numbered.items()
        if not any(other.startswith(f"{name}.") for other in numbered)
    ]


def blocks_above(model: nn.Module) -> dict[nn.Parameter, int]:
    """Return for each weight the number of blocks that come after it."""
    blocks = blocks_of(model)
    places = {w: place for place, block in enumerate(blocks, 1) for w in block.parameters()}
    found, place = {}, 0
    for weight in model.parameters():
        place = places.get(weight, place)
        found[weight] = len(blocks) - place
    return found


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


class _ReachedCut(Exception):
    pass


def _front(model: nn.Module, cut: nn.Module, inputs: Tensor) -> Tensor:
    def leave(module: nn.Module, arguments: Any, output: Tensor) -> None:
        raise _ReachedCut(output)

    with cut.register_forward_hook(leave):
        try:
            return model(inputs)
        except _ReachedCut as reached:
            return reached.args[0]


def _rest(
    model: nn.Module,
    cut: nn.Module,
    probe: Tensor,
    constants: Mapping[nn.Module, Any],
    features: Tensor,
) -> Tensor:
    """Run the model's own `forward`, in which the frozen modules return without computing.

    Those before the cut repeat what they gave for the probe, which keeps the code between them
    running at little cost. The cut then gives `features`, and what follows is real.
    """
    with fixed_outputs({**constants, cut: features}):
        return model(probe)


@contextmanager
def fixed_outputs(outputs: Mapping[nn.Module, Any]) -> Iterator[None]:
    """Within the block, have each module return its entry of `outputs` without computing."""
    before = {module: vars(module).get("forward") for module in outputs}
    for module, output in outputs.items():
        vars(module)["forward"] = lambda *_, output=output, **__: output
    try:
        yield
    finally:
        for module, forward in before.items():
            del vars(module)["forward"]
            if forward:
                vars(module)["forward"] = forward


def _run_recording(model: nn.Module, probe: Tensor) -> dict[nn.Module, Any]:
    """Run the model, and return each module's output in the order in which they first finish."""
    outputs: dict[nn.Module, Any] = {}

    def record(module: nn.Module, arguments: Any, output: Any) -> None:
        outputs.setdefault(module, output.clone() if isinstance(output, Tensor) else output)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(record))
        model(probe)
    return outputs


@torch.no_grad()
def _splits_cleanly(model: nn.Module, halves: SplitModel, probe: Tensor) -> bool:
    """Whether each output of the model depends on its input through the cut alone."""
    with suppress(Exception):  # A model that cannot run this way simply runs whole.
        inputs = torch.cat([probe.flip(-1), probe.flip(-2)])
        features = halves.front(inputs)
        whole, parts = model(inputs), halves.rest(features.clone())
        return len(features) == len(inputs) and torch.equal(whole, parts)
    return False
