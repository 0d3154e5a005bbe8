"""Decides which of a job's epochs get a checkpoint.

A large state can take as long to save as a short epoch takes to train. Such epochs wait in the
job's process, with a copy of the best one's state, and are reported together once that is saved.
So the ledger never has a best epoch whose weights are only in memory.
"""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.contract import Checkpoint
from tunekit.engine.checkpoints import save_checkpoint
from tunekit.engine.job_config import JobConfig
from tunekit.engine.process import time_limit_paused
from tunekit.ledger.events import EpochFinished

if TYPE_CHECKING:
    from torch import Tensor

LARGE_BYTES = 8 * 10**6
"""A smaller checkpoint is saved whenever it is due, however short the epochs are."""
_MAX_COPIED_BYTES = 2 * 10**9
"""A larger checkpoint is saved whenever it is due, since a copy might not fit in memory."""
MAX_UNSAVED_SECONDS = 10.0
"""Finished epochs wait for a checkpoint only while they add up to less than this."""
_TRAINING_PER_SAVE = 20
"""They also wait only until they have taken so many times as long as the last save did."""


class Checkpointer:
    """Saves the checkpoints of one job."""

    def __init__(self, trial: int, config: JobConfig) -> None:
        self._trial = trial
        self._config = config
        self._waiting: list[EpochFinished] = []
        """The epochs that the driver has yet to hear of."""
        self._best: tuple[int, Checkpoint] | None = None
        """The trial's best epoch and a copy of its state, if that has yet to be saved."""
        self._buffers: list[Tensor] = []
        self._saving_began: float | None = None
        self._save_seconds = 0.0
        self._is_worth_copying = False
        """Whether a copy in memory may stand in for a state like the one that was saved last."""

    def save(self, state: Callable[[], Checkpoint], epoch: int, force: bool) -> int:
        """Save a checkpoint now if one is due or forced, and return its bytes, or else 0."""
        if self._config.context.rank or not (force or self._is_due(epoch)):
            return 0
        self._saving_began = self._saving_began or time.perf_counter()
        file = self._config.folder.checkpoint(self._trial, epoch)
        checkpoint = state()
        save_checkpoint(checkpoint, file)
        size = file.stat().st_size
        is_in_memory = not isinstance(checkpoint, str | Path)
        self._is_worth_copying = is_in_memory and LARGE_BYTES <= size <= _MAX_COPIED_BYTES
        return size

    def add(
        self, event: EpochFinished, state: Callable[[], Checkpoint], is_best: bool, is_last: bool
    ) -> bool:
        """Take an epoch of a class, and return whether it is time to `take` and report it."""
        began = time.perf_counter()
        needs_saving = is_best or is_last or bool(self._waiting) or self._is_due(event.epoch)
        waits = needs_saving and not is_last and self._may_wait(event)
        size = 0 if waits else self.save(state, event.epoch, force=needs_saving)
        best_state = state() if waits and is_best else None
        with time_limit_paused():
            # A copy that fails halfway has spoiled the former one, and then those epochs are lost.
            waiting, self._waiting = self._waiting, []
            if is_best:
                self._best = (event.epoch, self._copy(best_state)) if waits else None
            seconds = round(event.seconds + time.perf_counter() - began, 4)
            self._waiting = [*waiting, replace(event, seconds=seconds, checkpoint_bytes=size)]
        return not waits

    def take(self) -> list[EpochFinished]:
        """Return the epochs that have yet to be reported, once the best of them is saved."""
        waiting, self._waiting = self._waiting, []
        if not (waiting and self._best):
            return waiting
        (epoch, state), self._best = self._best, None
        size = self.save(lambda: state, epoch, force=True)
        return [replace(e, checkpoint_bytes=size) if e.epoch == epoch else e for e in waiting]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Count the block as part of the latest save, since a report sends checkpoints away."""
        yield
        if self._saving_began:
            self._save_seconds = time.perf_counter() - self._saving_began
            self._saving_began = None

    def _is_due(self, epoch: int) -> bool:
        return epoch % self._config.checkpoint_every == 0 or self._is_node_leaving()

    def _is_node_leaving(self) -> bool:
        return self._config.notice_file is not None and self._config.notice_file.exists()

    def _may_wait(self, event: EpochFinished) -> bool:
        has_peers = self._config.context.world_size > 1  # Ranks have to report in step.
        if not self._is_worth_copying or has_peers or self._is_node_leaving():
            return False
        unsaved = event.seconds + sum(each.seconds for each in self._waiting)
        return unsaved < min(MAX_UNSAVED_SECONDS, _TRAINING_PER_SAVE * self._save_seconds)

    def _copy(self, state: Any) -> Checkpoint:
        """Copy `state` to the CPU, into the last copy's tensors: new memory is far slower."""
        import torch

        tensors = list(_tensors_in(state))
        if list(map(_kind_of, tensors)) != list(map(_kind_of, self._buffers)):
            self._buffers = list(map(_buffer_for, tensors))
        pairs = zip(tensors, self._buffers, strict=True)
        with torch.no_grad():
            copies = {id(tensor): buffer.copy_(tensor) for tensor, buffer in pairs}
        return copy.deepcopy(state, copies)


def _kind_of(tensor: "Tensor") -> object:
    return type(tensor), tensor.shape, tensor.dtype, tensor.layout, tensor.requires_grad


def _buffer_for(tensor: "Tensor") -> "Tensor":
    """Return an empty tensor on the CPU that is loaded from a checkpoint as `tensor` would be."""
    import torch

    buffer = torch.empty_like(tensor, device="cpu")
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(buffer, tensor.requires_grad)
    return buffer.requires_grad_(tensor.requires_grad)


def _tensors_in(value: Any) -> Iterator["Tensor"]:
    import torch

    if isinstance(value, torch.Tensor) and not value.is_meta:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(member)
