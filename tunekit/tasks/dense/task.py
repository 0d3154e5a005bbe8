"""What detection and segmentation share outside their trials."""

from abc import abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Any, cast

from tunekit.data.splits import used_rows
from tunekit.data.store import stored_side
from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.base.description import in_pixels
from tunekit.tasks.base.images import D, ImageTask
from tunekit.tasks.base.task import S


class DenseTask(ImageTask[S, D]):
    """A task on whole images, whose defaults depend on the machine.

    Its module `data` has `read_with_table`, in the place of `open_dataset` and `read_dataset`.
    """

    sample = "a built-in sample of generated shapes"

    @abstractmethod
    def fitted_settings(self, data: S, has_gpu: bool) -> dict[str, Any]:
        """Return the settings that suit the machine and the data."""

    def open_dataset(self, data: S, side: int, seed: int, cache: Path) -> D:
        whole, table = self.import_module("data").read_with_table(data, side, cache)
        return whole.with_all_splits(table, data, seed)

    def read_dataset(self, data: S, side: int, cache: Path) -> D:
        dataset, _ = self.import_module("data").read_with_table(data, side, cache)
        return dataset

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        return self.fitted_settings(cast(S, spec.data), has_gpu)

    def stored_side(self, space: Group) -> int:
        # A height and a width may stretch an image's shorter side, so they get twice the longer.
        sizes = space.extremes("image_size")
        return stored_side(max(2 * max(s) if isinstance(s, list) else s for s in sizes))

    def describe_sizes(self, dataset: D) -> str:
        shapes = dataset.store.original_shapes()[used_rows(dataset.splits)]
        return f"the longer side is {in_pixels(shapes.max(axis=1))}"

    def cost_class(self, params: Any) -> Hashable:
        size = params.image_size
        side = round(size / 32) if isinstance(size, int) else tuple(size)
        model = repr(params.model), params.backbone, params.freeze, params.width
        return *model, side, params.batch_size.bit_length()

    def epoch_size(self, has_gpu: bool) -> int:
        """Return the images in an epoch of a large data set, for the spec that `init` writes."""
        return 10_000 if has_gpu else 500
