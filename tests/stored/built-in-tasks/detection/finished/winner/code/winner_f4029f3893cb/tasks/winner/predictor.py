"""A winner's folder, ready to answer. With each task's `inference`, it travels with the weights."""

import io
import json
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from winner_f4029f3893cb.data.arrays import unpack
from winner_f4029f3893cb.data.decoding import Source
from winner_f4029f3893cb.training.precision import has_native_bfloat16

OWN_CODE = "code/own"

M = TypeVar("M", bound=nn.Module)
A = TypeVar("A")


class Item(NamedTuple):
    """One input, as the model takes it."""

    inputs: Any
    kind: Hashable
    """Equal for items that can share a batch."""
    original: Any = None
    """What an answer is fitted to: an image's own height and width, or a video's times."""


class BasePredictor(ABC, Generic[M, A]):
    """It prepares inputs and computes as the search's evaluation did."""

    def __init__(self, folder: Path, precision: str | None = None, device: str | None = None):
        """A precision that the device only emulates gives way to float32."""
        self.folder, self.config = folder, read_config(folder)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        dtype = getattr(torch, precision or self.config["precision"])
        native = {
            torch.bfloat16: has_native_bfloat16(self.device),
            torch.float16: self.device.type == "cuda",
        }
        self._reduced = dtype if native.get(dtype) else None
        with torch.random.fork_rng([]):
            self.model = self._load().to(self.device)

    @abstractmethod
    def _load(self) -> M: ...

    @abstractmethod
    def read(self, *sources: Source) -> Item:
        """From a file for each column of the signature. Threads may call it at once."""

    @abstractmethod
    def forward(self, items: Sequence[Item]) -> Sequence[A]:
        """For one batch, within `computing`."""

    @abstractmethod
    def row(self, answer: A) -> dict[str, Any]:
        """The answer under the signature's columns."""

    def batch_size(self, item: Item) -> int:
        return self.config["batch_size"]

    def predict(self, items: Sequence[Item]) -> list[A]:
        return self.map(self.forward, items)

    def map(
        self, forward: Callable[[Sequence[Item]], Sequence[Any]], items: Sequence[Item]
    ) -> list[Any]:
        """What `forward` gives for each item, in their order."""
        found: dict[int, Any] = {}
        with self.computing():
            for places in self.batches(items):
                found.update(zip(places, forward([items[n] for n in places]), strict=True))
        return [found[place] for place in range(len(items))]

    def batches(self, items: Sequence[Item]) -> Iterator[list[int]]:
        """Places in `items`. Nothing is padded, so no answer depends on its neighbours."""
        alike = defaultdict(list)
        for place, item in enumerate(items):
            alike[item.kind].append(place)
        for places in alike.values():
            size = self.batch_size(items[places[0]])
            yield from (places[start : start + size] for start in range(0, len(places), size))

    @contextmanager
    def computing(self) -> Iterator[None]:
        reduced = self._reduced
        with torch.no_grad(), torch.autocast(self.device.type, reduced, reduced is not None):
            yield

    def stacked(self, items: Sequence[Item]) -> Tensor:
        """From inputs whose channels come last, to a float batch whose channels come second."""
        return torch.stack([item.inputs for item in items]).to(self.device).movedim(-1, 1).float()

    def own_network(self, **offered: Any) -> Any:
        return own_network(self.folder, self.config, **offered)


def own_network(folder: Path, config: dict[str, Any], **offered: Any) -> Any:
    """None unless the winner is a model of one's own."""
    arguments = dict(config.get("model", {}))
    if ":" not in (name := arguments.pop("name", "")):
        return None
    with own_code(folder, name) as factory:
        wanted = {k: v for k, v in offered.items() if k in signature(factory).parameters}
        return factory(**wanted | arguments)


def read_config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "model.json").read_text(encoding="utf-8"))


def load_predictor(folder: str | Path, **options: str | None) -> BasePredictor[Any, Any]:
    """The `Predictor` of the task that a `winner` folder is of."""
    task = read_config(Path(folder))["task"]
    return import_module(f"..{task}.inference", __package__).Predictor(Path(folder), **options)


@contextmanager
def own_code(folder: Path, reference: str) -> Iterator[Any]:
    """The object, from the winner's copy of its code, whatever else has the modules' names."""
    module, _, name = reference.rpartition(":")
    home = (folder / OWN_CODE).resolve()
    copied = {entry.stem for entry in home.glob("*")}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in copied}
    sys.path.insert(0, str(home))
    try:
        yield getattr(import_module(Path(module).stem if module.endswith(".py") else module), name)
    finally:
        sys.modules.update(hidden)
        sys.path.remove(str(home))
        sys.path.append(str(home))  # For what it imports only once it runs.


def resized(pixels: np.ndarray, shape: Sequence[int]) -> Tensor:
    """Bytes of (height, width, 3), from those of 1 or 3 channels."""
    image = torch.tensor(pixels)
    if list(image.shape[:2]) != list(shape):
        batch = image[None].movedim(-1, 1)
        batch = functional.interpolate(batch, shape, mode="bilinear", antialias=True)
        image = batch[0].movedim(0, -1)
    return image.expand(-1, -1, 3)


def load_arrays(source: Source) -> Any:
    """The array of a `.npy` file, or those of a `.npz` file by name. It never runs code."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if isinstance(loaded := np.load(file, allow_pickle=False), np.ndarray):
        return loaded
    with loaded as archive:
        return unpack(archive, archive.files)


def array_file(arrays: np.ndarray | Mapping[str, Any]) -> bytes:
    """The reverse of `load_arrays`."""
    file = io.BytesIO()
    np.savez(file, **arrays) if isinstance(arrays, Mapping) else np.save(file, arrays)
    return file.getvalue()
