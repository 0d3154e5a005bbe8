"""The base of each task's `Predictor`, which runs the model in a winner's folder.

This module is copied into that folder, so it imports only what can be copied too.
"""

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
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.data.decoding import Source, unpack
from tunekit.data.pixels import PixelFormat
from tunekit.models.precision import has_native_bfloat16

OWN_CODE = "code/own"
"""Where a winner's folder keeps its copy of the user's own code."""

M = TypeVar("M", bound=nn.Module)
A = TypeVar("A")


class Item(NamedTuple):
    """One input, as the model takes it."""

    inputs: Any
    kind: Hashable
    """A value that is equal for items that can share a batch."""
    original: Any = None
    """What an answer is fitted to: an image's own height and width, or a video's times."""


class BasePredictor(ABC, Generic[M, A]):
    """Runs the model `M` of a winner's folder, and gives an answer `A` for each input.

    It prepares inputs and computes as the search's evaluation did. `predict`, `evaluate` and the
    MLflow model all go through it.
    """

    def __init__(self, folder: Path, precision: str | None = None, device: str | None = None):
        """Load the model. A precision that the device only emulates gives way to float32."""
        self.folder, self.config = folder, read_config(folder)
        self.pixels = PixelFormat.of(self.config)
        """How an image file becomes the bytes that the model takes."""
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        dtype = getattr(torch, precision or self.config["precision"])
        native = {
            torch.bfloat16: has_native_bfloat16(self.device),
            torch.float16: self.device.type == "cuda",
        }
        self._reduced = dtype if native.get(dtype) else None
        with torch.random.fork_rng([]):
            self.model = self.load_model().to(self.device)

    @abstractmethod
    def load_model(self) -> M:
        """Return the model in `folder`, in eval mode."""

    @abstractmethod
    def read(self, *sources: Source) -> Item:
        """Return the item for one file per column of the signature. Threads may call it at once."""

    @abstractmethod
    def forward(self, items: Sequence[Item]) -> Sequence[A]:
        """Return the answers for one batch. It is called within `computing`."""

    @abstractmethod
    def row(self, answer: A) -> dict[str, Any]:
        """Return an answer under the output columns of the signature."""

    @property
    def chunk_size(self) -> int:
        """How many inputs are read at a time. Items of one kind are batched within so many."""
        return self.config["batch_size"]

    def batch_size(self, item: Item) -> int:
        """Return how many items like `item` make a batch."""
        return self.config["batch_size"]

    def predict(self, items: Sequence[Item]) -> list[A]:
        """Return the answer for each item, in their order."""
        return self.map(self.forward, items)

    def map(
        self, forward: Callable[[Sequence[Item]], Sequence[Any]], items: Sequence[Item]
    ) -> list[Any]:
        """Call `forward` on batches of `items`, and return its result for each, in their order."""
        found: dict[int, Any] = {}
        with self.computing():
            for places in self.batches(items):
                found.update(zip(places, forward([items[n] for n in places]), strict=True))
        return [found[place] for place in range(len(items))]

    def batches(self, items: Sequence[Item]) -> Iterator[list[int]]:
        """Yield the places in `items` of each batch.

        Nothing is padded, so no answer depends on its neighbours.
        """
        alike = defaultdict(list)
        for place, item in enumerate(items):
            alike[item.kind].append(place)
        for places in alike.values():
            size = self.batch_size(items[places[0]])
            yield from (places[start : start + size] for start in range(0, len(places), size))

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Turn gradients off, and the predictor's precision on."""
        reduced = self._reduced
        with torch.no_grad(), torch.autocast(self.device.type, reduced, reduced is not None):
            yield

    def stacked(self, items: Sequence[Item]) -> Tensor:
        """Return inputs whose channels come last as a float batch whose channels come second."""
        return torch.stack([item.inputs for item in items]).to(self.device).movedim(-1, 1).float()

    def own_network(self, **offered: Any) -> Any:
        """Build the user's own network, or return None if the winner is a built-in model."""
        bands = {"bands": self.pixels.bands} if "pixels" in self.config else {}
        return own_network(self.folder, self.config, **offered, **bands)


class ImagePredictor(BasePredictor[M, A]):
    """A predictor whose input is one image file."""

    takes_whole_images: ClassVar[bool] = False
    """Whether the task's labels reach the images' edges, as in the listing of its data."""

    @abstractmethod
    def item(self, pixels: np.ndarray, original: Sequence[int]) -> Item:
        """Return the item for a decoded image, as (height, width, bands).

        `original` is the height and width in its file.
        """

    def read(self, *sources: Source) -> Item:
        [source] = sources
        side, whole = self.config["decoded_side"], self.takes_whole_images
        return self.item(*self.pixels.decode(source, side, whole))


def own_network(folder: Path, config: dict[str, Any], **offered: Any) -> Any:
    """Build the user's own network from the code in `folder`, or return None if there is none.

    It gets its settings from `config`, and those of `offered` that it has names for.
    """
    arguments = dict(config.get("model", {}))
    if ":" not in (name := arguments.pop("name", "")):
        return None
    with own_code(folder, name) as factory:
        wanted = {k: v for k, v in offered.items() if k in signature(factory).parameters}
        return factory(**wanted | arguments)


def read_config(folder: Path) -> dict[str, Any]:
    """Return the `model.json` of a winner's folder."""
    return json.loads((folder / "model.json").read_text(encoding="utf-8"))


@contextmanager
def own_code(folder: Path, reference: str) -> Iterator[Any]:
    """Give the object `reference` from the winner's copy of the user's code.

    Other modules that have the same names are hidden meanwhile.
    """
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
    """Return an image as bytes of (*shape, bands). A grey one gets three."""
    image = torch.tensor(pixels)
    if list(image.shape[:2]) != list(shape):
        batch = image[None].movedim(-1, 1)
        batch = functional.interpolate(batch, shape, mode="bilinear", antialias=True)
        image = batch[0].movedim(0, -1)
    return image.expand(-1, -1, 3) if image.shape[2] == 1 else image


def load_arrays(source: Source) -> Any:
    """Return the array of a `.npy` file, or those of a `.npz` file by name. It never runs code."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if isinstance(loaded := np.load(file, allow_pickle=False), np.ndarray):
        return loaded
    with loaded as archive:
        return unpack(archive, archive.files)


def array_file(arrays: np.ndarray | Mapping[str, Any]) -> bytes:
    """Return the bytes of a file from which `load_arrays` reads `arrays`."""
    file = io.BytesIO()
    if isinstance(arrays, Mapping):
        np.savez(file, **arrays)
    else:
        np.save(file, arrays)
    return file.getvalue()
