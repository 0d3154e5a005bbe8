"""Segmentation outside its trials: its data in words, its checks, defaults and `init` spec."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from tunekit.data.array_store import VolumeStore
from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.splits import used_rows
from tunekit.data.store import usual_side
from tunekit.spec.document import did_you_mean
from tunekit.spec.model import Spec
from tunekit.tasks.base.description import by_frequency, imbalance, split_sizes
from tunekit.tasks.base.guessing import Guesses, guessed_pixels
from tunekit.tasks.base.settings import BACKBONE_KEYS, TRUNK_RATE_KEYS, Conflicts
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.dense.auto_space import STAGES_LINE, Survey, largest_size
from tunekit.tasks.dense.task import DenseTask
from tunekit.tasks.segmentation.data import Dataset, find_pairs, thin_share
from tunekit.tasks.segmentation.settings import (
    SegmentationData,
    SegmentationParams,
    TrialSettings,
    is_on_timm,
)
from tunekit.tasks.user_code import check_parts
from tunekit.training.settings import unused

_FOR_IMAGES = """\
backbone: auto  # the stages race pretrained backbones under a light decoder; or name a timm model
# image_size: 448  # the stages choose these three too, unless they are given
# crop_size: 448  # what is larger is cut into overlapping tiles
# flip: horizontal  # none if left and right matter; all for views from above
# model: unet  # or fpn or deeplabv3plus, which are fine-tuned in a search without stages
"""
_FOR_VOLUMES = """\
model: unet3d
width: {width}  # the channels of its first level
crop_size: {crop_size}  # what is larger trains on crops, and is scored in overlapping tiles
batch_size: {batch_size}
augment: {{choice: [light, medium]}}  # zooms and crops
flip: horizontal  # none if left and right matter; all if no direction does
lr: {{loguniform: [3e-4, 8e-3], default: 2e-3}}  # `tunekit lr-find` suggests a range
"""
_SPACE = """\
loss: {choice: [cross_entropy+dice, cross_entropy, focal+dice], default: cross_entropy+dice}
class_balance: {uniform: [0, 0.5], default: 0.25}  # 1 makes all classes count alike
warmup_epochs: 0.5
optimizer:  # a choice over a mapping is a branch, with settings of its own
  choice:
    adamw: {weight_decay: {loguniform: [1e-3, 0.3], default: 0.05}}
