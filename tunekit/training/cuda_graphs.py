"""Replays a step's forward and backward pass as a CUDA graph.

A fast GPU runs the hundreds of kernels of a small network sooner than Python can launch them. A
graph records the launches once, and repeats them all in one call.
"""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from timm.models import ConvNeXt, EfficientNet, MobileNetV3, ResNet, VisionTransformer
from torch import Tensor, nn

from tunekit.data.nested import map_tensors

logger = logging.getLogger(__name__)

Backward = Callable[[Any], dict[str, Tensor]]
"""A function that sets the gradients for a batch, and returns its losses as scalars."""

_REHEARSAL, _RECORDING = 2, 3
"""In a run of batches of one form, the second is tried out, and the third is recorded."""
_MOST_MEMORY = 1 / 3
"""A graph keeps its memory to itself, so a step may take only this share of the trial's."""
_WITHOUT_CACHES = (ConvNeXt, EfficientNet, MobileNetV3, ResNet, VisionTransformer)


def suits_graphs(trunk: nn.Module | None) -> bool:
    """Whether `trunk` is no timm network, or one of a kind that is known to replay rightly.

    Some, such as LeViT, cache tensors and free them later, while a graph would go on reading them.
    """
    return not hasattr(trunk, "pretrained_cfg") or type(trunk) in _WITHOUT_CACHES


class StepReplayer:
    """Keeps a graph for the first form of batch that keeps recurring.

    A form is the shapes and types of a batch's tensors, with its other values.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights = weights
        self._form: Any = None
        self._repeats = 0
        self._can_record = True
        self._graph: _Graph | None = None

    def run(self, backward: Backward, batch: Any) -> dict[str, Tensor]:
        """Call `backward`, or replay it. The gradients of the weights have to be None.

        `backward` has to launch the same kernels for all batches of one form.
        """
        form = map_tensors(lambda tensor: (tensor.shape, tensor.dtype), batch)
        if self._can_record:
            self._repeats = self._repeats + 1 if form == self._form else 1
            self._form = form
            if self._repeats == _REHEARSAL:
                return self._rehearse(backward, batch)
            if self._repeats == _RECORDING:
                self._graph = _Graph(backward, batch, self._weights)
                self._can_record = False
        if self._graph and form == self._form:
            return self._graph.replay(batch)
        return backward(batch)

    def _rehearse(self, backward: Backward, batch: Any) -> dict[str, Tensor]:
        """Take a step on the stream that will record, and find out whether that is possible.

        A step that waits for the GPU may go on to decide by what it has read, as no graph can.
        """
        allowed = torch.cuda.get_per_process_memory_fraction() * torch.cuda.mem_get_info()[1]
        if torch.cuda.max_memory_allocated() > _MOST_MEMORY * allowed:
            logger.info("Steps are not replayed, since a graph would take too much memory")
            self._can_record = False
            return backward(batch)
        gc.collect()  # An earlier graph that ended later would free what cuBLAS has given this one.
        torch.cuda.empty_cache()  # One stream cannot use the memory that another has cached.
        stream = _recording_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), noting_waits() as waits:
            losses = backward(batch)
        torch.cuda.current_stream().wait_stream(stream)
        if waits:
            place = f"{waits[0].filename}:{waits[0].lineno}"
            logger.info("Steps are not replayed, since they wait for the GPU at %s", place)
            self._can_record = False
        return losses


class _Graph:
    """A recorded call of `backward`, with the tensors that it reads and writes."""

    def __init__(self, backward: Backward, batch: Any, weights: Sequence[Tensor]) -> None:
        own_batch = map_tensors(torch.clone, batch)
        self._inputs = _tensors_in(own_batch)
        self._graph = torch.cuda.CUDAGraph()
        stream = _recording_stream()
        try:
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                losses = backward(own_batch)
                self._losses = torch.stack([loss.float() for loss in losses.values()])
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            message = "a step cannot be recorded as a CUDA graph; set training.cuda_graphs=false"
            raise RuntimeError(f"{message} ({error})") from error
        self._names = list(losses)
        self._gradients = [(weight, weight.grad) for weight in weights]

    def replay(self, batch: Any) -> dict[str, Tensor]:
        for own, given in zip(self._inputs, _tensors_in(batch), strict=True):
            own.copy_(given)
        self._graph.replay()
        for weight, gradient in self._gradients:
            weight.grad = gradient
        return dict(zip(self._names, self._losses.clone(), strict=True))


@contextmanager
def noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Give a list that afterwards has an entry for each time that the block waited for the GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)


@cache
def _recording_stream() -> torch.cuda.Stream:
    """Return one stream for the whole process, since cuBLAS keeps memory for each that it meets."""
    return torch.cuda.Stream()


def _tensors_in(batch: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, batch)
    return tensors
