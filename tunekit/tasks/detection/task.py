"""Detection outside its trials: its data in words, its defaults, and its `init` spec."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tunekit.data.files import some
from tunekit.data.formats.box_table import CROWD, DIFFICULT
from tunekit.data.splits import used_rows
from tunekit.spec.model import Spec
from tunekit.tasks.base.description import by_frequency, imbalance, in_pixels, split_sizes
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.dense.sample import SAMPLE_SIDE
from tunekit.tasks.dense.task import DenseTask
from tunekit.tasks.detection.data import Dataset
from tunekit.tasks.detection.settings import DetectionData, TrialSettings
from tunekit.tasks.user_code import check_parts

_SPACE = """\
model: {{choice: [faster_rcnn, fcos, retinanet]}}  # anchors follow the sizes of the boxes
backbone: {backbone}  # any timm model; `checkpoint: FILE` loads an encoder of your own
width: {width}  # the channels of the pyramid and the heads
image_size: {image_size}  # the longer side; a tenth of the boxes are then under {small:.0f} pixels
batch_size: {batch_size}
augment: {{choice: [light, medium, strong]}}  # zooms, crops and colour
flip: horizontal  # none if left and right matter; all if up and down do not
lr: {{loguniform: [7e-4, 5e-3], default: 2e-3}}  # `tunekit lr-find` suggests a range
warmup_epochs: 1
optimizer:  # a choice over a mapping is a branch, with settings of its own
  choice:
    adamw: {{weight_decay: {{loguniform: [1e-3, 0.3]}}}}
"""
_CPU = {"backbone": "resnet18.a1_in1k", "width": 64, "image_size": 320, "batch_size": 8}

_GPU = {"backbone": "resnet50.a1_in1k", "width": 256, "image_size": 640, "batch_size": 16}

_LEGIBLE = 12
"""The side in pixels from which boxes are found well."""


class DetectionTask(DenseTask[DetectionData, Dataset]):
    """Boxes with classes, for each image."""

    name = "detection"
    trial_settings = TrialSettings
    predict_options = ("pictures", "threshold")
    predict_outputs = ("results.json", "images.json", "pictures")
    data_keys = ("format",)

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

    def describe_sizes(self, dataset: Dataset) -> str:
        of_boxes = in_pixels(dataset.boxes.sides().max(axis=1))
        return f"{super().describe_sizes(dataset)}; a box's is {of_boxes}"

    def fitted_settings(self, data: DetectionData, has_gpu: bool) -> dict[str, Any]:
        return (_GPU if has_gpu else _CPU) | ({} if data.path else {"image_size": SAMPLE_SIDE})

    def draft_spec(self, data: DetectionData, has_gpu: bool) -> SpecDraft:
        chosen = self.fitted_settings(data, has_gpu)
        dataset = self.load_for_init(data, chosen["image_size"])
        chosen["image_size"], small = _size_for_boxes(dataset, chosen["image_size"])
        return SpecDraft(
            facts=self.describe(dataset),
            space=_SPACE.format(**chosen, small=small),
            metric="map  # map50, map75, loc_err, clf_err or det_err",
            epochs="14  # the most that one trial gets; poor trials stop much sooner",
            trials=24,
            time="30m",
            splits=dataset.splits,
            epoch_size=self.epoch_size(has_gpu),
        )


def _size_for_boxes(dataset: Dataset, usual: int) -> tuple[int, float]:
    """Return an image size of up to twice `usual`, and the side that small boxes then have."""
    longer = dataset.store.original_shapes().max(axis=1)[dataset.boxes.rows]
    small = np.percentile(np.sqrt(dataset.boxes.sides().prod(axis=1)) / longer, 10)
    wanted = max(min(usual, np.median(longer)), min(2 * usual, _LEGIBLE / small))
    size = max(32, round(wanted / 32) * 32)
    return size, small * size


TASK = DetectionTask()
