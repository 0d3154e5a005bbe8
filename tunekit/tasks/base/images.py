"""The base of a task on images, whose data set has an image store."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.data.pixels import PixelFormat
from tunekit.data.splits import Codes, used_rows
from tunekit.data.store import ImageStore, stored_side
from tunekit.plurals import counted
from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.base.description import in_pixels, split_sizes
from tunekit.tasks.base.task import S, SplitDataset, Task
from tunekit.tasks.sharing import shared_dataset

logger = logging.getLogger(__name__)


class ImageDataset(SplitDataset, Protocol):
    """What the base needs of a data set of images. `Findings` gives it all but the `store`."""

    @property
    def store(self) -> Any:
        """An `ImageStore`, or a store of volumes that has the same methods."""

    @property
    def unreadable(self) -> list[str]: ...

    @property
    def notes(self) -> list[str]: ...

    def warn(self) -> None: ...

    def flaws(self, digests: Codes) -> dict[str, str]: ...


D = TypeVar("D", bound=ImageDataset)


def with_pixels(dataset: D, pixels: PixelFormat | None = None) -> D:
    """Return a data set with its images read as `pixels`, or scaled by the train split's range."""
    if not isinstance(store := dataset.store, ImageStore):
        return dataset
    read = store.read_as(pixels) if pixels else store.fitted(dataset.splits["train"])
    if count := read.count_flattened(used_rows(dataset.splits)):
        note = (
            f"One range serves all images ({read.pixels.describe()}), and leaves "
            f"{counted(count, 'image')} nearly blank. Are all files in the same unit?"
        )
        return replace(cast(Any, dataset), store=read, notes=[*dataset.notes, note])
    return dataset if read is store else replace(cast(Any, dataset), store=read)


class ImageTask(Task[S, D]):
    """A task whose space has an `image_size`.

    Its module `data` has the functions `open_dataset` and `read_dataset`, as the methods here
    describe them, and `reopen_dataset(entry, index, side)`, which reads what was published.
    """

    @abstractmethod
    def describe_labels(self, dataset: D) -> dict[str, str]:
        """Return facts about the labels, by heading."""

    def open_dataset(self, data: S, side: int, seed: int, cache: Path) -> D:
        """Read `data`, store its images at `side` pixels, and make the splits that it lacks."""
        return with_pixels(self.import_module("data").open_dataset(data, side, seed, cache))

    def read_dataset(self, data: S, side: int, cache: Path) -> D:
        """Read and store `data`, with only the splits that it brings. `evaluate` calls this."""
        return self.import_module("data").read_dataset(data, side, cache)

    def describe_sizes(self, dataset: D) -> str:
        """Return the sizes of the images, in words."""
        shapes = dataset.store.original_shapes()[used_rows(dataset.splits)]
        return f"the shorter side is {in_pixels(shapes.min(axis=1))}"

    def stored_side(self, space: Group) -> int:
        return stored_side(max(space.extremes("image_size")))

    def load_data(self, spec: Spec) -> D:
        side = self.stored_side(spec.space)
        return self.open_dataset(cast(S, spec.data), side, spec.search.seed, cache_folder())

    def load_trial_data(self, settings: Any, context: Context) -> D:
        reopen = self.import_module("data").reopen_dataset
        return shared_dataset(settings, context.cache, reopen, self.open_dataset)

    def load_for_init(self, data: S, image_size: int) -> D:
        """Read and announce the data for `draft_spec`. The search will find the same store."""
        dataset = self.open_dataset(data, stored_side(image_size), 0, cache_folder())
        self.announce(dataset)
        return dataset

    def announce(self, dataset: D) -> None:
        for line in self.summarise(dataset):
            logger.info("%s", line)
        for heading, words in _about_pixels(dataset.store).items():
            logger.info("%s: %s", heading, words)
        dataset.warn()

    def summarise(self, dataset: D) -> Iterator[str]:
        """Yield the lines that tell the user what was read."""
        yield f"{split_sizes(dataset.splits)} images"

    def describe(self, dataset: D) -> dict[str, str]:
        return {
            "Images": split_sizes(dataset.splits),
            **self.describe_labels(dataset),
            "Sizes": self.describe_sizes(dataset),
            **_about_pixels(dataset.store),
            **dataset.flaws(self.digests(dataset)[used_rows(dataset.splits)]),
        }

    def digests(self, dataset: D) -> Codes:
        return dataset.store.digests()

    def stores(self, dataset: D) -> Sequence[Any]:
        return [dataset.store]


def _about_pixels(store: object) -> dict[str, str]:
    words = store.pixels.describe() if isinstance(store, ImageStore) else ""
    return {"Pixels": words} if words else {}
