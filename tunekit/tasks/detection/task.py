"""Detection outside its trials: its data in words, its defaults, and its `init` spec."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.shapes.geometry import CROWD, DIFFICULT
from tunekit.data.splits import used_rows
from tunekit.data.store import usual_bands, usual_side
from tunekit.spec.model import Spec
from tunekit.tasks.base.description import by_frequency, imbalance, in_pixels, split_sizes
from tunekit.tasks.base.guessing import Guesses, guess
from tunekit.tasks.base.settings import AUTO, is_automatic
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.dense.auto_space import STAGES_LINE, Survey, allows_probes, largest_size
from tunekit.tasks.dense.sample import SAMPLE_SIDE, sample_folder
from tunekit.tasks.dense.task import DenseTask
from tunekit.tasks.detection.data import Dataset, box_shares, read_listing
from tunekit.tasks.detection.settings import DetectionData, DetectionParams, TrialSettings
from tunekit.tasks.user_code import check_parts

_SPACE = """\
backbone: auto  # the stages race pretrained backbones under a light detector; or name a timm model
# image_size: {size}  # the stages choose these two too, unless they are given
# flip: horizontal  # none if left and right matter; all if up and down do not
# model: faster_rcnn  # or fcos or retinanet, which are fine-tuned in a search without stages
score_threshold: auto  # the one that is best on the validation split
warmup_epochs: 0.5
optimizer:  # a choice over a mapping is a branch, with settings of its own
  choice:
    adamw: {{weight_decay: {{loguniform: [1e-3, 0.3], default: 0.05}}}}
"""
_CPU = {"backbone": "resnet18.a1_in1k", "width": 64, "image_size": 320, "batch_size": 8}

_GPU = {"backbone": "resnet50.a1_in1k", "width": 256, "image_size": 640, "batch_size": 16}

_PRETRAINED: dict[str, Any] = {
    "model": "transformers",
    "backbone": DetectionParams().backbone,
    "image_size": 640,
}
_PRETRAINED |= {"batch_size": 8, "lr": 1e-4, "trunk_lr": 1e-5, "grad_clip": 0.1}
"""The rates and the clipping are those that DETR and RT-DETR were trained with."""
_PRETRAINED_RANGES = {
    "lr": {"loguniform": [3e-5, 5e-4], "default": 1e-4},
    "trunk_lr": {"loguniform": [3e-6, 1e-4], "default": 1e-5},
    "augment": {"choice": ["medium", "light", "strong"]},
}
_FOR_STAGES = ("model", "freeze", "augment", "width")

_LEGIBLE = 28
"""The side in pixels from which boxes are found well, which is two of a transformer's patches."""
_LIGHT_RATE = {"lr": {"loguniform": [2e-3, 3e-2], "default": 1.2e-2}}
_LIGHT = {
    False: {"width": 48, "batch_size": 4, **_LIGHT_RATE},
    True: {"width": 128, "batch_size": 8, **_LIGHT_RATE},
}


class DetectionTask(DenseTask[DetectionData, Dataset]):
    """Boxes with classes, for each image."""

    name = "detection"
    trial_settings = TrialSettings
    light_settings = _LIGHT
    predict_options = ("pictures", "threshold")
    predict_outputs = ("results.json", "images.json", "pictures")
    data_keys = ("format", "image_column", "label_column", "box_format", "label_frame")

    def check_parts(self, spec: Spec) -> None:
        check_parts(spec, transform=2)

    def summarise(self, dataset: Dataset) -> Iterator[str]:
        classes = dataset.classes
        noun = "class" if len(classes) == 1 else "classes"
        yield (
            f"{split_sizes(dataset.splits)} images, with {len(dataset.boxes.rows):,} boxes "
            f"in {len(classes)} {noun}: {some(classes)}"
        )

    def describe_labels(self, dataset: Dataset) -> dict[str, str]:
        rows, boxes = used_rows(dataset.splits), dataset.boxes
        counts = dataset.class_counts(rows)
        per_image = np.bincount(boxes.rows, minlength=len(dataset.names))
        facts = [
            f"up to {per_image.max()} in an image",
            f"{(per_image[rows] == 0).sum():,} images have none, and are background",
        ]
        for name, kind in {"difficult": DIFFICULT, "crowd": CROWD}.items():
            if count := (boxes.kinds == kind).sum():
                facts.append(f"{count:,} {name}")
        return {
            "Classes": by_frequency(dataset.classes, counts),
            "Imbalance": imbalance(counts),
            "Boxes": "; ".join(facts),
        }

    def guesses(self, dataset: Dataset) -> Guesses:
        return dict.fromkeys(["map50", "map", "map75"], guess(0))

    def describe_sizes(self, dataset: Dataset) -> str:
        of_boxes = in_pixels(dataset.boxes.sides().max(axis=1))
        return f"{super().describe_sizes(dataset)}; a box's is {of_boxes}"

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        """With a GPU, `backbone: auto` prefers a pretrained detector, if its library is there."""
        given, space = spec.document.data.get("space") or {}, spec.space
        is_open = space.extremes("backbone") == [AUTO] and allows_probes(spec)
        is_preferred = has_gpu and is_open and given.keys().isdisjoint(_FOR_STAGES)
        if space.extremes("model") == ["transformers"] or (
            is_preferred and find_spec("transformers") and usual_bands(_listing(spec.data)) == 3
        ):
            return _PRETRAINED | (_PRETRAINED_RANGES if is_automatic(spec) else {})
        return super().defaults(spec, has_gpu)

    def survey(self, data: DetectionData) -> Survey:
        listing = _listing(data)
        images, side = len(listing.table), usual_side(listing)
        if not len(shares := box_shares(listing, side)):
            return Survey(images, side, legible_size=0)
        small = np.percentile(np.sqrt(shares.prod(axis=1)), 10)
        return Survey(images, side, _LEGIBLE / small, np.percentile(shares.max(1), 98))

    def fitted_settings(self, data: DetectionData, has_gpu: bool) -> dict[str, Any]:
        return (_GPU if has_gpu else _CPU) | ({} if data.path else {"image_size": SAMPLE_SIDE})

    def draft_spec(self, data: DetectionData, has_gpu: bool) -> SpecDraft:
        size = largest_size(self.survey(data), has_gpu)
        dataset = self.load_for_init(data, size)
        return SpecDraft(
            facts=self.describe(dataset),
            preview=self.preview(dataset),
            space=_SPACE.format(size=size),
            metric="map  # map50, map75, loc_err, clf_err or det_err",
            epochs="14  # the most that one trial gets; poor trials stop much sooner",
            trials=24,
            time="30m",
            splits=dataset.splits,
            search_lines=[STAGES_LINE],
        )


def _listing(data: Any) -> ImageListing:
    return read_listing(Path(data.path) if data.path else sample_folder(cache_folder()), data)


TASK = DetectionTask()
