"""What a detection spec can say."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from tunekit.spec.model import Schema, Spec
from tunekit.spec.sections import SplitSettings
from tunekit.spec.settings import Part, Settings, omitted_at
from tunekit.spec.space import Group, Range
from tunekit.tasks.base.settings import (
    BACKBONE_KEYS,
    TRUNK_RATE_KEYS,
    Conflicts,
    LabelFrame,
    StoreSettings,
    is_automatic,
    unknown_terms,
)
from tunekit.tasks.dense.auto_space import allows_probes
from tunekit.tasks.dense.settings import DenseParams, Light, dense_conflicts, idle_tiles
from tunekit.training.settings import Fraction, Idle, TrainingSettings

Overlap = Annotated[float, Field(gt=0, le=1)]

_ERRORS = {"loc_err", "clf_err", "det_err"}
_TERMS = {
    "faster": ["classifier", "box_reg", "objectness", "rpn_box_reg"],
    "fcos": ["classification", "bbox_regression", "bbox_ctrness"],
    "light": ["classification", "bbox_regression"],
    "transformers": ["set_prediction"],
    "retinanet": ["classification", "bbox_regression"],
}


class DetectionData(SplitSettings):
    """The `data` section of a detection spec."""

    format: Literal[
        "auto",
        "coco",
        "voc",
        "yolo",
        "labelme",
        "cvat",
        "label_studio",
        "createml",
        "huggingface",
        "dota",
        "csv",
    ] = "auto"
    """How the labels are stored."""
    image_column: str | None = omitted_at(None)
    """The column of a CSV that names the images."""
    label_column: str | None = omitted_at(None)
    """The column of a CSV that has the classes."""
    box_format: Literal["auto", "xyxy", "xywh", "cxcywh"] = omitted_at("auto")
    """What the four numbers of a box in a CSV are, where its headings do not say."""
    label_frame: LabelFrame = omitted_at("auto")
    """Whether the labels were drawn on a photo as its EXIF rotation shows it, or as it is
    stored."""


class FasterRcnn(Settings):
    """A Faster R-CNN, the two-stage detector, on a timm backbone."""

    name: Literal["faster_rcnn"] = "faster_rcnn"
    proposals: PositiveInt = 100
    """The regions of an image that the second stage looks at."""
    samples: Annotated[int, Field(ge=4)] = 64
    """The regions of an image that it trains on."""


class OneStage(Settings):
    """A one-stage detector on a timm backbone."""

    name: Literal["fcos", "retinanet"] = "fcos"
    depth: Annotated[int, Field(ge=1, le=4)] = 2
    """The convolutions in each of the head's two towers."""


class CocoDetector(Settings):
    """One of torchvision's detectors, with the weights that it learned on COCO."""

    name: Literal[
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "fasterrcnn_mobilenet_v3_large_fpn",
        "fasterrcnn_resnet50_fpn",
        "fasterrcnn_resnet50_fpn_v2",
        "fcos_resnet50_fpn",
        "retinanet_resnet50_fpn",
        "retinanet_resnet50_fpn_v2",
    ]


class Transformers(Settings):
    """A detector of the `transformers` library, which starts from its published weights."""

    name: Literal["transformers"] = "transformers"
    source: Annotated[str, Field(min_length=1)] = "PekingU/rtdetr_v2_r18vd"
    """Its name on the Hugging Face hub, or the absolute path of a folder."""


class DetectionParams(DenseParams):
    """The space of a detection spec."""

    model: FasterRcnn | OneStage | Light | CocoDetector | Transformers | Part = FasterRcnn()
    """The detector."""
    width: Annotated[int, Field(ge=32, multiple_of=16)] = 64
    """The channels of the pyramid and the heads. It is a multiple of 16, and of 32 for `fcos` and
    `retinanet`."""
    nms_iou: Overlap = 0.5
    """Of two predictions of one class that overlap by more than this, the weaker is dropped."""
    score_threshold: Fraction | Literal["auto"] = 0.5
    """The score above which predictions count for the three errors, and are drawn. `auto` takes the
    one with the best F1 on the validation split, reports it, and ships it in `model.json`."""

    latency_keys = (*DenseParams.latency_keys, "nms_iou")

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        yield from super().idle(spec)
        yield from idle_tiles(spec.space)
        if _ERRORS.isdisjoint(spec.goal.metrics):
            reason = "it counts only for loc_err, clf_err and det_err"
            yield Idle("score_threshold", reason, "add one of those to search.objectives")


class DetectionTraining(TrainingSettings):
    """The `training` section of a detection spec."""

    iou_threshold: Overlap = 0.5
    """The IoU from which a prediction matches a true box for the three errors."""


class TrialSettings(StoreSettings):
    """What the trials of one search share, as `Context.settings`."""

    data: DetectionData = DetectionData()
    training: DetectionTraining = DetectionTraining()


def is_on_timm(model: str) -> bool:
    """Whether the model of that name is built on a timm backbone."""
    return model in ("faster_rcnn", "fcos", "retinanet", "light")


def _widths(space: Group) -> list[Any]:
    node = space.members["width"]
    return list(node.options()) if isinstance(node, Range) else space.extremes("width")


def _conflicts(spec: Spec) -> Conflicts:
    space, models = spec.space, spec.space.extremes("model")
    if is_automatic(spec) and allows_probes(spec):
        models = ["light"]
    whole = not any(map(is_on_timm, models)) and "every trial's model has a trunk of its own"
    reasons = dict.fromkeys([*BACKBONE_KEYS, "width"], whole)
    if len(space.parts("model")) == len(models):
        reasons |= dict.fromkeys([*TRUNK_RATE_KEYS, "nms_iou"], "every trial has its own model")
    yield from dense_conflicts(spec, DetectionParams, reasons)
    if {"fcos", "retinanet"} & set(models) and any(n % 32 for n in _widths(space)):
        yield ("space", "width"), "fcos and retinanet need a multiple of 32"
    if not space.parts("model"):
        first, *others = (_TERMS[key] for name in models for key in _TERMS if name.startswith(key))
        shared = [term for term in first if all(term in terms for terms in others)]
        yield from unknown_terms(space, shared)


SCHEMA = Schema(
    data=DetectionData,
    space=DetectionParams,
    training=DetectionTraining,
    metrics={
        "map": "max",
        "map50": "max",
        "map75": "max",
        "loc_err": "min",
        "clf_err": "min",
        "det_err": "min",
    },
    conflicts=_conflicts,
    has_stages=True,
)
