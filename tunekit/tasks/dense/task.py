"""What detection and segmentation share outside their trials."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from tunekit.data.cache import room_for_maps
from tunekit.data.splits import used_rows
from tunekit.data.store import stored_side
from tunekit.models.portfolio import are_at_hand
from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.base.description import in_pixels
from tunekit.tasks.base.images import D, ImageTask, with_pixels
from tunekit.tasks.base.settings import is_automatic
from tunekit.tasks.base.stages import DEPTHS
from tunekit.tasks.base.task import Prepared, S
from tunekit.tasks.dense.auto_space import Survey, allows_probes, auto_space, can_probe
from tunekit.tasks.dense.costs import DataShape
from tunekit.tasks.dense.planner import DensePlanner
from tunekit.tasks.dense.settings import DenseParams

_WITHOUT_STAGES = {
    "augment": {"choice": ["light", "medium"]},
    "lr": {"loguniform": [7e-4, 8e-3], "default": 2e-3},
}


class DenseTask(ImageTask[S, D]):
    """A task on whole images, whose defaults depend on the machine.

    Its module `data` has `read_with_table`, in the place of `open_dataset` and `read_dataset`.
    """

    sample = "a built-in sample of generated shapes"
    exports_on_demand = True
    light_settings: ClassVar[Mapping[bool, dict[str, Any]]]
    """The settings of the `light` model in stages, by whether there is a GPU."""

    @abstractmethod
    def survey(self, data: S) -> Survey | None:
        """Measure the images and the objects in a sample of the data. Volumes give None."""

    @abstractmethod
    def fitted_settings(self, data: S, has_gpu: bool) -> dict[str, Any]:
        """Return the settings that suit the machine and the data, for a search without stages."""

    def open_dataset(self, data: S, side: int, seed: int, cache: Path) -> D:
        whole, table = self.import_module("data").read_with_table(data, side, cache)
        return with_pixels(whole.with_all_splits(table, data, seed))

    def read_dataset(self, data: S, side: int, cache: Path) -> D:
        dataset, _ = self.import_module("data").read_with_table(data, side, cache)
        return dataset

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        data = cast(S, spec.data)
        if not is_automatic(spec):
            return self.fitted_settings(data, has_gpu)
        if allows_probes(spec) and (survey := self.survey(data)):
            return auto_space(spec, survey, has_gpu) | self.light_settings[has_gpu]
        fitted = self.fitted_settings(data, has_gpu)
        is_on_timm = self.import_module("settings").is_on_timm
        if "backbone" not in fitted or not any(map(is_on_timm, spec.space.extremes("model"))):
            fitted["backbone"] = DenseParams().backbone  # No trial uses it.
        return fitted | _WITHOUT_STAGES

    def has_stages(self, spec: Spec) -> bool:
        return spec.search.scheduler == "stages" and can_probe(spec.space)

    def check_models(self, spec: Spec, dataset: D | None) -> None:
        space = spec.space
        has_usual_cuts = set(space.extremes("freeze")) <= {"all", *DEPTHS}
        if can_probe(space) and has_usual_cuts and are_at_hand(space.extremes("backbone")):
            spec.document.raise_problems()  # Loading torch and each model would take seconds.
        else:
            super().check_models(spec, dataset)

    def publish(self, spec: Spec, dataset: D | None) -> Prepared:
        prepared = super().publish(spec, dataset)
        if dataset is None or not self.has_stages(spec):
            return prepared
        shapes = dataset.store.original_shapes()[dataset.splits["train"]]
        shape = DataShape(
            sizes={name: len(rows) for name, rows in dataset.splits.items()},
            shape=np.median(np.sort(shapes), axis=0).astype(int).tolist(),
            cache_bytes=room_for_maps(),
            epoch_size=spec.search.epoch_size,
        )
        planner = DensePlanner(spec.space, spec.goal, shape, spec.search.epochs)
        return replace(prepared, planner=planner)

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
        views = params.augment == "fixed", params.samples, params.repeats
        return *model, side, (params.crop_size or 0) // 32, *views, params.batch_size.bit_length()
