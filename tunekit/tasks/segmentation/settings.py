"""What a segmentation spec can say."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, StrictInt

from tunekit.spec.model import Schema, Spec
from tunekit.spec.sections import SplitSettings
from tunekit.spec.settings import Part, Settings, omitted_at
from tunekit.tasks.base.settings import (
    BACKBONE_KEYS,
    TRUNK_RATE_KEYS,
    Conflicts,
    LabelFrame,
    StoreSettings,
    unknown_terms,
)
from tunekit.tasks.dense.settings import DenseParams, Light, Side, dense_conflicts, idle_tiles
from tunekit.training.settings import Idle, TrainingSettings, idle_with_term

Value = StrictInt | str
"""What a mask holds for a class: a number, or a colour such as `#6EC1E4`. Or the class's name."""

MaskFormat = Literal[
    "auto", "pairs", "objects", "coco", "yolo", "labelme", "cvat", "label_studio", "rle"
]

_UNWEIGHTED = "it weights only cross_entropy and focal; turn it off, as with space.class_balance=0"


def _has_no_gap(classes: Any) -> Any:
    if isinstance(classes, dict) and None in classes.values():
        raise ValueError("has a class without a value; a colour needs quotes, as in '#6EC1E4'")
    return classes


class SegmentationData(SplitSettings):
    """The `data` section of a segmentation spec."""

    format: MaskFormat = omitted_at("auto")
    """How the labels are stored. `pairs` is a mask file for each image."""
    image_column: str | None = omitted_at(None)
    """The column of a CSV that names the images."""
    label_column: str | None = omitted_at(None)
    """The column of a CSV that has the classes."""
    rle_order: Literal["auto", "columns", "rows"] = omitted_at("auto")
    """Which way the runs in a CSV go."""
    label_frame: LabelFrame = omitted_at("auto")
    """Whether the labels were drawn on a photo as its EXIF rotation shows it, or as it is
    stored."""
    masks: Annotated[str, Field(min_length=1)] | None = None
    """Text that only the masks' paths hold, where the usual names do not tell them apart."""
    classes: Annotated[
        list[str] | dict[str, Value | list[Value]] | None, BeforeValidator(_has_no_gap)
    ] = None
    """The names of the classes by index, as in `[sky, road]`, or a mapping such as `{road:
    '#6EC1E4', car: [7, 9]}` or `{7: car}`. All other values are void."""
    ignore_index: Value | list[Value] | None = "auto"
    """The values, colours or names of classes that are void, or `null` for none."""
    empty_class: Value | None = "auto"
    """The class that is learned, but left out of `miou` and `dice`. `auto` is 0 for volumes."""


class OnEncoder(Settings):
    """A decoder on a timm encoder."""

    name: Literal["fpn", "unet", "deeplabv3plus"] = "fpn"


class VolumeUnet(Settings):
    """A 3-D U-Net for volumes, without pretrained weights."""

    name: Literal["unet3d"] = "unet3d"


class Terms(Settings):
    """A built-in loss, which is a sum of terms."""

    name: Literal[
        "cross_entropy",
        "dice",
        "focal",
        "cross_entropy+dice",
        "cross_entropy+focal",
        "focal+dice",
        "dice+cross_entropy",
        "dice+focal",
        "focal+cross_entropy",
        "cross_entropy+focal+dice",
    ] = "cross_entropy"


class SegmentationParams(DenseParams):
    """The space of a segmentation spec."""

    model: OnEncoder | Light | VolumeUnet | Part = OnEncoder()
    """The network."""
    crop_size: Side = 256
    loss: Terms | Part = Terms()
    """The loss that is trained on. `loss_weights: {dice: 2}` weights its terms."""
    focal_gamma: NonNegativeFloat = 2.0
    """The exponent of the focal loss."""
    class_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    """A class's weight is its share of the pixels, to the power of minus this."""
    class_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Weights by the classes' names, as in `{road: 2}`, which multiply those of `class_balance`.
    Neither kind applies to Dice."""

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        space = spec.space
        yield from super().idle(spec)
        yield from idle_with_term(space, "focal", "focal_gamma")
        # Volumes keep their own size, and only a timm encoder shows that the data are images.
        if any(map(is_on_timm, space.extremes("model"))):
            yield from idle_tiles(space)


class TrialSettings(StoreSettings):
    """What the trials of one search share, as `Context.settings`."""

    data: SegmentationData = SegmentationData()


def is_on_timm(model: str) -> bool:
    """Whether the model of that name is built on a timm encoder."""
    return ":" not in model and model != "unet3d"


def _conflicts(spec: Spec) -> Conflicts:
    space, models = spec.space, spec.space.extremes("model")
    bare = not any(map(is_on_timm, models)) and "no trial's model has a timm encoder"
    reasons = dict.fromkeys([*BACKBONE_KEYS, *TRUNK_RATE_KEYS], bare)
    reasons["width"] = all(":" in name for name in models) and "every trial has its own model"
    sums = [name.split("+") for name in space.extremes("loss") if ":" not in name]
    terms = [term for each in sums for term in each]
    reasons["focal_gamma"] = "focal" not in terms and "no loss has a focal term"
    unweighted = not set(terms) - {"dice"} and _UNWEIGHTED
    reasons |= dict.fromkeys(["class_balance", "class_weights"], unweighted)
    yield from dense_conflicts(spec, SegmentationParams, reasons)
    if not space.parts("loss"):
        yield from unknown_terms(space, terms)
    if "deeplabv3plus" in models and min(space.extremes("batch_size")) < 2:
        yield ("space", "batch_size"), "deeplabv3plus needs at least 2, for its pooled batch norm"


SCHEMA = Schema(
    data=SegmentationData,
    space=SegmentationParams,
    metrics={
        "miou": "max",
        "pixel_acc": "max",
        "dice": "max",
        "occupied_iou": "max",
        "val_loss": "min",
    },
    training=TrainingSettings,
    conflicts=_conflicts,
    has_stages=True,
)
