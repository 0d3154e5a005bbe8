"""Monte Carlo dropout on any model, which stays in eval mode while hooks apply the masks.

A pass has the same masks for every item, so no result depends on how items or passes are batched.
What comes before the first dropout runs once: that dropout multiplies the batch by a group of
passes, and for each further group the earlier modules repeat what they gave.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunekit.data.nested import map_tensors
from tunekit.data.splits import Rows
from tunekit.models.freezing import fixed_outputs
from tunekit.models.introspection import CHANNEL_DROPOUTS, hooked

MEMORY = {"cpu": 2**26, "mps": 2**28, "cuda": 2**32}
"""The bytes that the activations of a group of passes may take."""

_PROBED_PASSES = range(2)
_LEAST_BATCH = 16


def entropy(probabilities: Tensor, axis: int) -> Tensor:
    """Return the entropy in nats along `axis`."""
    return -(probabilities * probabilities.clamp(min=1e-30).log()).sum(axis)


class Forward(NamedTuple):
    """One batch that is ready to be run, any number of times."""

    rows: Rows
    run: Callable[[], Tensor]
    """A function that returns the model's logits for these rows, as (items, classes, ...)."""


class MCDropout:
    """Runs `number` passes of a model, with dropout masks that follow from `seed`.

    `probe`, a batch of two items, shows which short cuts the model allows. The attribute `differ`
    says whether dropout changes the output at all.
    """

    def __init__(
        self,
        model: nn.Module,
        dropouts: Sequence[nn.Module],
        number: int,
        seed: int,
        probe: Forward,
    ) -> None:
        self._dropouts, self._number, self._seed = dropouts, number, seed
        self._masks: dict[int, Tensor] = {}
        self._draw = self._opposites
        self._prefix: list[nn.Module] = []
        self._most_at_once = 1
        prefix, self._bytes = _trace(model, dropouts, probe)
        plain = torch.cat(list(self._groups(probe, _PROBED_PASSES)))
        self._memory = MEMORY[plain.device.type]
        self.differ = not torch.equal(plain[0], plain[1])
        self._prefix = prefix
        if not self._reproduces(plain, probe):
            self._prefix = []
        self._most_at_once = number
        if not self._reproduces(plain, probe):  # Something bypasses the first dropout.
            self._most_at_once = 1
        self._masks, self._draw = {}, self._at_random

    @property
    def batch_size(self) -> int:
        """The most items of which all passes can be stacked, unless that is too few to be quick."""
        return max(_LEAST_BATCH, self._memory // (self._bytes * self._most_at_once))

    def probabilities(self, forward: Forward) -> Iterator[Tensor]:
        """Yield (passes, items, classes, ...), in groups of as many passes as memory allows."""
        fitting = max(1, self._memory // (self._bytes * len(forward.rows)))
        for logits in self._groups(forward, range(self._number), fitting):
            yield logits.softmax(2, dtype=torch.float32)

    def _groups(self, forward: Forward, passes: range, most: int = 2) -> Iterator[Tensor]:
        given: dict[nn.Module, Any] = {}

        def keep(module: nn.Module, inputs: Any, output: Any) -> None:
            given[module] = map_tensors(Tensor.clone, output)

        while passes:
            group = passes[: min(most, self._most_at_once)]
            to_keep = self._prefix if len(group) < len(passes) and not given else []
            try:
                with fixed_outputs(map_tensors(Tensor.clone, given)), hooked(to_keep, keep):
                    logits = self._run(forward, group)
            except torch.OutOfMemoryError:
                if len(group) == 1:
                    raise
                self._most_at_once = len(group) // 2
                given.clear()
                continue
            yield logits
            passes = passes[len(group) :]

    def _run(self, forward: Forward, group: range) -> Tensor:
        calls = count()

        def drop(dropout: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            call = next(calls)
            if isinstance(dropout, nn.Dropout):  # Flattening would otherwise copy every pass.
                output = output.contiguous()
            by_pass = output.unflatten(0, (len(group) if call else 1, -1))
            masks = self._masks_of(call, dropout, output)[group.start : group.stop]
            return (by_pass * masks).flatten(0, 1)

        with hooked(self._dropouts, drop):
            return forward.run().unflatten(0, (len(group), len(forward.rows)))

    def _masks_of(self, call: int, dropout: Any, values: Tensor) -> Tensor:
        """Return the masks of the `call`th dropout that runs, as (passes, 1, ...)."""
        shape = [1, *values.shape[1:]]
        if isinstance(dropout, CHANNEL_DROPOUTS):
            shape[2:] = [1] * len(shape[2:])
        if call not in self._masks or list(self._masks[call].shape[1:]) != shape:
            kept = self._draw(np.random.default_rng([self._seed, call]), shape, dropout.p)
            self._masks[call] = torch.from_numpy(kept).to(values) / (1 - dropout.p)
        return self._masks[call]

    def _at_random(self, rng: np.random.Generator, shape: list[int], rate: float) -> np.ndarray:
        return rng.random([self._number, *shape], np.float32) >= rate

    def _opposites(self, rng: np.random.Generator, shape: list[int], rate: float) -> np.ndarray:
        """Return the probe's two masks. Two random ones of a narrow layer are often the same."""
        kept = rng.random(shape) < 0.5
        return np.stack([kept, ~kept])

    def _reproduces(self, plain: Tensor, probe: Forward) -> bool:
        """Whether the short cuts that are switched on give the `plain` logits.

        Rounding depends on the batch, so it only has to be small beside what dropout does.
        """
        with suppress(Exception):  # The plain way has run, so the short cut is to blame.
            found = torch.cat(list(self._groups(probe, _PROBED_PASSES)))
            return bool((found - plain).abs().max() <= 0.1 * (plain[0] - plain[1]).abs().max())
        return False


def _trace(
    model: nn.Module, dropouts: Sequence[nn.Module], probe: Forward
) -> tuple[list[nn.Module], int]:
    """Return the outermost modules that end before any dropout, and the bytes of an item's pass."""
    ended: list[tuple[nn.Module, int]] = []

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        sizes: list[int] = []
        map_tensors(lambda tensor: sizes.append(tensor.nbytes), output)
        ended.append((module, sum(sizes)))

    with hooked(model.modules(), note):
        logits = probe.run()
    runs = Counter(module for module, _ in ended)
    first = next(place for place, (module, _) in enumerate(ended) if module in dropouts)
    before = [module for module, _ in ended[:first] if runs[module] == 1]
    nested = {inner for module in before for inner in module.modules() if inner is not module}
    after = sum(size for _, size in ended[first:]) + logits.nbytes
    return [module for module in before if module not in nested], after // len(probe.rows)