"""
_HINTS = {
    "classes": "[ground, road]  # names by index, or {road: '#6EC1E4'}; other values are void",
    "ignore_index": "255  # the values, colours or names that are void",
}

_CPU = {"backbone": "resnet18.a1_in1k", "width": 64, "crop_size": 256, "batch_size": 8}
_GPU = {"backbone": "resnet50.a1_in1k", "width": 256, "crop_size": 512, "batch_size": 16}
_CPU_VOLUMES = {"model": "unet3d", "width": 8, "crop_size": 48, "batch_size": 2}
_GPU_VOLUMES = {"model": "unet3d", "width": 32, "crop_size": 96, "batch_size": 2}
_VOLUMES_IN_AN_EPOCH = {False: 500, True: 10_000}
_LEAST_SIDE = 32
_IMBALANCED = 20
_LEGIBLE = 7
"""The width in pixels from which thin regions are found well."""
_LIGHT_RATE = {"lr": {"loguniform": [1e-3, 2e-2], "default": 6e-3}}
_LIGHT = {
    False: {"width": 32, "batch_size": 4, **_LIGHT_RATE},
    True: {"width": 96, "batch_size": 8, **_LIGHT_RATE},
}


class SegmentationTask(DenseTask[SegmentationData, Dataset]):
    """A class for each pixel of an image, or each voxel of a volume."""

    name = "segmentation"
    trial_settings = TrialSettings
    light_settings = _LIGHT
    predict_options = ("pictures", "uncertainty")
    predict_outputs = ("predictions.csv", "classes.json", "masks", "uncertainty", "pictures")
    data_keys = (
        *("masks", "classes", "ignore_index", "format"),
        *("image_column", "label_column", "rle_order", "label_frame"),
    )

    def __init__(self, imbalance_remedy: str = "space.class_balance, or a loss with dice") -> None:
        self._imbalance_remedy = imbalance_remedy

    def stores(self, dataset: Dataset) -> Sequence[Any]:
        return [dataset.store, dataset.masks]

    def check_parts(self, spec: Spec) -> None:
        check_parts(spec, transform=2, metric=1)

    def summarise(self, dataset: Dataset) -> Iterator[str]:
        classes, class_map = dataset.classes, dataset.class_map
        noun = "volumes" if isinstance(dataset.store, VolumeStore) else "images"
        names = some(classes, shown=24)
        yield f"{split_sizes(dataset.splits)} {noun} in {len(classes)} classes: {names}"
        yield f"Paired like {dataset.example}"
        yield f"Taken as void: {class_map.void}"
        if class_map.empty is not None:
            yield f"Taken as empty, and left out of the means: {classes[class_map.empty]}"

    def describe_labels(self, dataset: Dataset) -> dict[str, str]:
        counts = dataset.class_counts(used_rows(dataset.splits))
        return {
            "Classes": by_frequency(dataset.classes, counts / counts.sum(), ".1%"),
            "Void": dataset.class_map.void,
            "Imbalance": imbalance(counts, _IMBALANCED, self._imbalance_remedy),
        }

    def guesses(self, dataset: Dataset) -> Guesses:
        counts = dataset.class_counts(dataset.splits["val"])
        return guessed_pixels(counts, dataset.class_map.scored())

    def data_conflicts(self, spec: Spec, dataset: Dataset) -> Conflicts:
        space, models = spec.space, spec.space.extremes("model")
        if isinstance(dataset.store, VolumeStore):
            if flat := next(filter(is_on_timm, models), None):
                yield ("space", "model"), f"{flat} is for images; volumes take unet3d, or one's own"
            idle = [*BACKBONE_KEYS, *TRUNK_RATE_KEYS, "image_size"]
            if "unet3d" in models:
                idle.append("freeze")
            yield from unused(
                space, SegmentationParams, dict.fromkeys(idle, "the data are volumes")
            )
        elif "unet3d" in models:
            yield (
                ("space", "model"),
                "unet3d is for volumes; images take fpn, unet or deeplabv3plus",
            )
        for name in space.baseline()["class_weights"].keys() - dataset.classes:
            hint = did_you_mean(name, dataset.classes)
            yield ("space", "class_weights", name), f"no such class{hint}"
        if spec.goal.metric == "occupied_iou" and dataset.class_map.empty is None:
            yield ("search", "metric"), "occupied_iou needs data.empty_class"

    def check_models(self, spec: Spec, dataset: Dataset | None) -> None:
        spec.document.raise_problems()  # No encoder is to be downloaded for volumes.
        super().check_models(spec, dataset)

    def survey(self, data: SegmentationData) -> Survey | None:
        pairs = find_pairs(data, cache_folder())
        if pairs.are_volumes:
            return None
        thin = thin_share(pairs, cache_folder())
        return Survey(len(pairs.masks), usual_side(pairs), _LEGIBLE / thin)

    def fitted_settings(self, data: SegmentationData, has_gpu: bool) -> dict[str, Any]:
        """Return the settings that suit the machine and the data. Small images keep their size."""
        pairs = find_pairs(data, cache_folder())
        if pairs.are_volumes:
            return dict(_GPU_VOLUMES if has_gpu else _CPU_VOLUMES)
        size = min(1024 if has_gpu else 512, max(_LEAST_SIDE, usual_side(pairs)))
        return (_GPU if has_gpu else _CPU) | {"image_size": size}

    def draft_spec(self, data: SegmentationData, has_gpu: bool) -> SpecDraft:
        survey = self.survey(data)
        size = largest_size(survey, has_gpu) if survey else SegmentationParams().image_size
        dataset = self.load_for_init(data, cast(int, size))
        model = (
            _FOR_IMAGES if survey else _FOR_VOLUMES.format(**self.fitted_settings(data, has_gpu))
        )
        return SpecDraft(
            facts=self.describe(dataset),
            preview=self.preview(dataset),
            space=model + _SPACE,
            metric="miou  # pixel_acc, dice, occupied_iou or val_loss",
            epochs="18  # the most that one trial gets; poor trials stop after 1, 2 or 6",
            trials=24,
            time="30m",
            splits=dataset.splits,
            epoch_size=None if survey else _VOLUMES_IN_AN_EPOCH[has_gpu],
            search_lines=[STAGES_LINE] if survey else [],
            data_lines=[
                f"# {key}: {hint}"
                for key, hint in _HINTS.items()
                if key not in data.model_fields_set
            ],
        )


TASK = SegmentationTask()
